//! The commands of `cargo ukl`, which `cargo xtask` shares. They parse flags, call the other
//! crates, and print. Only this crate and xtask print.

mod commands;
mod estimates;
mod flags;
mod report;
mod target;
mod ui;

use std::env;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use clap::Parser;
pub use commands::{Command, ProjectCommand};
pub use flags::{AccelChoice, Global};
pub use ui::Ui;
use ukl_build::kernel::compiler;
use ukl_build::toolchain::wrapper;
use ukl_host::{interrupt, this_program};

/// Parses the command line as a `C`, runs it, and reports any error.
pub fn main<C: Parser>(run: impl FnOnce(C, &Ui) -> Result<u8>) -> ExitCode {
    this_program::locate();
    let mut args: Vec<_> = env::args_os().collect();
    let ui = Ui::default();
    let result = if args.get(1).is_some_and(|first| first == wrapper::ARGUMENT) {
        // An application's build has called us as its compiler.
        wrapper::run(&args[2..]).map(exit_code)
    } else if args.get(1).is_some_and(|first| first == compiler::ARGUMENT) {
        compiler::run(&args[2..]).map(exit_code)
    } else {
        // Cargo passes the subcommand's own name first.
        if args.get(1).is_some_and(|first| first == "ukl") {
            args.remove(1);
        }
        let cli = C::parse_from(args);
        interrupt::catch().and_then(|()| run(cli, &ui))
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        report::error(&ui, &error);
        ukl_guest::exit_status(&error)
    }))
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or(1) as u8
}
