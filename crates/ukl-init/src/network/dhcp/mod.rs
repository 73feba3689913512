//! A DHCP client (RFC 2131) for one interface. It broadcasts everything, renewals too, so it
//! needs no raw socket.

mod message;

use std::net::{Ipv4Addr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};
use smoltcp::wire::{DHCP_CLIENT_PORT, DHCP_SERVER_PORT, EthernetAddress};
use socket2::SockRef;

use self::message::{Answer, Question};
use super::device::Device;

/// How many times to ask for the first lease before the boot fails.
const TRIES: usize = 15;
/// How long to wait for each answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// No answer is longer than an Ethernet frame's payload.
const MAX_ANSWER_SIZE: usize = 1500;

struct Client {
    socket: UdpSocket,
    mac: EthernetAddress,
}

/// Configures `device`, and keeps its lease for as long as the guest runs.
pub fn start(device: Device) -> Result<()> {
    let client = Client::new(&device)?;
    let granted = (0..TRIES).find_map(|_| client.acquire());
    let granted = granted.with_context(|| format!("no DHCP server answers on {}", device.name))?;
    device.apply(&granted.lease)?;
    thread::spawn(move || keep_lease(&client, &device, granted));
    Ok(())
}

/// Renews the lease halfway through each lifetime, and follows any change in it.
fn keep_lease(client: &Client, device: &Device, mut held: Answer) {
    loop {
        thread::sleep(held.lifetime / 2);
        let renewed = client.renew_or_replace(held.lease.address);
        if renewed.lease != held.lease
            && let Err(error) = device.apply(&renewed.lease)
        {
            eprintln!("ukl: {error:#}");
        }
        held = renewed;
    }
}

impl Client {
    fn new(device: &Device) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, DHCP_CLIENT_PORT))?;
        socket.set_broadcast(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        SockRef::from(&socket)
            .bind_device(Some(device.name.as_bytes()))
            .with_context(|| format!("cannot bind to {}", device.name))?;
        let mac = parse_mac(&device.mac)
            .with_context(|| format!("{} has no Ethernet address", device.name))?;
        Ok(Self { socket, mac })
    }

    /// Tries once for a new lease.
    fn acquire(&self) -> Option<Answer> {
        let offer = self.ask(Question::Discover)?;
        self.ask(Question::Accept { address: offer.lease.address, server: offer.server })
    }

    /// Asks twice to keep `address`, then for any address, and so on until a server agrees.
    fn renew_or_replace(&self, address: Ipv4Addr) -> Answer {
        let renew = || self.ask(Question::Renew { address });
        loop {
            if let Some(granted) = renew().or_else(renew).or_else(|| self.acquire()) {
                return granted;
            }
            thread::sleep(PATIENCE);
        }
    }

    /// Sends one message, and waits a while for a server to agree.
    fn ask(&self, question: Question) -> Option<Answer> {
        let mut random = [0; 4];
        getrandom(&mut random, GetRandomFlags::INSECURE).ok()?;
        let transaction_id = u32::from_ne_bytes(random);
        let message = question.encode(self.mac, transaction_id)?;
        // A message that cannot be sent is like one that is lost, and the wait paces the next try.
        let _ = self.socket.send_to(&message, (Ipv4Addr::BROADCAST, DHCP_SERVER_PORT));

        let deadline = Instant::now() + PATIENCE;
        let mut buffer = [0; MAX_ANSWER_SIZE];
        while Instant::now() < deadline {
            if let Ok(count) = self.socket.recv(&mut buffer)
                && let Some(answer) = Answer::decode(&buffer[..count])
                && answer.transaction_id == transaction_id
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
