//! Writing a tree as an initramfs. The `cpio` crate cannot, since it takes only UTF-8 names.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::{Content, Node, Tree};

const MAGIC: &str = "070701";
const HEADER_SIZE: usize = 110;
const LAST_NAME: &[u8] = b"TRAILER!!!";

/// The fields of a header, less the length of the name.
#[derive(Default)]
struct Header {
    inode: u32,
    mode: u32,
    owner: (u32, u32),
    links: u32,
    time: u32,
    size: u32,
    /// The major and the minor number of a device.
    device: (u32, u32),
}

impl Tree {
    /// Writes the tree as an initramfs, with the console that init needs.
    pub fn write_cpio(&self, mut out: impl Write) -> Result<()> {
        let mut names = HashMap::new();
        for data in self.iter().filter_map(|(_, node)| node.data()) {
            *names.entry(data.identity()).or_insert(0) += 1;
        }

        // A file's other names share the inode of its first, and have no body.
        let mut inodes = HashMap::new();
        for (number, (path, node)) in (1..).zip(self.iter()) {
            let mut header = Header::of(node, number);
            match &node.content {
                Content::Folder | Content::Pipe => header.write(path, &mut out)?,
                Content::Link(target) => {
                    let target = target.as_os_str().as_bytes();
                    header.size = target.len() as u32;
                    header.write(path, &mut out)?;
                    out.write_all(target)?;
                }
                Content::File(data) => {
                    header.inode = *inodes.entry(data.identity()).or_insert(number);
                    header.links = names[&data.identity()];
                    if header.inode == number {
                        let too_big = || format!("{} is over 4 GiB", path.display());
                        header.size = data.size().try_into().with_context(too_big)?;
                    }
                    header.write(path, &mut out)?;
                    if header.inode == number {
                        data.copy_to(&mut out)?;
                    }
                }
            }
            pad(header.size as usize, &mut out)?;
        }

        Header { mode: 0o040_755, ..Header::default() }.write("/dev".as_ref(), &mut out)?;
        let console = Header { mode: 0o020_600, device: (5, 1), ..Header::default() };
        console.write("/dev/console".as_ref(), &mut out)?;
        Header::default().write_with_name(LAST_NAME, &mut out)?;
        Ok(out.flush()?)
    }
}

impl Header {
    fn of(node: &Node, inode: u32) -> Self {
        let time = node.meta.time.seconds.try_into().unwrap_or(0);
        let (mode, owner) = (node.full_mode(), node.meta.owner);
        Self { inode, mode, owner, links: 1, time, ..Self::default() }
    }

    fn write(&self, path: &Path, out: &mut impl Write) -> Result<()> {
        self.write_with_name(&[b".", path.as_os_str().as_bytes()].concat(), out)
    }

    fn write_with_name(&self, name: &[u8], out: &mut impl Write) -> Result<()> {
        let Self { inode, mode, owner: (user, group), links, time, size, device: (major, minor) } =
            *self;
        let name_size = name.len() + 1;
        out.write_all(MAGIC.as_bytes())?;
        // The zeros are the device that the file is on, and a checksum.
        for field in [inode, mode, user, group, links, time, size, 0, 0, major, minor] {
            write!(out, "{field:08x}")?;
        }
        write!(out, "{name_size:08x}{:08x}", 0)?;
        out.write_all(name)?;
        out.write_all(&[0])?;
        pad(HEADER_SIZE + name_size, out)
    }
}

/// Rounds `written` bytes up to a multiple of four.
fn pad(written: usize, out: &mut impl Write) -> Result<()> {
    Ok(out.write_all(&[0; 3][..written.next_multiple_of(4) - written])?)
}
