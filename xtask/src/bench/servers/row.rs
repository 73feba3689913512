//! One row of the results: a server, under one shape of request.

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use ukl_guest::Handle;

use super::catalog::Server;
use super::client::Client;
use super::passt;
use super::shape::Shape;
use crate::bench::network::{GUEST_V4, GUEST_V6};
use crate::bench::run::{Cost, Gauge};
use crate::lab;

/// The exchanges that are timed at a tenth of full load.
const LIGHT_EXCHANGES: usize = 2_000;

/// The connections that give a server its data.
const STORING_CONNECTIONS: usize = 4;

/// Time for delayed acknowledgements to go, before the guest counts as idle.
const SETTLE: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub shape: Shape,
    server: &'static Server,
    connections: usize,
    /// The time between exchanges at a tenth of full load. The baseline's first boot sets it, so
    /// that every variant gets the same.
    light_interval: Option<Duration>,
}

/// What one boot gave for a row.
pub struct Sample {
    /// The requests that `cost` is of.
    pub requests: usize,
    pub cost: Cost,
    pub latency: Histogram<u64>,
    /// The same at a tenth of full load.
    pub light_latency: Histogram<u64>,
    /// Instructions for a request at that load, if they are counted.
    pub light_instructions: Option<f64>,
    /// The percentage of the guest's TCP segments, in and out, that took a fast path.
    pub direct_percent: f64,
    /// Instructions in a second with nothing to do.
    pub idle: Option<f64>,
}

impl Row {
    /// A row for each of `shapes` that `server` has, and each of `connections`.
    pub fn all(server: &'static Server, shapes: &[Shape], connections: &[u16]) -> Vec<Self> {
        let is_wanted = |shape: &&Shape| shapes.is_empty() || shapes.contains(shape);
        let mut rows = Vec::<Self>::new();
        for &shape in server.shapes.iter().filter(is_wanted) {
            let counts = if shape == Shape::One { &[1] } else { connections };
            for &count in counts {
                let row = Self::new(server, shape, count.into());
                if rows.iter().all(|other| other.name != row.name) {
                    rows.push(row);
                }
            }
        }
        rows
    }

    fn new(server: &'static Server, shape: Shape, connections: usize) -> Self {
        let noun = if connections == 1 { "connection" } else { "connections" };
        let name = format!("{}, {}, {connections} {noun}", server.name, shape.description());
        Self { name, shape, server, connections, light_interval: None }
    }

    pub fn measure(&mut self, gauge: &Gauge, boot: &Handle) -> Result<Sample> {
        let mut client = self.warm_up()?;
        let exchanges = self.server.protocol.script(self.shape).measured;
        let count = self.exchanges();

        let mut agent = boot.agent()?;
        let counters_before = agent.counters()?;
        let mut elapsed = Duration::ZERO;
        let (cost, latency) = gauge.measure(boot, || {
            let began = Instant::now();
            let latency = client.run(&exchanges, count, Duration::ZERO);
            elapsed = began.elapsed();
            latency
        })?;
        let direct_percent = agent.counters()?.since(&counters_before).direct_packets().percent();

        let interval = *self.light_interval.get_or_insert(elapsed * 10 / count as u32);
        // A light load runs code that a full one does not, which QEMU must first translate.
        let light_count = for_this_machine(LIGHT_EXCHANGES);
        client.run(&exchanges, light_count / 5, interval)?;
        let (light_cost, light_latency) =
            gauge.measure(boot, || client.run(&exchanges, light_count, interval))?;
        let light_requests = light_count * self.shape.requests_at_once();
        let light_instructions = light_cost.instructions().map(|all| all / light_requests as f64);

        let idle = if self.shape == Shape::Get { idle_second(gauge, boot)? } else { None };
        let requests = count * self.shape.requests_at_once();
        Ok(Sample {
            requests,
            cost,
            latency,
            light_latency,
            light_instructions,
            direct_percent,
            idle,
        })
    }

    /// Gives the server its data, and returns a client whose connections have all been used.
    pub fn warm_up(&self) -> Result<Client> {
        let script = self.server.protocol.script(self.shape);
        let port = self.server.port;
        let address: SocketAddr = match self.shape {
            Shape::Ipv6 => (GUEST_V6, port).into(),
            Shape::Published => (Ipv4Addr::LOCALHOST, port).into(),
            Shape::Passt => (Ipv4Addr::LOCALHOST, passt::HOST_PORT).into(),
            _ => (GUEST_V4, port).into(),
        };
        Client::new(address, STORING_CONNECTIONS)?.run(
            &script.stores,
            script.stores.len(),
            Duration::ZERO,
        )?;

        let mut client = Client::new(address, self.connections)?;
        client.connect_all()?;
        client.run(&script.measured, self.exchanges() / 5, Duration::ZERO)?;
        Ok(client)
    }

    pub fn run_at_full_load(&self, client: &mut Client) -> Result<()> {
        let exchanges = self.server.protocol.script(self.shape).measured;
        client.run(&exchanges, self.exchanges(), Duration::ZERO)?;
        Ok(())
    }

    /// Enough for each connection to be used many times.
    fn exchanges(&self) -> usize {
        for_this_machine(self.shape.exchanges()).max(20 * self.connections)
    }
}

/// The lab emulates the host as well, and is many times slower.
fn for_this_machine(exchanges: usize) -> usize {
    if lab::is_entered() { exchanges / 10 } else { exchanges }
}

/// The instructions of one second in which the guest has nothing to do, if they are counted.
fn idle_second(gauge: &Gauge, boot: &Handle) -> Result<Option<f64>> {
    thread::sleep(SETTLE);
    let (cost, ()) = gauge.measure(boot, || {
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })?;
    Ok(cost.instructions())
}
