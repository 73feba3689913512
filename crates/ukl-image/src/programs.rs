//! A program of the host's, with the libraries that it needs in a guest.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_elf::scan;
use ukl_host::{files, tools};

use crate::libraries::{Host, Resolver};

/// A file or folder of the host's, and its place in a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileCopy {
    /// Its path on the host.
    pub host: PathBuf,
    /// Its path in the guest.
    pub guest: PathBuf,
}

impl From<FileCopy> for (PathBuf, PathBuf) {
    fn from(file: FileCopy) -> Self {
        (file.host, file.guest)
    }
}

/// A program's loader and libraries, and last the program. One that is named without a path goes
/// to `/usr/bin`.
pub fn program_files(name: &str) -> Result<Vec<FileCopy>> {
    let program =
        tools::find(name).with_context(|| format!("this host has no program `{name}`"))?;
    let data = files::read(&program)?;
    let mut resolver = Resolver::new(&Host);
    // A script has no libraries.
    if scan::executable(&data).is_ok() {
        resolver.add_needs_of(&program.canonicalize()?, &data)?;
    }
    let mut copies: Vec<_> =
        resolver.found().map(|(guest, host)| FileCopy { host, guest }).collect();
    copies.push(FileCopy { host: program, guest: Path::new("/usr/bin").join(name) });
    Ok(copies)
}
