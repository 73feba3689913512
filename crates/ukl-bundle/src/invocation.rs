//! `invocation.json`: the command that made a detached guest, by which `start` runs it again.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ukl_host::files;

use crate::versioned;

/// The record's file name.
pub const FILE_NAME: &str = "invocation.json";

/// The newest format that this release writes and reads.
const VERSION: u32 = 1;

/// A command line, and where it was given.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    version: u32,
    /// The tool's arguments.
    pub args: Vec<OsString>,
    /// Its working directory.
    pub folder: OsString,
    /// The variables of the host's that it has passed on to the guest.
    pub variables: Vec<(OsString, OsString)>,
    /// The files that it has read secrets from.
    pub secrets: Vec<OsString>,
}

impl Invocation {
    /// The command with these `args` in `folder`.
    pub fn new(args: Vec<OsString>, folder: OsString) -> Self {
        Self { version: VERSION, args, folder, variables: Vec::new(), secrets: Vec::new() }
    }

    /// Stores it in a guest's folder.
    pub fn write(&self, dir: &Path) -> Result<()> {
        files::write(&dir.join(FILE_NAME), serde_json::to_vec(self)?)
    }

    /// The one that is stored in a guest's folder.
    pub fn read(dir: &Path) -> Result<Self> {
        versioned::read(&dir.join(FILE_NAME), VERSION)
    }
}
