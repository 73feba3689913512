//! A closed-loop client: each connection has one request in flight, and every reply is checked.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

/// A request, and the only right reply to it.
pub struct Exchange {
    request: Vec<u8>,
    reply: Vec<u8>,
}

impl Exchange {
    pub fn new(request: impl Into<Vec<u8>>, reply: impl Into<Vec<u8>>) -> Self {
        Self { request: request.into(), reply: reply.into() }
    }
}

/// A request that has been sent.
struct InFlight<'a> {
    sent: Instant,
    /// The part of the reply that has not come yet.
    due: &'a [u8],
}

pub struct Client {
    poll: Poll,
    streams: Vec<TcpStream>,
}

impl Client {
    pub fn connect(address: SocketAddr, connections: usize) -> Result<Self> {
        let poll = Poll::new()?;
        let mut streams = Vec::new();
        for index in 0..connections {
            let stream = std::net::TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            streams.push(TcpStream::from_std(stream));
            poll.registry().register(&mut streams[index], Token(index), Interest::READABLE)?;
        }
        Ok(Self { poll, streams })
    }

    /// Makes `count` exchanges, going round `exchanges`. Returns their latencies, in microseconds.
    pub fn run(&mut self, exchanges: &[Exchange], count: usize) -> Result<Histogram<u64>> {
        let mut queue = exchanges.iter().cycle().take(count);
        let mut send = |mut stream: &TcpStream| -> Result<_> {
            let Some(exchange) = queue.next() else { return Ok(None) };
            let sent = Instant::now();
            stream.write_all(&exchange.request)?;
            Ok(Some(InFlight { sent, due: &exchange.reply }))
        };
        let mut in_flight = self.streams.iter().map(&mut send).collect::<Result<Vec<_>>>()?;

        let mut latencies = Histogram::new(3)?;
        let mut events = Events::with_capacity(1024);
        let mut buffer = [0; 4096];
        while latencies.len() < count as u64 {
            self.poll.poll(&mut events, Some(Duration::from_secs(60)))?;
            ensure!(!events.is_empty(), "the server has stopped answering");
            for Token(index) in events.iter().map(mio::event::Event::token) {
                let got = match self.streams[index].read(&mut buffer) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                    other => &buffer[..other?],
                };
                ensure!(!got.is_empty(), "the server has closed a connection");
                let shown = got.escape_ascii();
                let Some(request) = &mut in_flight[index] else {
                    bail!("the server sent `{shown}`, which nothing asked for");
                };
                let Some(rest) = request.due.strip_prefix(got) else {
                    bail!("the server sent `{shown}`, not `{}`", request.due.escape_ascii());
                };
                request.due = rest;
                if rest.is_empty() {
                    latencies.record(request.sent.elapsed().as_micros() as u64)?;
                    in_flight[index] = send(&self.streams[index])?;
                }
            }
        }
        Ok(latencies)
    }
}
