//! The system calls that an application's files can make.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use syscalls::x86_64::Sysno;
use ukl_elf::sites::{self, Analysis, Site};
use ukl_host::files;

use crate::Contents;

/// The analysis of each file, by its path in the guest.
#[derive(Debug)]
pub struct Calls(pub Vec<(String, Analysis)>);

impl Calls {
    /// Analyses the executables and libraries of `contents`.
    pub fn of(contents: &Contents) -> Result<Self> {
        let mut analyses = Vec::new();
        for program in contents.programs.iter().chain(&contents.libraries) {
            let analysis = sites::analyze(&files::read(&program.executable)?)
                .with_context(|| format!("cannot analyse {}", program.name))?;
            analyses.push((program.guest_path().display().to_string(), analysis));
        }
        Ok(Self(analyses))
    }

    /// Every site.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.0.iter().flat_map(|(_, file)| &file.sites)
    }

    /// The name of every call that was traced.
    pub fn names(&self) -> BTreeSet<String> {
        self.numbers().map(name).collect()
    }

    /// Every call that was traced, and that Linux has.
    pub(crate) fn known(&self) -> BTreeSet<Sysno> {
        self.numbers().filter_map(|number| Sysno::new(number as usize)).collect()
    }

    fn numbers(&self) -> impl Iterator<Item = u32> {
        let at_sites = self.sites().flat_map(|site| &site.numbers);
        let passed = self.0.iter().flat_map(|(_, file)| &file.passed);
        at_sites.chain(passed).copied()
    }
}

/// A call's name, or else its number.
pub fn name(number: u32) -> String {
    Sysno::new(number as usize).map_or(number.to_string(), |call| call.name().to_owned())
}
