//! Volumes: raw ext4 images, with no format of our own around them.

mod debugfs;
mod edit;
mod read;
mod write;

use std::fs::{File, TryLockError};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use ukl_host::process::{command, output};
use ukl_host::{sha256_of_file, tools};
use ukl_manifest::Size;

pub use self::edit::{copy_in, copy_out, grow};

const SMALLEST: Size = Size::mebibytes(4);

/// The mark of ext4's superblock, and where in an image it lies.
const EXT4_MAGIC: [u8; 2] = [0x53, 0xef];
const EXT4_MAGIC_OFFSET: u64 = 1080;

/// An image, open and locked against other guests.
#[derive(Debug)]
pub struct Volume {
    file: File,
    image: PathBuf,
}

impl Volume {
    /// Opens `image`, unless it is in use or is not ext4.
    pub fn open(image: &Path) -> Result<Self> {
        Ok(Self { file: lock(image)?, image: image.to_owned() })
    }

    /// The path by which it was opened.
    pub fn image(&self) -> &Path {
        &self.image
    }

    /// The SHA-256 of the file that is open, even if its path now leads to another.
    pub fn sha256(&self) -> Result<String> {
        sha256_of_file(Path::new(&format!("/proc/self/fd/{}", self.file.as_raw_fd())))
            .with_context(|| format!("cannot read the volume {}", self.image.display()))
    }
}

impl AsFd for Volume {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

fn lock(image: &Path) -> Result<File> {
    let shown = image.display();
    let file = File::options().read(true).write(true).open(image);
    let file =
        file.with_context(|| format!("cannot open the volume {shown}; `volume create` makes one"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("the volume {shown} is in use"),
        other => other.with_context(|| format!("cannot lock {shown}"))?,
    }
    // An edit replaces the file, and may have done so since we opened it.
    ensure!(file.metadata()?.ino() == image.metadata()?.ino(), "the volume {shown} is in use");
    let mut magic = [0; 2];
    let readable = file.read_exact_at(&mut magic, EXT4_MAGIC_OFFSET).is_ok();
    ensure!(readable && magic == EXT4_MAGIC, "{shown} is not an ext4 volume");
    Ok(file)
}

/// A program of e2fsprogs, at work on `image`, whose own name must be plain. They take a `?` in
/// the path for the start of options, so they run in its folder.
fn e2fsprogs(name: &str, options: &[&str], image: &Path) -> Result<Command> {
    let mut program = command(tools::locate(name)?);
    program.current_dir(image.parent().unwrap_or(image));
    program.args(options).arg(image.file_name().unwrap_or_default());
    Ok(program)
}

/// Makes a new, sparse volume. It never replaces a file.
pub fn create(image: &Path, size: Size) -> Result<()> {
    let shown = image.display();
    ensure!(size >= SMALLEST, "a volume needs at least {SMALLEST}");
    ensure!(!image.exists(), "{shown} exists already");
    let image = std::path::absolute(image)?;
    let new = tempfile::NamedTempFile::new_in(image.parent().unwrap_or(&image));
    let new = new.with_context(|| format!("cannot create {shown}"))?;
    new.as_file().set_len(size.0)?;

    let options = ["-q", "-F", "-t", "ext4", "-T", "default", "-m", "0", "-E", "root_owner=0:0"];
    output(&mut e2fsprogs("mke2fs", &options, new.path())?)?;
    new.persist_noclobber(&image).with_context(|| format!("cannot create {shown}"))?;
    Ok(())
}
