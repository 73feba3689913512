//! `state.json`: what a detached guest's supervisor last recorded.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ukl_host::files;
use ukl_manifest::{Mode, Publish};

/// The record's file name.
pub const FILE_NAME: &str = "state.json";

/// The newest format that this release writes and reads.
pub const VERSION: u32 = 1;

/// The record of a detached guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    /// The format.
    pub version: u32,
    /// The application's file name.
    pub app: String,
    /// The mode that it was linked for.
    pub mode: Mode,
    /// Its published ports.
    pub ports: Vec<Publish>,
    /// The supervisor's process id, for people to see. The tool never trusts it.
    pub pid: u32,
    /// How often it has booted again.
    pub restarts: u32,
    /// How far it has come.
    pub phase: Phase,
    /// Whether it has ended with its volumes unsynced.
    #[serde(default)]
    pub unsynced: bool,
    /// What its main process runs or has launched, if it has a root on disk and a kernel that tells.
    #[serde(default)]
    pub program: Option<Program>,
    /// What its image's health check says, if it has one and is running.
    #[serde(default)]
    pub health: Option<Health>,
}

/// The verdict of a health check.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// It has none yet.
    Starting,
    /// The last check has succeeded.
    Healthy,
    /// Too many have failed.
    Unhealthy,
}

/// The program of a guest's main process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Its file name.
    pub name: String,
    /// Whether it runs in ring 0.
    pub in_ring0: bool,
}

/// How far a detached guest has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The application has not started yet.
    Booting,
    /// The application is running.
    Running,
    /// It has ended, with this status.
    Exited(u8),
    /// The supervisor was killed, or the host went down.
    Lost,
}

impl Health {
    /// Its name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Healthy => "healthy",
            Self::Unhealthy => "unhealthy",
        }
    }
}

impl State {
    /// The name of the program that is in ring 0, or that last was.
    pub fn in_ring0(&self) -> Option<&str> {
        match &self.program {
            Some(Program { name, in_ring0 }) => in_ring0.then_some(name),
            None => self.mode.is_ring0().then_some(&self.app),
        }
    }

    /// Replaces the record in `dir`, so that a reader sees either the old one or the new.
    pub fn write(&self, dir: &Path) -> Result<()> {
        let draft = dir.join("state.new");
        files::write(&draft, serde_json::to_vec(self)?)?;
        files::rename(&draft, &dir.join(FILE_NAME))
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Booting => f.pad("booting"),
            Self::Running => f.pad("running"),
            Self::Exited(status) => f.pad(&format!("exited {status}")),
            Self::Lost => f.pad("lost"),
        }
    }
}
