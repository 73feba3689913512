//! A struct and a file per command.

mod analyze;
mod build;
mod cache;
mod clean;
mod compare;
mod cp;
mod debug;
mod doctor;
mod export;
mod harness;
mod inspect;
mod learn;
mod new;
mod operate;
mod profile;
mod ps;
mod run;
mod stats;
mod toolchain;
mod volume;

use anyhow::Result;
use clap::Subcommand;

use crate::{Global, Ui};

/// The commands for users.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start a project
    New(new::New),
    /// Link an application into Linux
    Build(Box<build::Build>),
    /// Build an application and run it in a virtual machine
    Run(Box<run::Run>),
    /// Run it under gdb, stopped at main
    Debug(Box<debug::Debug>),
    /// Run it, and draw one flame graph of the application and the kernel
    Profile(Box<profile::Profile>),
    /// Run it on Linux and in ring 0, and print the ratio
    Compare(Box<compare::Compare>),
    /// List the system calls that it can make
    Analyze(Box<analyze::Analyze>),
    /// Run it, and record what it asks of the kernel, for --learned
    Learn(Box<learn::Learn>),
    /// List the versions, patches, configuration and hashes of its image
    Inspect(Box<inspect::Inspect>),
    /// Write an image for other machines, or for container runtimes
    Export(Box<export::Export>),
    /// Print the settings with which make, autotools or CMake build for ukl
    Toolchain(toolchain::Toolchain),
    /// List detached guests
    Ps(ps::Ps),
    /// Copy a file or folder to or from a detached guest
    Cp(cp::Cp),
    #[command(flatten)]
    #[allow(missing_docs)]
    Operate(operate::Operate),
    /// Print a detached guest's use of CPU, memory and network, and of the fast paths
    Stats(stats::Stats),
    /// Manage the disks that keep a guest's data
    #[command(subcommand)]
    Volume(volume::Volume),
    /// Check that this host can build and run guests
    Doctor(doctor::Doctor),
    /// Carry the slow builds to another host
    #[command(subcommand)]
    Cache(cache::Cache),
    /// Remove cached builds
    Clean(clean::Clean),
}

impl Command {
    /// Runs the command, and returns the exit status.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<u8> {
        match self {
            Self::Run(command) => return command.run(global, ui),
            Self::Profile(command) => return command.run(global, ui),
            Self::Operate(command) => return command.run(ui),
            Self::New(command) => command.run(ui),
            Self::Build(command) => command.run(global, ui),
            Self::Debug(command) => command.run(global, ui),
            Self::Compare(command) => command.run(global, ui),
            Self::Analyze(command) => command.run(global, ui),
            Self::Learn(command) => command.run(global, ui),
            Self::Ps(command) => command.run(ui),
            Self::Cp(command) => command.run(),
            Self::Inspect(command) => command.run(global, ui),
            Self::Export(command) => command.run(global, ui),
            Self::Toolchain(command) => command.run(global, ui),
            Self::Stats(command) => command.run(),
            Self::Volume(command) => command.run(global, ui),
            Self::Doctor(command) => command.run(global, ui),
            Self::Cache(command) => command.run(ui),
            Self::Clean(command) => command.run(ui),
        }
        .map(|()| 0)
    }
}

/// The commands whose names xtask uses for ukl's own tests and benchmarks.
#[derive(Debug, Subcommand)]
pub enum ProjectCommand {
    /// Run a Cargo project's tests in ring 0
    Test(harness::Harnesses),
    /// Run a Cargo project's benchmarks in ring 0
    Bench(harness::Harnesses),
}

impl ProjectCommand {
    /// Runs the command, and returns the exit status.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<u8> {
        match self {
            Self::Test(command) => command.run(harness::Kind::Tests, global, ui),
            Self::Bench(command) => command.run(harness::Kind::Benchmarks, global, ui),
        }
    }
}
