//! A DHCP client (RFC 2131) for one interface.

mod channel;
mod message;
mod options;

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::wire::EthernetAddress;

use self::channel::Channel;
use self::message::{Answer, Question, Transaction};
use super::device::Device;

/// How many times to ask for a new lease. If that is the first, the boot then fails.
const TRIES: usize = 15;
/// How many times to ask for a renewal, before a pause.
const RENEWAL_TRIES: usize = 2;
/// How long to wait for each answer.
const PATIENCE: Duration = Duration::from_secs(2);

/// Configures `device`, and keeps its lease for as long as the guest runs.
pub fn start(device: Device) -> Result<()> {
    let granted = acquire(&device)?;
    device.apply(&granted.settings)?;
    thread::spawn(move || keep_lease(&device, granted));
    Ok(())
}

/// Renews the lease whenever it is due, and follows any change in it. A lease that has ended is
/// replaced.
fn keep_lease(device: &Device, mut held: Answer) {
    loop {
        let (next, outcome) = match renew(device, &held) {
            Some(same) if same.settings == held.settings => (same, Ok(())),
            Some(changed) => {
                let outcome = device.change(&held.settings, &changed.settings);
                (changed, outcome)
            }
            None => {
                eprintln!("ukl: the lease of {} has ended", held.settings.address);
                let removed = device.remove_address();
                let new = acquire_at_last(device);
                let outcome = removed.and(device.apply(&new.settings));
                (new, outcome)
            }
        };
        if let Err(error) = outcome {
            eprintln!("ukl: {error:#}");
        }
        held = next;
    }
}

/// Gets a new lease.
fn acquire(device: &Device) -> Result<Answer> {
    let channel = Channel::without_address(&device.name)
        .with_context(|| format!("cannot open a packet socket on {}", device.name))?;
    let exchange = Exchange::new(device, channel)?;
    for _ in 0..TRIES {
        let Some(offer) = exchange.ask(Question::Discover) else { continue };
        let accept = Question::Accept { address: offer.settings.address, server: offer.server };
        match exchange.ask(accept).and_then(Answer::unless_refusal) {
            Some(granted) => return Ok(granted),
            None => thread::sleep(PATIENCE),
        }
    }
    bail!("no DHCP server answers on {}", device.name)
}

fn acquire_at_last(device: &Device) -> Answer {
    loop {
        match acquire(device) {
            Ok(granted) => return granted,
            Err(_) => thread::sleep(PATIENCE),
        }
    }
}

/// Asks the server of a lease that has just been granted to renew it, when that is due, and in its
/// last eighth asks any server. Gives nothing if one refuses, or if the lease runs out.
fn renew(device: &Device, held: &Answer) -> Option<Answer> {
    let end = Instant::now() + held.lifetime;
    thread::sleep(held.renew_after);
    loop {
        let time_left = end.saturating_duration_since(Instant::now());
        let own_server = held.server.filter(|_| time_left > held.lifetime / 8);
        match ask_to_renew(device, held.settings.address, own_server) {
            Some(answer) => return answer.unless_refusal(),
            None if time_left.is_zero() => return None,
            None => thread::sleep(time_left / 2),
        }
    }
}

fn ask_to_renew(device: &Device, address: Ipv4Addr, server: Option<Ipv4Addr>) -> Option<Answer> {
    let channel = Channel::to_server(&device.name, server.unwrap_or(Ipv4Addr::BROADCAST)).ok()?;
    let exchange = Exchange::new(device, channel).ok()?;
    (0..RENEWAL_TRIES).find_map(|_| exchange.ask(Question::Renew { address }))
}

/// The messages that lead to one lease. They share an id, repeats too, so a slow answer counts.
struct Exchange {
    channel: Channel,
    transaction: Transaction,
}

impl Exchange {
    fn new(device: &Device, channel: Channel) -> Result<Self> {
        let mac = parse_mac(&device.mac)
            .with_context(|| format!("{} has no Ethernet address", device.name))?;
        let mut random = [0; 4];
        getrandom(&mut random, GetRandomFlags::INSECURE)?;
        Ok(Self { channel, transaction: Transaction { mac, id: u32::from_ne_bytes(random) } })
    }

    /// Sends one message, and waits a while for a server to agree or refuse.
    fn ask(&self, question: Question) -> Option<Answer> {
        // A message that cannot be sent is like one that is lost, and the wait paces the next try.
        let _ = self.channel.send(&question.encode(self.transaction)?);

        let deadline = Instant::now() + PATIENCE;
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            if let Some(message) = self.channel.receive(remaining)
                && let Some(answer) = Answer::decode(&message)
                && answer.transaction == self.transaction
                && question.is_answered_by(answer.kind)
            {
                return Some(answer);
            }
        }
        None
    }
}

fn parse_mac(text: &str) -> Option<EthernetAddress> {
    let mut bytes = Vec::new();
    for digits in text.split(':') {
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
    }
    Some(EthernetAddress(bytes.try_into().ok()?))
}
