//! Prebuilt executables and libraries, with their `syscall` instructions sent to the gate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_bundle::Sites;
use ukl_elf::scan;
use ukl_elf::sites::{self, Site};
use ukl_host::{Key, files};

use crate::program::Loaded;
use crate::{Builder, recipe};

/// The entry's totals. Its other files are numbered, in the order of the programs.
const TOTALS: &str = "sites.json";

/// Prebuilt files that are ready for the guest.
#[derive(Default)]
pub struct Rewritten {
    /// A file for each program, in their order.
    pub files: Vec<PathBuf>,
    /// The totals of them all.
    pub sites: Sites,
}

impl Builder<'_> {
    /// Rewrites `programs` for the `kernel` entry. For the baseline they stay as they are.
    pub(crate) fn rewrite(&self, programs: &[Loaded], kernel: Option<&Path>) -> Result<Rewritten> {
        if programs.is_empty() {
            return Ok(Rewritten::default());
        }
        let mut key = Key::default().with_name(kernel.unwrap_or(Path::new("")));
        for loaded in programs {
            key = key.with(&loaded.data);
        }

        let title =
            if kernel.is_some() { "Rewriting system calls" } else { "Copying the application" };
        let entry = recipe::REWRITTEN.entry(self.cache, key, title, |_, out| {
            let totals = match kernel {
                Some(kernel) => rewrite_all(programs, kernel, out)?,
                None => copy_all(programs, out)?,
            };
            files::write(&out.join(TOTALS), serde_json::to_vec(&totals)?)
        })?;
        Ok(Rewritten {
            files: (0..programs.len()).map(|index| entry.join(index.to_string())).collect(),
            sites: serde_json::from_slice(&files::read(&entry.join(TOTALS))?)?,
        })
    }
}

/// The gate's address in the `kernel` entry.
pub(crate) fn gate_of(kernel: &Path) -> Result<u64> {
    Ok(scan::resolve(&files::read(&kernel.join("vmlinux"))?, &["__ukl_gate".into()])?[0])
}

/// Adds one file's `sites` to `totals`.
pub(crate) fn count(totals: &mut Sites, sites: &[Site]) {
    let kept = sites.iter().filter(|site| site.obstacle.is_some()).count();
    totals.kept += kept;
    totals.rewritten += sites.len() - kept;
}

fn rewrite_all(programs: &[Loaded], kernel: &Path, out: &Path) -> Result<Sites> {
    let gate = gate_of(kernel)?;
    let mut totals = Sites::default();
    for (index, Loaded { program, data }) in programs.iter().enumerate() {
        let (rewritten, sites) = sites::rewrite(data, gate)
            .with_context(|| format!("cannot rewrite {}", program.name))?;
        count(&mut totals, &sites);
        files::write_executable(&out.join(index.to_string()), rewritten)?;
    }
    Ok(totals)
}

fn copy_all(programs: &[Loaded], out: &Path) -> Result<Sites> {
    for (index, loaded) in programs.iter().enumerate() {
        files::write_executable(&out.join(index.to_string()), &loaded.data)?;
    }
    Ok(Sites::default())
}
