//! Commands for debugfs, the editor of e2fsprogs, which needs no root.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ukl_host::interrupt;

use super::e2fsprogs;

/// debugfs reads no longer line from a file.
const LONGEST_LINE: usize = 8000;

pub const NO_SENSE: &str = "debugfs's report makes no sense";

/// Commands to run in order. None depends on a working directory in the volume.
#[derive(Default)]
pub struct Script(Vec<Vec<u8>>);

impl Script {
    /// A script of one command.
    pub fn of(verb: &str, words: &[&OsStr]) -> Self {
        let mut script = Self::default();
        script.add(verb, words);
        script
    }

    /// Adds a command. Within quotes, a quote stands for itself when it is doubled.
    pub fn add(&mut self, verb: &str, words: &[&OsStr]) {
        let mut line = verb.as_bytes().to_vec();
        for word in words {
            let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'"').collect();
            line.extend([&b" \""[..], &parts.join(&b"\"\""[..]), b"\""].concat());
        }
        self.0.push(line);
    }

    /// Runs it on `image`, and returns what it prints.
    pub fn run(&self, image: &Path) -> Result<Vec<u8>> {
        let fits_a_line = |line: &Vec<u8>| {
            line.len() <= LONGEST_LINE && !line.iter().any(|byte| b"\r\n".contains(byte))
        };
        let mut printed = Vec::new();
        for lines in self.0.chunk_by(|first, next| fits_a_line(first) && fits_a_line(next)) {
            // The volume has just been checked, and checksums would be most of the work.
            let mut debugfs = e2fsprogs("debugfs", &["-w", "-n"], image)?;
            if fits_a_line(&lines[0]) {
                let mut input = tempfile::tempfile()?;
                input.write_all(&[lines.join(&b'\n'), vec![b'\n']].concat())?;
                input.rewind()?;
                debugfs.args(["-f", "-"]).stdin(input);
            } else {
                debugfs.arg("-R").arg(OsStr::from_bytes(&lines[0]));
            }
            printed.extend(output(debugfs)?);
        }
        Ok(printed)
    }
}

/// debugfs always succeeds, and tells of a failure only on standard error.
fn output(mut debugfs: Command) -> Result<Vec<u8>> {
    let report = debugfs.output()?;
    interrupt::check()?;
    let errors = String::from_utf8_lossy(&report.stderr);
    // The first line is its version.
    let error = errors.lines().nth(1);
    ensure!(
        report.status.success() && error.is_none(),
        "{}",
        error.map_or("debugfs died", plainly)
    );
    Ok(report.stdout)
}

fn plainly(error: &str) -> &str {
    if error.contains("Could not allocate") {
        "the volume is full; enlarge it with `volume grow`"
    } else if error.contains("is not a directory") {
        "the path in the volume leads through a file"
    } else {
        error
    }
}
