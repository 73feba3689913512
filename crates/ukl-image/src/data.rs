//! A file's content, which stays where it is until it is needed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use ukl_host::process::command;
use ukl_host::tools;

/// A file's content. A clone is the same file, as a hard link is, and only such files are equal.
#[derive(Clone, Debug)]
pub struct Data(Arc<Stored>);

#[derive(Debug)]
struct Stored {
    size: u64,
    place: Place,
}

#[derive(Debug)]
enum Place {
    Memory(Vec<u8>),
    /// A file of the host's.
    Host(PathBuf),
    /// A part of a file that has no name.
    Part {
        file: Arc<File>,
        offset: u64,
    },
    /// A file in a squashfs image.
    Packed {
        image: PathBuf,
        path: PathBuf,
    },
}

/// What tells one file from another, for as long as both exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity(usize);

impl Data {
    /// The host's file at `path`, which must still have `size` bytes when it is read.
    pub fn on_host(path: PathBuf, size: u64) -> Self {
        Self::new(size, Place::Host(path))
    }

    pub(crate) fn part_of(file: Arc<File>, offset: u64, size: u64) -> Self {
        Self::new(size, Place::Part { file, offset })
    }

    pub(crate) fn packed(image: &Path, path: &Path, size: u64) -> Self {
        Self::new(size, Place::Packed { image: image.into(), path: path.into() })
    }

    fn new(size: u64, place: Place) -> Self {
        Self(Arc::new(Stored { size, place }))
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// The same for each hard link to it.
    pub fn identity(&self) -> Identity {
        Identity(Arc::as_ptr(&self.0).addr())
    }

    /// Its path, if it is a file of the host's.
    pub fn host_path(&self) -> Option<&Path> {
        if let Place::Host(path) = &self.0.place { Some(path) } else { None }
    }

    /// Begins to read it.
    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match &self.0.place {
            Place::Memory(bytes) => Box::new(bytes.as_slice()),
            Place::Host(path) => Box::new(open_on_host(path)?.take(self.size())),
            Place::Part { file, offset } => {
                Box::new(Reader { file, offset: *offset }.take(self.size()))
            }
            Place::Packed { image, path } => Box::new(io::Cursor::new(read_packed(image, path)?)),
        })
    }

    /// Writes all of it to `out`.
    pub fn copy_to(&self, out: &mut impl Write) -> Result<()> {
        let Place::Host(path) = &self.0.place else {
            io::copy(&mut self.open()?, out)?;
            return Ok(());
        };
        // From one file to another, the kernel does this copy.
        let copied = io::copy(&mut open_on_host(path)?.take(self.size()), out);
        let copied = copied.with_context(|| format!("cannot copy {}", path.display()))?;
        ensure!(copied == self.size(), "{} changed while it was copied", path.display());
        Ok(())
    }

    /// All of it.
    pub fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size() as usize);
        self.copy_to(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether it begins as an ELF file does.
    pub fn is_elf(&self) -> Result<bool> {
        let mut start = Vec::new();
        self.open()?.take(4).read_to_end(&mut start)?;
        Ok(start == b"\x7fELF")
    }

    /// Its SHA-256, in hexadecimal.
    pub fn sha256(&self) -> Result<String> {
        let mut hash = Sha256::new();
        self.copy_to(&mut hash)?;
        Ok(format!("{:x}", hash.finalize()))
    }
}

impl From<Vec<u8>> for Data {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes.len() as u64, Place::Memory(bytes))
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

fn open_on_host(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

fn read_packed(image: &Path, path: &Path) -> Result<Vec<u8>> {
    let mut sqfscat = command(tools::locate("sqfscat")?);
    let output = sqfscat.arg("-no-wildcards").arg(image).arg(path).output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let (path, image) = (path.display(), image.display());
    ensure!(output.status.success(), "cannot read {path} from {image}: {}", errors.trim());
    Ok(output.stdout)
}

/// Reads a file that others read too, so it has a position of its own.
struct Reader<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
