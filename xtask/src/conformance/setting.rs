//! The ways to run a test, and running it in each beside Linux.

use std::fmt;

use anyhow::Result;
use ukl_manifest::{KernelOption, Mode};

use crate::parallel::{host_cpus, in_parallel};

/// One way to run a test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    pub mode: Mode,
    pub cpus: u8,
    /// The debug kernel.
    pub debug: bool,
    pub options: &'static [KernelOption],
    /// A CPU without FSGSBASE, SMAP or XSAVE.
    pub old_cpu: bool,
    pub form: Form,
}

/// How the tests get into the guest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// They are linked for the mode, as an application from source is.
    Linked,
    /// They are linked for plain Linux, and then rewritten as prebuilt executables are.
    Rewritten,
    /// They are ordinary files, so they run in ring 3 on the mode's kernel.
    Ordinary,
}

impl Setting {
    pub const fn new(mode: Mode, cpus: u8) -> Self {
        Self { mode, cpus, debug: false, options: &[], old_cpu: false, form: Form::Linked }
    }

    /// The debug kernel, on two CPUs.
    pub const fn debug(options: &'static [KernelOption]) -> Self {
        Self { debug: true, options, ..Self::new(Mode::Shortcut, 2) }
    }

    /// Each ring-0 mode, on `cpus`.
    pub fn ring0_modes(cpus: u8) -> Vec<Self> {
        let modes = Mode::ALL.into_iter().filter(|mode| mode.is_ring0());
        modes.map(|mode| Self::new(mode, cpus)).collect()
    }

    /// Each ring-0 mode, on one CPU and on two.
    pub fn every_mode() -> Vec<Self> {
        [Self::ring0_modes(1), Self::ring0_modes(2)].concat()
    }

    /// The ring that the tests must find themselves in.
    pub fn ring(self) -> u8 {
        if self.mode.is_ring0() && self.form != Form::Ordinary { 0 } else { 3 }
    }

    /// The setting whose results this one must match.
    fn oracle(self) -> Self {
        Self { old_cpu: self.old_cpu, ..Self::new(Mode::Linux, self.cpus) }
    }

    /// The boots that this host can run at once without starving any.
    fn boots_at_once(self) -> usize {
        (host_cpus() / usize::from(self.cpus)).max(1)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.cpus == 1 { "" } else { "s" };
        write!(f, "{}, {} CPU{plural}", self.mode, self.cpus)?;
        for option in self.options {
            write!(f, ", {option}")?;
        }
        if self.debug {
            write!(f, ", debug kernel")?;
        }
        if self.old_cpu {
            write!(f, ", old CPU")?;
        }
        match self.form {
            Form::Linked => Ok(()),
            Form::Rewritten => write!(f, ", rewritten"),
            Form::Ordinary => write!(f, ", as ordinary processes"),
        }
    }
}

/// Calls `boot` for each setting's oracle, and then for the setting, with the oracle's result.
/// `judge` gets each setting with Linux's result and its own, as they come.
pub fn against_linux<T: Send + Sync>(
    settings: &[Setting],
    boot: impl Fn(Setting, Option<&T>) -> Result<T> + Sync,
    mut judge: impl FnMut(Setting, &T, &T) -> Result<()>,
) -> Result<()> {
    for group in settings.chunk_by(|first, second| first.oracle() == second.oracle()) {
        let linux = boot(group[0].oracle(), None)?;
        let results =
            in_parallel(group, group[0].boots_at_once(), |&setting| boot(setting, Some(&linux)))?;
        for (&setting, ours) in group.iter().zip(&results) {
            judge(setting, &linux, ours)?;
        }
    }
    Ok(())
}
