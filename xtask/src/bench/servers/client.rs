//! The client: each connection has one exchange in flight, and every reply is checked.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::protocol::{Exchange, Lifetime};

/// How long a server may keep silent.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    address: SocketAddr,
    poll: Poll,
    /// A place for each connection. It is empty between two that are used once.
    streams: Vec<Option<TcpStream>>,
    buffer: Vec<u8>,
}

/// An exchange that has begun.
struct InFlight<'a> {
    exchange: &'a Exchange,
    began: Instant,
    unsent: &'a [u8],
    received: Vec<u8>,
}

impl Client {
    pub fn new(address: SocketAddr, connections: usize) -> Result<Self> {
        let streams = (0..connections).map(|_| None).collect();
        Ok(Self { address, poll: Poll::new()?, streams, buffer: vec![0; 128 << 10] })
    }

    /// Opens every connection, one after another, so that no queue of the server's overflows.
    pub fn connect_all(&mut self) -> Result<()> {
        for index in 0..self.streams.len() {
            let stream = std::net::TcpStream::connect_timeout(&self.address, PATIENCE)?;
            stream.set_nonblocking(true)?;
            self.adopt(index, TcpStream::from_std(stream))?;
        }
        Ok(())
    }

    /// Makes `count` exchanges, going round `exchanges`, and begins one every `interval` if it can.
    /// Returns their latencies, in microseconds.
    pub fn run(
        &mut self,
        exchanges: &[Exchange],
        count: usize,
        interval: Duration,
    ) -> Result<Histogram<u64>> {
        let mut waiting = exchanges.iter().cycle().take(count).peekable();
        let mut idle: VecDeque<_> = (0..self.streams.len()).collect();
        let mut in_flight: Vec<_> = self.streams.iter().map(|_| None).collect();
        let mut next_due = Instant::now();
        let mut latencies = Histogram::new(3)?;
        let mut events = Events::with_capacity(1024);

        while latencies.len() < count as u64 {
            let mut pause = PATIENCE;
            while let (Some(&index), Some(&exchange)) = (idle.front(), waiting.peek()) {
                if let Some(early) = next_due.checked_duration_since(Instant::now()) {
                    // epoll would round a shorter wait up, and several would then be due at once.
                    pause = early.saturating_sub(Duration::from_millis(1));
                    break;
                }
                in_flight[index] = Some(self.begin(index, exchange)?);
                next_due += interval;
                idle.pop_front();
                waiting.next();
            }

            self.poll.poll(&mut events, Some(pause))?;
            ensure!(pause < PATIENCE || !events.is_empty(), "the server has stopped answering");
            for Token(index) in events.iter().map(mio::event::Event::token) {
                let Some(current) = &mut in_flight[index] else {
                    self.expect_silence(index)?;
                    continue;
                };
                self.send(index, current)?;
                if self.receive(index, current)? {
                    latencies.record(current.began.elapsed().as_micros() as u64)?;
                    in_flight[index] = None;
                    idle.push_back(index);
                }
            }
        }
        Ok(latencies)
    }

    fn adopt(&mut self, index: usize, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, Token(index), interest)?;
        self.streams[index] = Some(stream);
        Ok(())
    }

    fn begin<'a>(&mut self, index: usize, exchange: &'a Exchange) -> Result<InFlight<'a>> {
        let began = Instant::now();
        if self.streams[index].is_none() {
            self.adopt(index, TcpStream::connect(self.address)?)?;
        }
        let mut current =
            InFlight { exchange, began, unsent: &exchange.request, received: Vec::new() };
        self.send(index, &mut current)?;
        Ok(current)
    }

    /// Sends as much of the request as the connection takes.
    fn send(&mut self, index: usize, current: &mut InFlight) -> Result<()> {
        let Some(stream) = &mut self.streams[index] else { return Ok(()) };
        while !current.unsent.is_empty() {
            match stream.write(current.unsent) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                sent => current.unsent = &current.unsent[sent?..],
            }
        }
        Ok(())
    }

    /// Takes all that has come, and returns whether the exchange is over.
    fn receive(&mut self, index: usize, current: &mut InFlight) -> Result<bool> {
        let has_closed = self.read_all(index, &mut current.received)?;
        let is_whole = current.exchange.reply.is_whole(&current.received)?;
        let lifetime = current.exchange.lifetime;
        let may_close = is_whole && lifetime == Lifetime::ServerCloses;
        ensure!(may_close || !has_closed, "the server has closed a connection");

        let is_over = if lifetime == Lifetime::ServerCloses { has_closed } else { is_whole };
        if is_over && lifetime != Lifetime::Lasting {
            self.streams[index] = None;
        }
        Ok(is_over)
    }

    fn expect_silence(&mut self, index: usize) -> Result<()> {
        let mut received = Vec::new();
        ensure!(!self.read_all(index, &mut received)?, "the server has closed a connection");
        if !received.is_empty() {
            bail!("the server sent `{}`, which nothing asked for", received.escape_ascii());
        }
        Ok(())
    }

    /// Adds what has come to `received`, and returns whether the server has closed the connection.
    fn read_all(&mut self, index: usize, received: &mut Vec<u8>) -> Result<bool> {
        let Some(stream) = &mut self.streams[index] else { return Ok(false) };
        loop {
            match stream.read(&mut self.buffer) {
                Ok(0) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                length => received.extend_from_slice(&self.buffer[..length?]),
            }
        }
    }
}
