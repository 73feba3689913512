//! `lint`: rustfmt, clippy and rustdoc for the Rust, and Linux's checkpatch for the kernel code.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use cargo_ukl::{Global, Ui};
use clap::Args;
use ukl_build::kernel;
use ukl_host::process::command;
use ukl_host::{Cache, files, tools};

use crate::checkout;
use crate::{cargo, run};

/// Kernel code outside kernel/.
const APPLICATION_CODE: [&str; 2] = ["examples/kernel-loop/loop.c", "xtask/guest/kernel-probes.c"];

#[derive(Args)]
pub struct Lint {}

impl Lint {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, &tools::for_building())?;
        lint_rust()?;
        let cache = Cache::open(ui)?;
        global.builder(&cache)?.with_kernel_tree(lint_kernel)
    }
}

fn lint_rust() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --workspace --all-targets --all-features -- -D warnings"))?;
    // `--all-targets` leaves out a test that does not run by default.
    run(&mut cargo("clippy --workspace --test extended --all-features -- -D warnings"))?;
    run(cargo("doc --no-deps --all-features --package ukl-shortcuts")
        .env("RUSTDOCFLAGS", "-D warnings"))
}

/// Checks the patches and all our kernel code with the checkpatch of the Linux in `tree`.
fn lint_kernel(tree: &Path) -> Result<()> {
    // The series is applied by patch(1), so it has no authors to sign it off.
    run(checkpatch(tree).arg("--no-signoff").args(kernel::patches(&checkout(""))?))?;
    run(checkpatch(tree).arg("--file").args(kernel_sources()?))?;
    // These are compiled under arch/, where checkpatch allows headers from asm/.
    run(checkpatch(tree)
        .args(["--ignore", "INCLUDE_LINUX", "--file"])
        .args(APPLICATION_CODE.map(checkout)))
}

fn checkpatch(tree: &Path) -> Command {
    let mut checkpatch = command("perl");
    checkpatch.args(["scripts/checkpatch.pl", "--terse", "--show-types"]).current_dir(tree);
    checkpatch
}

/// Every file that we add to Linux, at any depth.
fn kernel_sources() -> Result<Vec<PathBuf>> {
    let mut sources = Vec::new();
    for folder in kernel::NEW_FILES {
        let dir = checkout(folder.in_checkout);
        for name in files::list(&dir)? {
            sources.push(dir.join(name));
        }
    }
    Ok(sources)
}
