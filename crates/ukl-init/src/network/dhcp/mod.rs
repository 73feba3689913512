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
/// How many times to ask for a renewal, first of the lease's server and then of any.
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

/// Renews the lease whenever it is due, and follows any change in it.
fn keep_lease(device: &Device, mut held: Answer) {
    loop {
        thread::sleep(held.renew_after);
        let renewed = renew_or_replace(device, &held);
        if renewed.settings != held.settings
            && let Err(error) = device.change(&held.settings, &renewed.settings)
        {
            eprintln!("ukl: {error:#}");
        }
        held = renewed;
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
        if let Some(granted) = exchange.ask(accept) {
            return Ok(granted);
        }
    }
    bail!("no DHCP server answers on {}", device.name)
}

/// Asks to keep the address, then for any address, and so on until a server agrees.
fn renew_or_replace(device: &Device, held: &Answer) -> Answer {
    loop {
        let mut servers = held.server.into_iter().chain([Ipv4Addr::BROADCAST]);
        let renewed = servers.find_map(|server| renew(device, held.settings.address, server));
        if let Some(granted) = renewed.or_else(|| acquire(device).ok()) {
            return granted;
        }
        thread::sleep(PATIENCE);
    }
}

fn renew(device: &Device, address: Ipv4Addr, server: Ipv4Addr) -> Option<Answer> {
    let channel = Channel::to_server(&device.name, server).ok()?;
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

    /// Sends one message, and waits a while for a server to agree.
    fn ask(&self, question: Question) -> Option<Answer> {
        // A message that cannot be sent is like one that is lost, and the wait paces the next try.
        let _ = self.channel.send(&question.encode(self.transaction)?);

        let deadline = Instant::now() + PATIENCE;
        while let Some(remaining) = deadline.checked_duration_since(Instant::now()) {
            if let Some(message) = self.channel.receive(remaining)
                && let Some(answer) = Answer::decode(&message)
                && answer.transaction == self.transaction
                && answer.kind == question.wanted_answer()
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
