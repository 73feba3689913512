//! `doctor`.

use anyhow::{Result, ensure};
use clap::Args;
use ukl_host::process::{command, output};
use ukl_host::system::Manager;
use ukl_host::{Cache, tools};

use crate::{Global, Ui};

/// That of Debian 12, the oldest host.
const OLDEST_GCC: u32 = 12;

#[derive(Args, Debug)]
pub struct Doctor {}

impl Doctor {
    /// Lists what the host has, then fails, or installs, if anything is missing.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let needed = [&tools::for_building(), tools::RUN, tools::VOLUME].concat();
        let manager = tools::manager().unwrap_or(Manager::Apt);
        for tool in &needed {
            match tools::find(tool.name) {
                Some(path) => println!("ok       {}", path.display()),
                None => {
                    println!("missing  {} (package {})", tool.name, manager.name_for(tool.package))
                }
            }
        }
        match ukl_vm::kvm_problem() {
            Some(problem) => println!("note     guests are emulated: {problem}"),
            None => println!("ok       KVM"),
        }
        let cache = Cache::open(ui)?;
        println!("ok       cache in {}", cache.root().display());
        global.require(ui, &needed)?;

        check_compiler()?;
        // Only fetching them shows that they can be had, and the first build needs them anyway.
        let builder = global.builder(&cache)?;
        builder.linux_source()?;
        builder.glibc_source()?;
        // The user's own could be anything.
        if global.linux_source.is_some() {
            builder.with_kernel_tree(|_| Ok(()))?;
        }
        if global.glibc_source.is_some() {
            builder.check_glibc_source()?;
        }
        println!("ok       the sources of Linux and glibc");
        Ok(())
    }
}

fn check_compiler() -> Result<()> {
    let version = output(command("gcc").arg("-dumpfullversion"))?;
    let version = version.trim_end();
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    ensure!(
        major >= Some(OLDEST_GCC),
        "gcc {version} is too old: this needs {OLDEST_GCC} or later"
    );
    println!("ok       gcc {version}");
    Ok(())
}
