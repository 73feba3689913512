//! Logs that cannot fill the disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::files;

/// A log keeps its newest bytes: at least this many, and at most twice as many.
pub const KEPT: u64 = 8 << 20;

/// A file that moves aside, to [`older`], each time that it fills.
pub struct BoundedLog {
    path: PathBuf,
    file: File,
}

/// Where the older half of the log at `path` is.
pub fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

impl BoundedLog {
    /// Opens a log, to add to what it holds.
    pub fn open(path: &Path) -> Result<Self> {
        files::create_parent(path)?;
        let file = append(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), file })
    }
}

impl Write for BoundedLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.file.metadata()?.len() >= KEPT {
            fs::rename(&self.path, older(&self.path))?;
            self.file = append(&self.path)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_bytes_are_kept_and_no_more() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let mut log = BoundedLog::open(&path).unwrap();
        for byte in 0..30 {
            log.write_all(&vec![byte; 1 << 20]).unwrap();
        }
        let kept = [fs::read(older(&path)).unwrap(), fs::read(&path).unwrap()].concat();
        assert_eq!((kept.len(), kept[0], kept.last()), (14 << 20, 16, Some(&29)));
    }
}
