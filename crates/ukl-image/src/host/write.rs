//! Writing a tree out on the host.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, mkfifoat, utimensat};
use ukl_host::interrupt;

use crate::{Content, Meta, Node, Tree};

impl Tree {
    /// Makes each node in `folder`, which has none of them yet. No link is followed, since a path
    /// in a tree leads through folders only.
    pub fn write_to(&self, folder: &Path) -> Result<()> {
        let mut first_names: HashMap<_, PathBuf> = HashMap::new();
        let mut made = Vec::new();
        for (path, node) in self.iter() {
            interrupt::check()?;
            let path = folder.join(path.strip_prefix("/")?);
            let first_name = node.data().and_then(|data| first_names.get(&data.identity()));
            match first_name {
                Some(first_name) => fs::hard_link(first_name, &path).map_err(Into::into),
                None => create(&path, &node.content),
            }
            .with_context(|| unwritable(&path))?;

            if let Some(data) = node.data() {
                first_names.entry(data.identity()).or_insert(path.clone());
            }
            made.push((path, node));
        }

        // A folder comes last, since its mode may shut us out, and its time changes as it fills.
        for (path, node) in made.iter().rev() {
            describe(path, node).with_context(|| unwritable(path))?;
        }
        Ok(())
    }
}

fn create(path: &Path, content: &Content) -> Result<()> {
    match content {
        Content::Folder => fs::create_dir(path)?,
        Content::File(data) => data.copy_to(&mut File::create_new(path)?)?,
        Content::Link(target) => symlink(target, path)?,
        Content::Pipe => mkfifoat(CWD, path, Mode::empty())?,
    }
    Ok(())
}

/// As `cp -a` does, this goes without an owner or an attribute that it may not set.
fn describe(path: &Path, Node { content, meta }: &Node) -> Result<()> {
    let (user, group) = meta.owner;
    let keeps_owner = lchown(path, Some(user), Some(group)).is_ok();
    for (name, value) in &meta.attributes {
        let _ = xattr::set(path, name, value);
    }
    if !matches!(content, Content::Link(_)) {
        let is_ours = keeps_owner || user == 0 || *content == Content::Folder;
        let mode = if is_ours { meta.mode } else { meta.mode & !Meta::SET_ID };
        fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    }

    let time = Timespec { tv_sec: meta.time.seconds, tv_nsec: meta.time.nanos.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

fn unwritable(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
