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
    /// What its main process runs, if it has a root on disk and a kernel that tells.
    #[serde(default)]
    pub program: Option<Program>,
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

impl State {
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
