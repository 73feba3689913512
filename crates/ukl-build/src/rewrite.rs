//! Finished executables and libraries, with their `syscall` instructions sent to the gate.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_elf::{scan, sites};
use ukl_host::{Key, files};

use crate::{Builder, Program, Sites};

impl Builder<'_> {
    /// Each of `programs` for the `kernel` entry, or for the baseline as it is, and the totals.
    pub(crate) fn rewrite(
        &self,
        programs: &[&Program],
        kernel: Option<&Path>,
    ) -> Result<(Vec<PathBuf>, Sites)> {
        if programs.is_empty() {
            return Ok(Default::default());
        }
        let mut key = Key::default()
            .with_sources(&ukl_elf::SOURCES)
            .with_name(kernel.unwrap_or(Path::new("")));
        for program in programs {
            key = key.with(files::read(&program.executable)?);
        }
        let title =
            if kernel.is_some() { "Rewriting system calls" } else { "Copying the application" };
        let entry = self.cache.entry("executable", key, title, |_, out| {
            let gate = |kernel: &Path| -> Result<u64> {
                Ok(scan::resolve(&files::read(&kernel.join("vmlinux"))?, &["__ukl_gate".into()])?
                    [0])
            };
            let (gate, mut total) = (kernel.map(gate).transpose()?, Sites::default());
            for (index, Program { name, executable }) in programs.iter().enumerate() {
                let (mut data, mut sites) = (files::read(executable)?, Vec::new());
                if let Some(gate) = gate {
                    (data, sites) = sites::rewrite(&data, gate)
                        .with_context(|| format!("cannot rewrite {name}"))?;
                }
                total.kept += sites.iter().filter(|site| site.obstacle.is_some()).count();
                total.rewritten += sites.iter().filter(|site| site.obstacle.is_none()).count();
                files::write_executable(&out.join(index.to_string()), data)?;
            }
            files::write(&out.join("sites.json"), serde_json::to_vec(&total)?)
        })?;
        let paths = (0..programs.len()).map(|index| entry.join(index.to_string())).collect();
        Ok((paths, serde_json::from_slice(&files::read(&entry.join("sites.json"))?)?))
    }
}
