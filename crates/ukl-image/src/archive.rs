//! Writing a tree as tar, for a layer, or as cpio, for an initramfs.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use cpio::NewcBuilder;
use tar::{EntryType, Header};

use crate::{Content, Meta, Node, Tree};

const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const CONSOLE: u32 = 0o020_600;

impl Tree {
    /// The tree as an uncompressed layer.
    pub fn to_tar(&self) -> Result<Vec<u8>> {
        let mut archive = tar::Builder::new(Vec::new());
        // A file's other names become hard links to its first.
        let mut first_names = HashMap::new();
        for (path, Node { content, meta }) in self.iter() {
            let path = path.strip_prefix("/")?;
            match content {
                Content::Folder => {
                    let mut header = tar_header(EntryType::Directory, meta, 0);
                    archive.append_data(&mut header, path, io::empty())?;
                }
                Content::Link(target) => {
                    let mut header = tar_header(EntryType::Symlink, meta, 0);
                    archive.append_link(&mut header, path, target)?;
                }
                Content::File(data) => {
                    let first_name = *first_names.entry(Arc::as_ptr(data)).or_insert(path);
                    if first_name == path {
                        let mut header = tar_header(EntryType::Regular, meta, data.len());
                        archive.append_data(&mut header, path, data.as_slice())?;
                    } else {
                        let mut header = tar_header(EntryType::Link, meta, 0);
                        archive.append_link(&mut header, path, first_name)?;
                    }
                }
            }
        }
        Ok(archive.into_inner()?)
    }

    /// Writes the tree as an initramfs, with the console that init needs.
    pub fn write_cpio(&self, mut out: impl Write) -> Result<()> {
        // A file's other names share the inode of its first, and have no body.
        let mut inodes = HashMap::new();
        for (number, (path, Node { content, meta })) in (1..).zip(self.iter()) {
            let (user, group) = meta.owner;
            let mut header = cpio_header(path)?.uid(user).gid(group).mtime(meta.time);
            header = header.ino(number).nlink(1);
            let mut body: &[u8] = &[];
            match content {
                Content::Folder => header = header.mode(FOLDER | meta.mode),
                Content::Link(target) => {
                    header = header.mode(LINK | meta.mode);
                    body = target.as_os_str().as_bytes();
                }
                Content::File(data) => {
                    let inode = *inodes.entry(Arc::as_ptr(data)).or_insert(number);
                    // The kernel looks for an earlier link only if the count is above one.
                    let links = Arc::strong_count(data).min(2) as u32;
                    header = header.mode(FILE | meta.mode).ino(inode).nlink(links);
                    if inode == number {
                        body = data;
                    }
                }
            }
            let size = u32::try_from(body.len())
                .with_context(|| format!("{} is over 4 GiB", path.display()))?;
            let mut writer = header.write(&mut out, size);
            writer.write_all(body)?;
            writer.finish()?;
        }

        let dev = cpio_header("/dev".as_ref())?.mode(FOLDER | 0o755);
        dev.write(&mut out, 0).finish()?;
        let console = cpio_header("/dev/console".as_ref())?.mode(CONSOLE);
        console.rdev_major(5).rdev_minor(1).write(&mut out, 0).finish()?;
        Ok(cpio::newc::trailer(&mut out)?.flush()?)
    }
}

fn tar_header(kind: EntryType, meta: &Meta, size: usize) -> Header {
    let (user, group) = meta.owner;
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size as u64);
    header.set_mode(meta.mode);
    header.set_uid(user.into());
    header.set_gid(group.into());
    header.set_mtime(meta.time.into());
    header
}

fn cpio_header(path: &Path) -> Result<NewcBuilder> {
    let name =
        path.to_str().with_context(|| format!("the guest path {} is not UTF-8", path.display()))?;
    Ok(NewcBuilder::new(&format!(".{name}")))
}
