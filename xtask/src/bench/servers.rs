//! Servers in the guest, under a client outside it.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hdrhistogram::Histogram;
use ukl_build::kernel::DebianKernel;
use ukl_bundle::Bundle;
use ukl_guest::Profile;
use ukl_guest::measure::Clock;
use ukl_vm::Accel;

use super::Run;
use super::client::{Client, Exchange};
use super::report::{Measure, Report};

const KEYS: usize = 1_000;
const WARM_UP: usize = 3_000;
const MEASURED: usize = 30_000;
const SAMPLES_PER_SECOND: u32 = 4_999;

/// Time for delayed acknowledgements to go, before the guest counts as idle.
const SETTLE: Duration = Duration::from_millis(300);

/// A server, and what to ask it.
pub struct Server {
    name: &'static str,
    app: &'static str,
    args: &'static [&'static str],
    /// An argument with which it serves in the fastest way that Linux has.
    rival: Option<&'static str>,
    port: u16,
    /// For a key and its value: the exchange that stores it, and the one that is measured.
    exchanges: fn(&str, &str) -> [Exchange; 2],
}

pub const REDIS: Server = Server {
    name: "Redis GET",
    app: "examples/redis",
    args: &["--save", ""],
    rival: None,
    port: 6379,
    exchanges: |key, value| {
        let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
        [
            Exchange::new(format!("*3\r\n{}{}{}", bulk("SET"), bulk(key), bulk(value)), "+OK\r\n"),
            Exchange::new(format!("*2\r\n{}{}", bulk("GET"), bulk(key)), bulk(value)),
        ]
    },
};

pub const MEMCACHED: Server = Server {
    name: "memcached get",
    app: "examples/memcached",
    args: &[],
    rival: None,
    port: 11211,
    exchanges: |key, value| {
        let length = value.len();
        [
            Exchange::new(format!("set {key} 0 0 {length}\r\n{value}\r\n"), "STORED\r\n"),
            Exchange::new(
                format!("get {key}\r\n"),
                format!("VALUE {key} 0 {length}\r\n{value}\r\nEND\r\n"),
            ),
        ]
    },
};

pub const ECHO: Server = Server {
    name: "Echo",
    app: "benches/echo",
    args: &[],
    rival: Some("io_uring"),
    port: 7000,
    exchanges: |_, value| [(); 2].map(|()| Exchange::new(value, value)),
};

/// One way to run a server.
struct Variant<'b> {
    name: &'static str,
    bundle: &'b Bundle,
    kernel: Option<DebianKernel>,
    extra_arg: Option<&'static str>,
}

impl<'b> Variant<'b> {
    fn new(name: &'static str, bundle: &'b Bundle) -> Self {
        Self { name, bundle, kernel: None, extra_arg: None }
    }
}

/// What one boot gave.
struct Sample {
    /// For each request.
    cost: f64,
    latency: Histogram<u64>,
    /// Instructions in a second with nothing to do.
    idle: Option<u64>,
}

impl Run<'_> {
    pub(super) fn server(&self, server: &Server, report: &mut Report) -> Result<()> {
        let bundles = self.bundles(server.app, report)?;
        let variants = self.variants(server, &bundles, report)?;
        for &connections in &self.bench.connections {
            let row = format!("{}, {connections} connections", server.name);
            for variant in self.interleaved(&variants) {
                let Sample { cost, latency, idle } =
                    self.measure(server, variant, connections, None)?;
                report.add(&row, Measure::Cost, variant.name, cost);
                report.add(
                    &row,
                    Measure::P99,
                    variant.name,
                    latency.value_at_quantile(0.99) as f64,
                );
                report.add_histogram(&row, variant.name, &latency);
                if let Some(idle) = idle {
                    report.add(&row, Measure::Idle, variant.name, idle as f64);
                }
            }
            if self.bench.profile {
                // We have no symbols for Debian's kernel.
                for variant in variants.iter().filter(|variant| variant.kernel.is_none()) {
                    let file =
                        format!("flame-{}-{}-{connections}.svg", variant.bundle.name, variant.name);
                    self.measure(server, variant, connections, Some(&self.out.join(file)))?;
                }
            }
        }
        Ok(())
    }

    /// Each mode, and then the other ways to run the baseline's bundle, which is the first.
    fn variants<'b>(
        &self,
        server: &Server,
        bundles: &'b [Bundle],
        report: &mut Report,
    ) -> Result<Vec<Variant<'b>>> {
        let mut variants: Vec<_> =
            bundles.iter().map(|bundle| Variant::new(bundle.mode.name(), bundle)).collect();
        let baseline = &bundles[0];
        if let Some(rival) = server.rival {
            variants.push(Variant { extra_arg: Some(rival), ..Variant::new(rival, baseline) });
        }
        if self.bench.debian {
            let kernel = self.builder.debian_kernel(&baseline.linux)?;
            report.note("debian", &kernel.package);
            variants.push(Variant { kernel: Some(kernel), ..Variant::new("debian", baseline) });
        }
        Ok(variants)
    }

    /// Boots the server once. With a `graph`, it is sampled too, and its flame graph goes there.
    fn measure(
        &self,
        server: &Server,
        variant: &Variant,
        connections: u16,
        graph: Option<&Path>,
    ) -> Result<Sample> {
        let mut stores = Vec::new();
        let mut reads = Vec::new();
        for number in 0..KEYS {
            let [store, read] =
                (server.exchanges)(&format!("key:{number:06}"), &format!("{number:032}"));
            stores.push(store);
            reads.push(read);
        }
        let mut trial =
            self.trial(variant.bundle, &[server.args, variant.extra_arg.as_slice()].concat());
        if let Some(kernel) = &variant.kernel {
            trial.use_kernel(kernel);
        }

        let mut profiler = None;
        let sample = trial.serve(server.port, |address, boot| {
            let mut client = Client::connect(address, connections.into())?;
            client.run(&stores, stores.len())?;
            client.run(&reads, WARM_UP)?;
            if graph.is_some() {
                let mut agent = boot.agent()?;
                agent.start_sampling(SAMPLES_PER_SECOND)?;
                let bundle = variant.bundle.clone();
                profiler = Some(thread::spawn(move || Profile::record(agent, &bundle)));
            }

            let clock = Clock::new(boot, self.accel);
            let (total, latency) = clock.measure(|| client.run(&reads, MEASURED))?;
            let idle = if self.accel == Accel::Icount { Some(idle_second(&clock)?) } else { None };
            Ok(Sample { cost: total as f64 / MEASURED as f64, latency, idle })
        })?;

        if let Some((profiler, graph)) = profiler.zip(graph) {
            let profile = profiler.join().map_err(|_| anyhow!("the profiler has panicked"))??;
            profile.save(graph)?;
        }
        Ok(sample)
    }
}

/// The cost of one second in which the guest has nothing to do.
fn idle_second(clock: &Clock) -> Result<u64> {
    thread::sleep(SETTLE);
    let (cost, ()) = clock.measure(|| {
        thread::sleep(Duration::from_secs(1));
        Ok(())
    })?;
    Ok(cost)
}
