//! Reading a detached guest's logs.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use ukl_host::{interrupt, log};

use super::record::{KERNEL_LOG, OUTPUT_LOG};
use crate::Name;

const POLL: Duration = Duration::from_millis(20);

/// One of a guest's logs.
#[derive(Clone, Copy, Debug)]
pub enum Log {
    /// The application's output and errors, and what the supervisor has said.
    Output,
    /// The kernel's.
    Kernel,
}

/// Writes a log to `out`, or only the `tail` lines at its end.
/// With `follow`, it goes on until the guest stops. A reader that has seen
/// enough is no error.
pub fn logs(
    name: &Name,
    which: Log,
    tail: Option<usize>,
    follow: bool,
    out: &mut dyn Write,
) -> Result<()> {
    if !name.is_running()? {
        // This names a guest that does not exist.
        name.state()?;
    }
    let path = name.folder()?.join(match which {
        Log::Output => OUTPUT_LOG,
        Log::Kernel => KERNEL_LOG,
    });
    let mut current =
        File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut so_far = fs::read(log::older(&path)).unwrap_or_default();
    current.read_to_end(&mut so_far)?;
    if !copy_rest(&mut last_lines(&so_far, tail.unwrap_or(usize::MAX)), out)? {
        return Ok(());
    }

    loop {
        // Both are found out before the copy, so that nothing written meanwhile is missed.
        let expects_more = follow && name.is_running()?;
        let successor = successor_of(&current, &path);
        let is_still_read = copy_rest(&mut current, out)?;
        match successor {
            Some(newer) if is_still_read => current = newer,
            None if is_still_read && expects_more => thread::sleep(POLL),
            _ => return Ok(()),
        }
        interrupt::check()?;
    }
}

fn last_lines(text: &[u8], count: usize) -> &[u8] {
    let lines = text.split_inclusive(|&byte| byte == b'\n').rev().take(count);
    &text[text.len() - lines.map(<[u8]>::len).sum::<usize>()..]
}

/// Returns whether `out` still has a reader.
fn copy_rest(file: &mut impl Read, out: &mut dyn Write) -> io::Result<bool> {
    match io::copy(file, out).and_then(|_| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(error),
    }
}

/// The file that is now at `path`, if `current` has filled and been moved aside.
fn successor_of(current: &File, path: &Path) -> Option<File> {
    let newest = File::open(path).ok()?;
    let is_another = newest.metadata().ok()?.ino() != current.metadata().ok()?.ino();
    is_another.then_some(newest)
}
