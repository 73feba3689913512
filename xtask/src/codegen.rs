//! `codegen`. The generator is a test of ukl-sys, which keeps bindgen out of every other build.

use anyhow::Result;
use cargo_ukl::{Global, Ui};
use clap::Args;
use ukl_host::tools::{Tool, tool};

/// What bindgen needs.
const TOOLS: &[Tool] = &[tool("/usr/share/doc/libclang-dev", "libclang-dev")];

#[derive(Args)]
pub struct Codegen {
    /// Change nothing, and fail if the bindings are out of date
    #[arg(long)]
    check: bool,
}

impl Codegen {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, &needed())?;
        let mut generator = crate::cargo("test --quiet --package ukl-sys --test current");
        if !self.check {
            generator.env("UKL_CODEGEN", "1");
        }
        crate::run(&mut generator)
    }
}

/// Only Debian's packaging shows whether libclang is there. Elsewhere, bindgen says if it is not.
pub fn needed() -> Vec<Tool> {
    if ukl_host::tools::find("apt-get").is_some() { TOOLS.to_vec() } else { Vec::new() }
}
