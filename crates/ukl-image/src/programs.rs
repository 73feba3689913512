//! A program of the host's, with the libraries that it needs in a guest.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ukl_elf::scan;
use ukl_host::{files, tools};

use crate::libraries::{FileCopy, Host, Resolver};

/// Linux follows no more scripts than this.
const MAX_INTERPRETERS: usize = 4;

/// A program's loader and libraries, or a script's interpreter with its own, and last the program.
/// One that is named without a path goes to `/usr/bin`.
pub fn program_files(name: &str) -> Result<Vec<FileCopy>> {
    files_of(name, MAX_INTERPRETERS)
}

/// The programs that the `#!` line of `script` names: one, or else `env` and the one that it runs.
pub fn interpreter_words(script: &[u8]) -> Vec<String> {
    let Some(rest) = script.strip_prefix(b"#!") else { return Vec::new() };
    let line = String::from_utf8_lossy(rest.split(|&byte| byte == b'\n').next().unwrap_or(rest));
    let mut words = line.split_whitespace().map(String::from);
    let mut programs = Vec::from_iter(words.next());
    if programs.first().is_some_and(|first| first.ends_with("/env")) {
        programs.extend(words.find(|word| !word.starts_with('-') && !word.contains('=')));
    }
    programs
}

fn files_of(name: &str, interpreters_left: usize) -> Result<Vec<FileCopy>> {
    let host = tools::find(name).with_context(|| format!("this host has no program `{name}`"))?;
    let guest = Path::new("/usr/bin").join(name);
    let data = files::read(&host)?;

    let mut copies = Vec::new();
    let mut resolver = Resolver::new(&Host);
    match scan::executable(&data) {
        Ok(_) => {
            // On the host, the loader looks for libraries from where the program's links lead.
            let real = FileCopy { host: host.canonicalize()?, guest: guest.clone() };
            resolver.add_needs_of_copy(&real, &data)?;
        }
        Err(ukl_elf::Error::NotElf) => {
            for interpreter in interpreter_words(&data) {
                ensure!(interpreters_left > 0, "the interpreters of `{name}` form a loop");
                let needed = files_of(&interpreter, interpreters_left - 1);
                copies.extend(needed.with_context(|| format!("`{name}` needs an interpreter"))?);
            }
        }
        // This takes a shared library, and says what is wrong with any other file.
        Err(_) => resolver.add(&host)?,
    }
    copies.extend(resolver.found());
    copies.push(FileCopy { host, guest });
    Ok(copies)
}
