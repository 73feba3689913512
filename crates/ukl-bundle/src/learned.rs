//! What `learn` has seen an application ask of its kernel.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use ukl_host::files;

use crate::versioned;

/// The newest format that this release writes and reads.
const VERSION: u32 = 1;

/// All that has been seen, in any number of runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    version: u32,
    /// System calls, by name.
    pub calls: BTreeSet<String>,
    /// Socket families such as `AF_INET6`, and `TCP_ULP` for the kernel's TLS.
    pub sockets: BTreeSet<String>,
    /// The kernel's own files, in /dev, /proc and /sys. Any process's folder is `/proc/self`.
    pub files: BTreeSet<String>,
}

impl Default for Learned {
    fn default() -> Self {
        Self {
            version: VERSION,
            calls: BTreeSet::new(),
            sockets: BTreeSet::new(),
            files: BTreeSet::new(),
        }
    }
}

impl Learned {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self> {
        versioned::read(path, VERSION)
    }

    /// Writes the file at `path`.
    pub fn write(&self, path: &Path) -> Result<()> {
        files::write(path, serde_json::to_string_pretty(self)? + "\n")
    }
}
