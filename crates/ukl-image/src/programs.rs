//! A program of the host's, with the libraries that it needs in a guest.

use std::path::Path;

use anyhow::{Context, Result};
use ukl_elf::scan;
use ukl_host::{files, tools};

use crate::libraries::{FileCopy, Host, Resolver};

/// A program's loader and libraries, and last the program. One that is named without a path goes
/// to `/usr/bin`.
pub fn program_files(name: &str) -> Result<Vec<FileCopy>> {
    let host = tools::find(name).with_context(|| format!("this host has no program `{name}`"))?;
    let guest = Path::new("/usr/bin").join(name);
    let data = files::read(&host)?;

    let mut resolver = Resolver::new(&Host);
    match scan::executable(&data) {
        Ok(_) => {
            // On the host, the loader looks for libraries from where the program's links lead.
            let real = FileCopy { host: host.canonicalize()?, guest: guest.clone() };
            resolver.add_needs_of_copy(&real, &data)?;
        }
        // A script has no libraries.
        Err(ukl_elf::Error::NotElf) => {}
        // This takes a shared library, and says what is wrong with any other file.
        Err(_) => resolver.add(&host)?,
    }
    Ok(resolver.found().chain([FileCopy { host, guest }]).collect())
}
