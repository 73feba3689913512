//! `cargo xtask`: the user's commands, and those for working on ukl itself.

mod bench;
mod codegen;
mod conformance;
mod emulator;
mod image;
mod kernel;
mod lab;
mod lint;
mod parallel;
mod review;
mod sources;
mod test;
mod trial;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use cargo_ukl::{Global, Ui};
use clap::{Parser, Subcommand};
use ukl_build::app::{Choices, Found};
use ukl_build::{App, Builder};

/// Links one application into Linux and runs it in ring 0
#[derive(Parser)]
#[command(bin_name = "cargo xtask", version)]
struct Cli {
    #[command(subcommand)]
    task: Task,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Task {
    #[command(flatten)]
    User(cargo_ukl::Command),
    /// Run every test, booting real guests
    Test(test::Test),
    /// Check formatting, clippy, documentation and the kernel's style
    Lint(lint::Lint),
    /// Compare ring 0 with Linux, on our cases and on other projects' suites
    Conformance(conformance::Conformance),
    /// Measure each mode beside Linux
    Bench(bench::Bench),
    /// Run a command where KVM works: on this host, or else in an emulated one
    Lab(lab::Lab),
    /// Regenerate ukl-sys from the kernel's header
    Codegen(codegen::Codegen),
    /// Edit the kernel side in a whole Linux tree, or review what Linux has changed
    #[command(subcommand)]
    Kernel(kernel::Kernel),
}

fn main() -> ExitCode {
    cargo_ukl::main(|Cli { task, global }, ui: &Ui| {
        match task {
            Task::User(command) => return command.run(&global, ui),
            Task::Lab(task) => return task.run(&global, ui),
            Task::Test(task) => task.run(&global, ui),
            Task::Lint(task) => task.run(&global, ui),
            Task::Conformance(task) => task.run(&global, ui),
            Task::Bench(task) => task.run(&global, ui),
            Task::Codegen(task) => task.run(&global, ui),
            Task::Kernel(task) => task.run(&global, ui),
        }
        .map(|()| 0)
    })
}

/// A path in the checkout.
fn checkout(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}

/// The application at a path in the checkout.
fn app(builder: &Builder, path: &str) -> Result<App> {
    app_at(builder, &checkout(path))
}

/// The application at any path.
fn app_at(builder: &Builder, path: &Path) -> Result<App> {
    match ukl_build::app::find(path.as_os_str(), &Choices::default(), builder.cache())? {
        Found::App(app) => Ok(*app),
        Found::Bundle(_) => bail!("{} is a bundle", path.display()),
    }
}

/// Cargo, in the checkout, with `words` as its arguments.
fn cargo(words: &str) -> Command {
    let mut cargo = ukl_build::cargo();
    cargo.args(words.split(' ')).current_dir(checkout(""));
    cargo
}

/// Runs a command with its output in view.
fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args().take(2)).collect();
    let name = words.join(" ".as_ref()).to_string_lossy().into_owned();
    let status = command.status().with_context(|| format!("cannot run `{name}`"))?;
    ukl_host::interrupt::check()?;
    ensure!(status.success(), "`{name}` failed");
    Ok(())
}
