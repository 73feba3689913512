//! Writing a tree as tar, for a layer or a squashfs image.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use tar::{EntryType, Header};

use crate::{Content, Meta, Node, Tree};

/// How the key of an extended attribute begins in a pax header.
pub const ATTRIBUTE_KEY: &str = "SCHILY.xattr.";

impl Tree {
    /// Writes the tree as an uncompressed layer.
    pub fn write_tar(&self, out: impl Write) -> Result<()> {
        let mut archive = tar::Builder::new(out);
        // A file's other names become hard links to its first.
        let mut first_names = HashMap::new();
        for (path, Node { content, meta }) in self.iter() {
            let path = path.strip_prefix("/")?;
            let keys: Vec<_> =
                meta.attributes.keys().map(|name| [ATTRIBUTE_KEY, name].concat()).collect();
            let values = meta.attributes.values().map(Vec::as_slice);
            archive.append_pax_extensions(keys.iter().map(String::as_str).zip(values))?;

            match content {
                Content::Folder => archive.append_data(
                    &mut header(EntryType::Directory, meta),
                    path,
                    io::empty(),
                )?,
                Content::Pipe => {
                    archive.append_data(&mut header(EntryType::Fifo, meta), path, io::empty())?
                }
                Content::Link(target) => {
                    archive.append_link(&mut header(EntryType::Symlink, meta), path, target)?
                }
                Content::File(data) => {
                    let first_name = *first_names.entry(data.identity()).or_insert(path);
                    if first_name == path {
                        let mut header = header(EntryType::Regular, meta);
                        header.set_size(data.size());
                        archive.append_data(&mut header, path, data.open()?)?;
                    } else {
                        archive.append_link(
                            &mut header(EntryType::Link, meta),
                            path,
                            first_name,
                        )?;
                    }
                }
            }
        }
        Ok(archive.into_inner()?.flush()?)
    }
}

fn header(kind: EntryType, meta: &Meta) -> Header {
    let (user, group) = meta.owner;
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mode(meta.mode);
    header.set_uid(user.into());
    header.set_gid(group.into());
    header.set_mtime(meta.time.seconds.try_into().unwrap_or(0));
    header
}
