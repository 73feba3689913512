//! Servers in the guest, under a client on the host, across a tap device.

pub mod catalog;
mod client;
mod passt;
mod protocol;
mod row;
mod shape;
mod tuning;

use std::net::Ipv4Addr;
use std::num::NonZeroU8;
use std::thread;

use anyhow::{Result, anyhow};
use tempfile::TempDir;
use ukl_build::kernel::DebianKernel;
use ukl_bundle::Bundle;
use ukl_guest::Profile;
use ukl_host::files;
use ukl_host::process::Group;
use ukl_manifest::{Publish, Size};

pub use self::catalog::Server;
use self::protocol::Protocol;
use self::row::{Row, Sample};
pub use self::shape::Shape;
use self::tuning::Tuning;
use super::network;
use super::report::{Measure, Report};
use super::run::{Gauge, Run};
use crate::checkout;
use crate::trial::Trial;

/// Enough for thousands of connections.
const MEMORY: Size = Size::mebibytes(1024);

const SAMPLES_PER_SECOND: u32 = 4_999;

/// A server, built for each way to run it.
pub struct Contest {
    server: &'static Server,
    /// The baseline is first.
    variants: Vec<Variant>,
    /// What the guest has in /srv.
    site: Option<TempDir>,
}

/// One way to run a server.
struct Variant {
    name: &'static str,
    bundle: Bundle,
    kernel: Option<DebianKernel>,
    extra_arg: Option<&'static str>,
    tuning: Option<Tuning>,
}

impl Variant {
    fn new(name: &'static str, bundle: &Bundle) -> Self {
        Self { name, bundle: bundle.clone(), kernel: None, extra_arg: None, tuning: None }
    }
}

impl Contest {
    /// Builds `server` in each mode, and for the other ways to run the baseline.
    pub fn build(run: &Run, server: &'static Server, report: &mut Report) -> Result<Self> {
        let bundles = run.bundles(server.app(&run.builder)?, report)?;
        let mut variants: Vec<_> =
            bundles.iter().map(|bundle| Variant::new(bundle.mode.name(), bundle)).collect();
        let baseline = &bundles[0];
        if let Some(rival) = server.rival {
            variants.push(Variant { extra_arg: Some(rival), ..Variant::new(rival, baseline) });
        }
        if run.settings.tuned {
            variants.extend(Tuning::ALL.map(|tuning| Variant {
                tuning: Some(tuning),
                ..Variant::new(tuning.name(), baseline)
            }));
        }
        if run.settings.debian {
            let kernel = run.builder.debian_kernel(&baseline.linux)?;
            report.note("debian", &kernel.package);
            variants.push(Variant { kernel: Some(kernel), ..Variant::new("debian", baseline) });
        }
        let site = (server.protocol == Protocol::File).then(nginx_site).transpose()?;
        Ok(Self { server, variants, site })
    }

    /// Measures each of `shapes` that the server has, or all if that is empty.
    pub fn measure(&self, run: &Run, shapes: &[Shape], report: &mut Report) -> Result<()> {
        let rows = Row::all(self.server, shapes, &run.settings.connections);
        for one_machine in rows.chunk_by(|one, other| one.shape.shares_machine_with(other.shape)) {
            let mut rows = one_machine.to_vec();
            for variant in run.interleaved(&self.variants) {
                self.measure_boot(run, variant, &mut rows, report)?;
            }
        }
        if run.settings.profile {
            // We have no symbols for Debian's kernel.
            for variant in self.variants.iter().filter(|variant| variant.kernel.is_none()) {
                rows.iter().try_for_each(|row| self.draw_flame_graph(run, variant, row))?;
            }
        }
        Ok(())
    }

    /// Boots the server once, and measures each of `rows` in turn.
    fn measure_boot(
        &self,
        run: &Run,
        variant: &Variant,
        rows: &mut [Row],
        report: &mut Report,
    ) -> Result<()> {
        let (mut trial, _passt) = self.trial(run, variant, rows[0].shape)?;
        let gauge = Gauge::fit(&mut trial)?;
        let samples: Vec<_> = trial.serve_by_handle(self.server.port, |boot| {
            rows.iter_mut().map(|row| row.measure(&gauge, boot)).collect()
        })?;
        for (row, sample) in rows.iter().zip(samples) {
            record(run, &row.name, variant.name, &sample, report)?;
        }
        Ok(())
    }

    /// Samples the server under the load of `row`, in a boot that is not measured.
    fn draw_flame_graph(&self, run: &Run, variant: &Variant, row: &Row) -> Result<()> {
        let (trial, _passt) = self.trial(run, variant, row.shape)?;
        let plan = trial.plan()?;
        let profiler = trial.serve_by_handle(self.server.port, |boot| {
            let mut client = row.warm_up()?;
            let mut agent = boot.agent()?;
            agent.start_sampling(SAMPLES_PER_SECOND)?;
            let bundle = variant.bundle.clone();
            let profiler = thread::spawn(move || Profile::record(agent, &bundle, &plan));
            row.run_at_full_load(&mut client)?;
            Ok(profiler)
        })?;
        let profile = profiler.join().map_err(|_| anyhow!("the profiler has panicked"))??;
        profile.save(&run.file(&format!("flame {} {}", row.name, variant.name), "svg"))?;
        Ok(())
    }

    /// The guest, and passt if the shape needs it.
    fn trial<'a>(
        &self,
        run: &'a Run,
        variant: &'a Variant,
        shape: Shape,
    ) -> Result<(Trial<'a>, Option<Group>)> {
        let args = [self.server.args, variant.extra_arg.as_slice()].concat();
        let mut trial = run.trial(&variant.bundle, &args);
        trial.flags.cpus = NonZeroU8::new(shape.cpus());
        trial.flags.memory = Some(MEMORY);
        network::attach(&mut trial);
        // Nothing else has a port in this namespace.
        let guest = self.server.port;
        trial.flags.publish =
            vec![Publish { host: (Ipv4Addr::LOCALHOST, guest).into(), guest, udp: false }];
        if let Some(tuning) = variant.tuning {
            tuning.apply(&mut trial);
        }
        if let Some(kernel) = &variant.kernel {
            trial.use_kernel(kernel);
        }
        if let Some(site) = &self.site {
            trial.add_file(site.path().into(), "/srv")?;
        }
        let passt =
            (shape == Shape::Passt).then(|| passt::attach(&mut trial, guest)).transpose()?;
        Ok((trial, passt))
    }
}

/// nginx's configuration, and the file that it serves.
fn nginx_site() -> Result<TempDir> {
    let site = tempfile::tempdir()?;
    let configuration = files::read(&checkout("benches/nginx/nginx.conf"))?;
    files::write(&site.path().join("nginx.conf"), configuration)?;
    files::write(&site.path().join("html/index.html"), protocol::file())?;
    Ok(site)
}

fn record(run: &Run, row: &str, variant: &str, sample: &Sample, report: &mut Report) -> Result<()> {
    run.record_cost(row, variant, &sample.cost, sample.requests, report)?;
    let mut add = |measure, value| report.add(row, measure, variant, value);
    add(Measure::P99, sample.latency.value_at_quantile(0.99) as f64);
    if let Some(instructions) = sample.light_instructions {
        // This guest's clock does not keep the client's pace. Its timers then delay more or fewer
        // of the requests, by mode and by boot, so its latencies cannot be compared.
        add(Measure::LightCounted, instructions);
    } else {
        add(Measure::LightP99, sample.light_latency.value_at_quantile(0.99) as f64);
        add(Measure::LightMedian, sample.light_latency.value_at_quantile(0.5) as f64);
    }
    add(Measure::Direct, sample.direct_percent);
    if let Some(idle) = sample.idle {
        add(Measure::Idle, idle);
    }
    report.add_histogram(row, variant, &sample.latency);
    Ok(())
}
