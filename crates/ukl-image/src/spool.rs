//! Where the files of an archive wait, so that none has to be in memory.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::Data;

/// What each entry costs besides its content, as its header does in an archive.
const ENTRY_COST: u64 = 512;

const CHUNK_SIZE: usize = 64 << 10;

/// A file with no name, which takes the content of archives up to a limit.
#[derive(Debug)]
pub struct Spool {
    file: Arc<File>,
    end: u64,
    limit: u64,
    spent: u64,
}

impl Spool {
    /// The most that an image may hold, once it is unpacked.
    pub const IMAGE_LIMIT: u64 = 64 << 30;

    /// One in `folder`, for `limit` bytes.
    pub fn new_in(folder: &Path, limit: u64) -> Result<Self> {
        let file = tempfile::tempfile_in(folder);
        let file = file.with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self { file: Arc::new(file), end: 0, limit, spent: 0 })
    }

    pub(crate) fn room(&self) -> u64 {
        self.limit.saturating_sub(self.spent)
    }

    /// Fails unless there is room for `bytes`.
    pub(crate) fn check(&self, bytes: u64) -> Result<()> {
        if bytes > self.room() { Err(self.exceeded()) } else { Ok(()) }
    }

    /// Counts an entry of `size` bytes against the limit.
    pub(crate) fn spend(&mut self, size: u64) -> Result<()> {
        let cost = size.saturating_add(ENTRY_COST);
        self.check(cost)?;
        self.spent += cost;
        Ok(())
    }

    /// Takes all of `content`.
    pub fn keep(&mut self, content: &mut impl Read) -> Result<Data> {
        let mut writer = BufWriter::with_capacity(CHUNK_SIZE, &*self.file);
        let size = io::copy(content, &mut writer)?;
        writer.flush()?;

        let data = Data::part_of(Arc::clone(&self.file), self.end, size);
        self.end += size;
        Ok(data)
    }

    pub(crate) fn exceeded(&self) -> anyhow::Error {
        anyhow!(Self::over(self.limit))
    }

    pub(crate) fn over(limit: u64) -> String {
        format!("it is over the limit of {} MiB", limit >> 20)
    }
}
