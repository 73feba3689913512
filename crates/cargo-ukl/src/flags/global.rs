//! The flags that every command takes.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use ukl_build::{Builder, Origins};
use ukl_host::Cache;
use ukl_host::tools::{self, Tool};
use ukl_manifest::Origin;

use crate::Ui;

/// The options that every command takes.
#[derive(Args, Debug)]
#[command(next_help_heading = "Set-up")]
pub struct Global {
    /// Install missing host packages without asking
    #[arg(long, short, global = true)]
    pub yes: bool,

    /// Linux 6.12 as a tree, a tarball or URL#sha256=HEX, in place of apt's or kernel.org's
    #[arg(long, global = true, env = "UKL_LINUX_SOURCE", value_name = "SOURCE")]
    pub linux_source: Option<Origin>,

    /// glibc 2.36 or later, in the same forms
    #[arg(long, global = true, env = "UKL_GLIBC_SOURCE", value_name = "SOURCE")]
    pub glibc_source: Option<Origin>,

    /// Download each tarball from this URL, under its own name
    #[arg(long, global = true, env = "UKL_MIRROR", value_name = "URL")]
    pub mirror: Option<String>,

    /// The list of Linux's functions that have been reviewed for the fast paths, in place of ukl's
    #[arg(long, global = true, env = "UKL_REVIEWED", value_name = "FILE")]
    pub reviewed: Option<PathBuf>,
}

impl Global {
    /// Makes sure that the host has `needed`, installing what is missing if the user agrees.
    pub fn require(&self, ui: &Ui, needed: &[Tool]) -> Result<()> {
        let missing = tools::missing(needed);
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(|tool| tool.name).collect();
        let problem = format!("this host lacks {}", names.join(", "));
        let line = tools::install_line(&missing);
        if tools::manager().is_none() {
            bail!("{problem}\nOn Debian, this would install them:\n  {line}");
        }
        if !self.yes && !ui.confirm(&format!("{problem}\nRun `{line}`?"))? {
            bail!("{problem}\nPass --yes, or install them with:\n  {line}");
        }
        ui.note(&format!("Running {line}"));
        tools::install(&missing)
    }

    /// A builder on the sources that the user has chosen.
    pub fn builder<'a>(&self, cache: &'a Cache<'a>) -> Result<Builder<'a>> {
        let origins = Origins {
            linux: self.linux_source.clone(),
            glibc: self.glibc_source.clone(),
            reviewed: self.reviewed.clone(),
            mirror: self.mirror.clone(),
        };
        Builder::new(cache, origins)
    }
}
