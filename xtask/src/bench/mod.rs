//! `bench`: every mode beside Linux, interleaved, in one run.

mod boot;
mod calls;
mod kvm;
mod lebench;
mod meter;
mod network;
mod report;
mod ring;
mod run;
mod servers;
mod starts;
mod threads;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use cargo_ukl::{AccelChoice, Global, Ui};
use clap::{Args, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use ukl_host::tools::Tool;
use ukl_host::{Cache, tools};
use ukl_vm::Accel;

use self::report::Report;
use self::run::{Run, Settings};
use self::servers::{Contest, Server, Shape, catalog};
use crate::{app, checkout, lab};

#[derive(Args)]
pub struct Bench {
    /// What to measure
    #[arg(default_values = ["calls", "redis"])]
    workloads: Vec<Workload>,

    /// icount counts instructions, and the others measure time. On a host without KVM, kvm runs in
    /// the lab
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
    /// Size, least memory and time to main, with and without --specialize. Under KVM, VM exits
    Boot,
    /// A Redis with a million keys, from a snapshot and from its dump
    Resume,
    /// The time to start beside 200 idle guests
    Crowd,
    /// The time to run a container image of 30 MiB, and one of 3 GiB
    Image,
}

/// A workload, with every server as one kind.
enum Kind {
    Server(&'static Server),
    Calls,
    Lebench,
    Ring,
    Boot,
    Resume,
    Crowd,
    Image,
}

impl Workload {
    fn kind(self) -> Kind {
        match self {
            Self::DebianRedis => Kind::Server(&catalog::DEBIAN_REDIS),
            Self::Nginx => Kind::Server(&catalog::NGINX),
            Self::DebianMemcached => Kind::Server(&catalog::DEBIAN_MEMCACHED),
            Self::Axum => Kind::Server(&catalog::AXUM),
            Self::Go => Kind::Server(&catalog::GO),
            Self::Redis => Kind::Server(&catalog::REDIS),
            Self::Memcached => Kind::Server(&catalog::MEMCACHED),
            Self::Echo => Kind::Server(&catalog::ECHO),
            Self::Calls => Kind::Calls,
            Self::Lebench => Kind::Lebench,
            Self::Ring => Kind::Ring,
            Self::Boot => Kind::Boot,
            Self::Resume => Kind::Resume,
            Self::Crowd => Kind::Crowd,
            Self::Image => Kind::Image,
        }
    }
}

impl Bench {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let needs_lab = self.accel == AccelChoice::Kvm && lab::is_needed();
        let accel = if needs_lab { Accel::Kvm } else { self.accel.resolve(ui)? };
        self.check_accelerator(accel)?;
        self.check_shapes()?;
        global.require(ui, &self.tools())?;
        let has_servers = self.servers().next().is_some();
        if has_servers && !needs_lab {
            network::check()?;
        }
        if accel == Accel::Icount && (has_servers || self.workloads.contains(&Workload::Lebench)) {
            meter::check_qemu()?;
        }

        let cache = Cache::open(ui)?;
        let out = self.out.clone().unwrap_or_else(|| checkout("target/bench"));
        let builder = global.builder(&cache)?;
        let run = Run { settings: &self.settings, builder, ui, accel, out };
        let mut report = Report::new(accel, &self.settings.option)?;

        if network::is_entered() {
            network::set_up()?;
        } else if needs_lab {
            self.build(&run, &mut report)?;
            // The lab's nanoseconds are then its instructions.
            return lab::run_this_command(&run.builder, ui, Accel::Icount);
        } else if has_servers {
            if !lab::is_entered() {
                self.build(&run, &mut report)?;
            }
            return Err(network::become_inner_run(&cache));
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

    /// Builds what the workloads will find in the cache, where they can download nothing.
    fn build(&self, run: &Run, report: &mut Report) -> Result<()> {
        for workload in &self.workloads {
            match workload.kind() {
                Kind::Server(server) => drop(Contest::build(run, server, report)?),
                Kind::Calls => drop(run.bundles(app(&run.builder, calls::APP)?, report)?),
                Kind::Lebench => drop(run.bundles(app(&run.builder, lebench::APP)?, report)?),
                Kind::Ring => drop(run.bundles(app(&run.builder, ring::APP)?, report)?),
                Kind::Boot => drop(run.boot_bundles()?),
                Kind::Resume => drop(run.shortcut_bundle(starts::REDIS)?),
                Kind::Crowd => drop(run.shortcut_bundle(starts::IDLE)?),
                Kind::Image => drop(run.sized_images()?),
            }
        }
        Ok(())
    }

    fn measure(&self, run: &Run, workload: Workload, report: &mut Report) -> Result<()> {
        match workload.kind() {
            Kind::Server(server) => {
                Contest::build(run, server, report)?.measure(run, &self.shape, report)
            }
            Kind::Calls => run.calls(report),
            Kind::Lebench => run.lebench(report),
            Kind::Ring => run.ring(report),
            Kind::Boot => run.boot(report),
            Kind::Resume => run.resume(report),
            Kind::Crowd => run.crowd(report),
            Kind::Image => run.image(report),
        }
    }

    fn check_accelerator(&self, accel: Accel) -> Result<()> {
        for workload in &self.workloads {
            match (workload, accel) {
                (Workload::Boot, Accel::Tcg) => bail!("`boot` needs --accel icount or kvm"),
                (Workload::Resume | Workload::Crowd | Workload::Image, Accel::Icount) => {
                    bail!("`resume`, `crowd` and `image` need --accel tcg or kvm")
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses a `--shape` that would measure nothing, and a server that it would leave out.
    fn check_shapes(&self) -> Result<()> {
        for shape in &self.shape {
            let is_had = self.servers().any(|server| server.shapes.contains(shape));
            ensure!(is_had, "none of the chosen servers has the shape `{shape}`");
        }
        for server in self.servers() {
            let is_measured = self.shape.iter().any(|shape| server.shapes.contains(shape));
            let names: Vec<_> = server.shapes.iter().map(Shape::to_string).collect();
            ensure!(
                self.shape.is_empty() || is_measured,
                "{} has none of those shapes, but only: {}",
                server.name,
                names.join(", ")
            );
        }
        Ok(())
    }

    fn servers(&self) -> impl Iterator<Item = &'static Server> {
        self.workloads.iter().filter_map(|workload| match workload.kind() {
            Kind::Server(server) => Some(server),
            _ => None,
        })
    }

    fn tools(&self) -> Vec<Tool> {
        let mut needed = [&tools::for_building(), tools::RUN].concat();
        for server in self.servers() {
            needed.extend([server.tools, network::TOOLS].concat());
        }
        if self.workloads.contains(&Workload::Resume) {
            needed.extend(starts::TOOLS);
        }
        needed
    }
}

fn allow_many_connections() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
