//! Writing a tree out on the host.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, mkfifoat, utimensat};
use ukl_host::{files, interrupt};

use crate::{Content, Meta, Node, Tree};

impl Tree {
    /// Makes what is at `top`, with all that it holds, at the absolute path `host`. It appears whole
    /// or not at all, in place of any file there.
    pub fn save(&self, top: &Path, host: &Path) -> Result<()> {
        let node = self.get(top).context("a device or a socket cannot be copied")?;
        // It is made in the folder that it stays in: moving it to another would need the right to write it.
        let folder = host.parent().unwrap_or(host);
        let draft = tempfile::Builder::new().prefix(".ukl-").make_in(folder, |_| Ok(()))?;
        let draft = draft.path();
        let name = Path::new("/").join(draft.file_name().unwrap_or_default());

        let mut renamed = Self::default();
        renamed.insert(&name, node.clone())?;
        for (path, node) in self.below(top) {
            renamed.insert(&name.join(path.strip_prefix(top)?), node.clone())?;
        }
        if !rustix::process::geteuid().is_root() {
            // Root's program must not come to run as whoever copies it.
            let is_roots = |node: &&mut Node| node.meta.owner.0 == 0 && node.data().is_some();
            renamed.nodes_mut().filter(is_roots).for_each(|node| node.meta.mode &= !Meta::SET_ID);
        }
        let result = renamed.write_to(folder).and_then(|()| files::rename(draft, host));
        if result.is_err() {
            let _ = files::remove(draft);
        }
        result
    }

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
