//! `clean`.

use anyhow::Result;
use clap::Args;
use ukl_build::sources::PINS;
use ukl_host::Cache;

use crate::Ui;

/// The kinds of cache entry that belong to applications.
const APPLICATIONS: [&str; 6] = ["object", "app", "image", "executable", "bundle", "bzimage"];

#[derive(Args, Debug)]
#[group(multiple = false)]
pub struct Clean {
    /// Remove kernels, glibc and sources too, not only applications
    #[arg(long)]
    all: bool,

    /// Remove only the packages from apt, so that the next build takes the newest
    #[arg(long)]
    sources: bool,
}

impl Clean {
    pub fn run(self, ui: &Ui) -> Result<()> {
        let (kinds, what): (Option<&[&str]>, _) = match self {
            Self { all: true, .. } => (None, "everything"),
            Self { sources: true, .. } => (Some(&PINS), "apt's packages"),
            _ => (Some(&APPLICATIONS), "the applications"),
        };
        let cache = Cache::open(ui)?;
        cache.clear(kinds)?;
        ui.note(&format!("Removed {what} from {}", cache.root().display()));
        Ok(())
    }
}
