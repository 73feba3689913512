//! `bench`: every mode beside Linux, interleaved, in one run.

mod boot;
mod calls;
mod lebench;
mod meter;
mod network;
mod report;
mod ring;
mod run;
mod servers;

use std::path::PathBuf;

use anyhow::Result;
use cargo_ukl::{AccelChoice, Global, Ui};
use clap::{Args, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ukl_host::tools::Tool;
use ukl_host::{Cache, tools};

use self::report::Report;
use self::run::{Run, Settings};
use self::servers::{Contest, Server, Shape, catalog};
use crate::{app, checkout};

#[derive(Args)]
pub struct Bench {
    /// What to measure
    #[arg(default_values = ["calls", "redis"])]
    workloads: Vec<Workload>,

    /// icount counts instructions; the others measure time
    #[arg(long, default_value = "icount")]
    accel: AccelChoice,

    /// Measure only these shapes of request [default: all that a server has]
    #[arg(long, value_delimiter = ',')]
    shape: Vec<Shape>,

    #[command(flatten)]
    settings: Settings,

    /// The folder for the samples and plots [default: target/bench]
    #[arg(long)]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Workload {
    /// Debian's own redis-server, under every shape of request
    DebianRedis,
    /// Debian's own nginx, for a small file
    Nginx,
    /// Debian's own memcached
    DebianMemcached,
    /// An axum server that knows nothing of ukl
    Axum,
    /// A Go net/http server
    Go,
    /// The Redis example, with its patch
    Redis,
    /// The memcached example, with its patch
    Memcached,
    /// TCP echo, beside an io_uring server too
    Echo,
    /// System calls and shortcuts
    Calls,
    /// Page faults, fork, threads, mmap, polling and context switches
    Lebench,
    /// Three threads that pass small messages round
    Ring,
    /// Size, least memory and time to main, with and without --specialize
    Boot,
}

impl Workload {
    fn server(self) -> Option<&'static Server> {
        match self {
            Self::DebianRedis => Some(&catalog::DEBIAN_REDIS),
            Self::Nginx => Some(&catalog::NGINX),
            Self::DebianMemcached => Some(&catalog::DEBIAN_MEMCACHED),
            Self::Axum => Some(&catalog::AXUM),
            Self::Go => Some(&catalog::GO),
            Self::Redis => Some(&catalog::REDIS),
            Self::Memcached => Some(&catalog::MEMCACHED),
            Self::Echo => Some(&catalog::ECHO),
            Self::Calls | Self::Lebench | Self::Ring | Self::Boot => None,
        }
    }
}

impl Bench {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let accel = self.accel.resolve(ui)?;
        global.require(ui, &self.tools())?;
        let cache = Cache::open(ui)?;
        let out = self.out.clone().unwrap_or_else(|| checkout("target/bench"));
        let builder = global.builder(&cache)?;
        let run = Run { settings: &self.settings, builder, ui, accel, out };
        let mut report = Report::new(accel, &self.settings.option)?;

        if network::is_entered() {
            network::set_up()?;
        } else if self.servers().next().is_some() {
            // Whatever must be downloaded is built here, and found in the cache there.
            for &workload in &self.workloads {
                build(&run, workload, &mut report)?;
            }
            return network::run_again_inside();
        }

        allow_many_connections()?;
        for &workload in &self.workloads {
            self.measure(&run, workload, &mut report)?;
        }
        print!("{report}");
        report.save(&run.out)?;
        ui.note(&format!("The samples and plots are in {}", run.out.display()));
        Ok(())
    }

    fn measure(&self, run: &Run, workload: Workload, report: &mut Report) -> Result<()> {
        if let Some(server) = workload.server() {
            return Contest::build(run, server, report)?.measure(run, &self.shape, report);
        }
        match workload {
            Workload::Calls => run.calls(report),
            Workload::Lebench => run.lebench(report),
            Workload::Ring => run.ring(report),
            _ => run.boot(report),
        }
    }

    fn servers(&self) -> impl Iterator<Item = &'static Server> {
        self.workloads.iter().filter_map(|workload| workload.server())
    }

    fn tools(&self) -> Vec<Tool> {
        let mut needed = [&tools::for_building(), tools::RUN].concat();
        for server in self.servers() {
            needed.extend([server.tools, network::TOOLS].concat());
        }
        needed
    }
}

/// Builds enough of `workload` that the rest needs no download.
fn build(run: &Run, workload: Workload, report: &mut Report) -> Result<()> {
    if let Some(server) = workload.server() {
        Contest::build(run, server, report)?;
        return Ok(());
    }
    let path = match workload {
        Workload::Calls => calls::APP,
        Workload::Ring => ring::APP,
        // They need only what any server does.
        _ => return Ok(()),
    };
    run.bundles(app(&run.builder, path)?, report)?;
    Ok(())
}

fn allow_many_connections() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
