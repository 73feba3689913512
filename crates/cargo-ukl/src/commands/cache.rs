//! `cache`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use ukl_build::portable_entries;

use crate::Ui;

#[derive(Debug, Subcommand)]
pub enum Cache {
    /// Write the kernels, glibc and sources that have been built or fetched to a file
    Export { file: PathBuf },
    /// Add those of such a file. Trust it as you would a program
    Import { file: PathBuf },
}

impl Cache {
    pub fn run(self, ui: &Ui) -> Result<()> {
        let cache = ukl_host::Cache::open(ui)?;
        let portable = portable_entries();
        let (count, verb) = match &self {
            Self::Export { file } => {
                let count = cache.export(&portable, file);
                (count.with_context(|| format!("cannot write {}", file.display()))?, "Exported")
            }
            Self::Import { file } => {
                let count = cache.import(&portable, file);
                (count.with_context(|| format!("cannot import {}", file.display()))?, "Imported")
            }
        };
        ui.note(&format!("{verb} {count} entries"));
        Ok(())
    }
}
