//! Reading and making a tree of files in the guest, with all that `cp -a` keeps.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, XattrFlags};
use ukl_protocol::{Bytes, Entry, Kind, TouchUp};

use crate::bytes::path;

/// Linux allows no longer value, and no longer list of names.
const ATTRIBUTE_LIMIT: usize = 64 << 10;

/// Gives `take` each entry of the tree at `top`, with its path. Devices and sockets are left out.
pub fn walk(top: &Path, take: &mut dyn FnMut(Entry, &Path) -> Result<()>) -> Result<()> {
    let mut first_names = BTreeMap::new();
    let mut pending = vec![(top.to_owned(), PathBuf::new())];
    while let Some((file, below)) = pending.pop() {
        let unreadable = || format!("cannot read {}", file.display());
        let stat = fs::symlink_metadata(&file).with_context(unreadable)?;
        let name = below.as_os_str().as_bytes().to_vec();
        let kind = if stat.is_dir() {
            for child in fs::read_dir(&file).with_context(unreadable)? {
                let child = child?.file_name();
                pending.push((file.join(&child), below.join(child)));
            }
            Kind::Folder
        } else if stat.is_symlink() {
            Kind::Link(fs::read_link(&file).with_context(unreadable)?.into_os_string().into_vec())
        } else if stat.is_file() {
            let first = first_names.entry((stat.dev(), stat.ino())).or_insert(name.clone());
            if *first == name { Kind::File } else { Kind::HardLink(first.clone()) }
        } else if stat.file_type().is_fifo() {
            Kind::Pipe
        } else {
            continue;
        };
        take(entry(kind, &stat, &file, name), &file)?;
    }
    Ok(())
}

fn entry(kind: Kind, stat: &Metadata, file: &Path, name: Bytes) -> Entry {
    let (seconds, nanos) = (stat.mtime(), stat.mtime_nsec() as u32);
    Entry {
        kind,
        mode: stat.mode() & 0o7777,
        owner: (stat.uid(), stat.gid()),
        details: TouchUp { path: name, seconds, nanos, attributes: attributes_of(file) },
    }
}

fn attributes_of(file: &Path) -> Vec<(Bytes, Bytes)> {
    let mut names = Vec::with_capacity(ATTRIBUTE_LIMIT);
    let _ = rustix::fs::llistxattr(file, rustix::buffer::spare_capacity(&mut names));
    let is_portable = |name: &&[u8]| name.starts_with(b"user.") || *name == b"security.capability";
    let with_value = |name: &[u8]| {
        let mut value = Vec::with_capacity(ATTRIBUTE_LIMIT);
        rustix::fs::lgetxattr(file, name, rustix::buffer::spare_capacity(&mut value)).ok()?;
        Some((name.to_vec(), value))
    };
    names.split(|&byte| byte == 0).filter(is_portable).filter_map(with_value).collect()
}

/// Makes a tree from its entries. It replaces the files that are there, and fills the folders.
pub struct Maker {
    top: PathBuf,
    /// A folder's time changes as it fills, so these are described last.
    folders: Vec<Entry>,
    /// Otherwise a folder that is there already keeps its owner and its mode.
    describes_old_folders: bool,
}

impl Maker {
    pub fn new(top: PathBuf) -> Self {
        Self { top, folders: Vec::new(), describes_old_folders: false }
    }

    /// Makes `entry`. For a file, `fill` writes the content.
    pub fn make(
        &mut self,
        entry: Entry,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let file = self.place(&entry.details.path);
        let unwritable = || format!("cannot write {}", file.display());
        if entry.kind == Kind::Folder {
            let is_new = !file.is_dir();
            if is_new {
                fs::create_dir(&file).with_context(unwritable)?;
            }
            if is_new || self.describes_old_folders {
                self.folders.push(entry);
            }
            return Ok(());
        }

        // It is made under another name, so that a reader sees either the old file or the new.
        let draft = file.with_file_name(format!(".ukl-{}", rustix::thread::gettid().as_raw_pid()));
        let made = self.create(&draft, &entry, fill).and_then(|()| Ok(fs::rename(&draft, &file)?));
        if made.is_err() {
            let _ = fs::remove_file(&draft);
        }
        let code = |error: &anyhow::Error| error.downcast_ref::<io::Error>()?.raw_os_error();
        if made.as_ref().err().and_then(code) == Some(libc::EPERM) {
            return made.with_context(|| format!("{} is immutable code", file.display()));
        }
        made.with_context(unwritable)
    }

    pub fn finish(self) -> Result<()> {
        // A slash at the end follows a link, such as a root's /lib.
        let mut folders = self.folders.iter().rev();
        folders.try_for_each(|entry| describe(&self.place(&entry.details.path).join(""), entry))
    }

    fn create(
        &self,
        file: &Path,
        entry: &Entry,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        match &entry.kind {
            Kind::Folder | Kind::File => fill(&mut File::create_new(file)?)?,
            Kind::HardLink(first) => return Ok(fs::hard_link(self.place(first), file)?),
            Kind::Link(target) => symlink(path(target), file)?,
            Kind::Pipe => rustix::fs::mkfifoat(CWD, file, Mode::empty())?,
        }
        describe(file, entry)
    }

    fn place(&self, below: &[u8]) -> PathBuf {
        // Joining nothing would add a slash.
        self.top.iter().chain(path(below)).collect()
    }
}

/// Copies all that is in the folder `from` into the folder `to`, which gets its owner and mode too.
pub fn folder(from: &Path, to: &Path) -> Result<()> {
    let mut maker = Maker { describes_old_folders: true, ..Maker::new(to.to_owned()) };
    walk(from, &mut |entry, source| {
        maker.make(entry, |out| Ok(io::copy(&mut File::open(source)?, out).map(drop)?))
    })?;
    maker.finish()
}

fn describe(file: &Path, entry: &Entry) -> Result<()> {
    let (user, group) = entry.owner;
    lchown(file, Some(user), Some(group))?;
    if !matches!(entry.kind, Kind::Link(_)) {
        fs::set_permissions(file, fs::Permissions::from_mode(entry.mode))?;
    }
    touch_up(file, &entry.details)
}

/// Gives `file` the attributes and the time of `details`.
pub fn touch_up(file: &Path, details: &TouchUp) -> Result<()> {
    let failure = || format!("cannot give {} its attributes and its time", file.display());
    for (name, value) in &details.attributes {
        rustix::fs::lsetxattr(file, name.as_slice(), value, XattrFlags::empty())
            .with_context(failure)?;
    }
    let time = Timespec { tv_sec: details.seconds, tv_nsec: details.nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, file, &times, AtFlags::SYMLINK_NOFOLLOW).with_context(failure)
}
