//! Files, folders and links under one root, which no path can leave.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use ukl_host::files;

/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4095;

/// How deep a copy of a folder of the host's may go.
const MAX_DEPTH: usize = 64;

/// A tree of files. Each path in it is absolute, and leads through folders only.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, Node>);

/// One entry of a [`Tree`].
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it is.
    pub content: Content,
    /// Its owner, permissions and time.
    pub meta: Meta,
}

/// The kinds of [`Node`].
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// A folder.
    Folder,
    /// A file. Hard links share the allocation.
    File(Arc<Vec<u8>>),
    /// A symbolic link.
    Link(PathBuf),
}

/// What `stat` says of a [`Node`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Meta {
    /// The permission bits.
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    /// When it last changed, in seconds since 1970.
    pub time: u32,
}

impl Node {
    /// Root's, with `mode`.
    pub fn new(content: Content, mode: u32) -> Self {
        Self { content, meta: Meta { mode, ..Meta::default() } }
    }

    /// A file of root's.
    pub fn file(data: Vec<u8>, mode: u32) -> Self {
        Self::new(Content::File(data.into()), mode)
    }
}

impl Tree {
    /// Every node but the root, each after its folder.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_path(), node))
    }

    /// Where `path` leads once every link is followed. It need not exist.
    pub fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let parts_last_first =
            |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut real = PathBuf::from("/");
        let mut remaining = parts_last_first(path);
        let mut links = 0;
        while let Some(part) = remaining.pop() {
            if part == ".." {
                real.pop();
            } else if part != "." {
                real.push(part);
            }
            ensure!(real.as_os_str().len() <= MAX_PATH, "a path is over {MAX_PATH} bytes long");
            if let Some(Content::Link(target)) = self.0.get(&real).map(|node| &node.content) {
                links += 1;
                ensure!(links <= MAX_LINKS, "the links in {} form a loop", path.display());
                real.pop();
                remaining.extend(parts_last_first(target));
            }
        }
        Ok(real)
    }

    /// Like [`Tree::resolve`], but a link in the last part is not followed.
    pub(crate) fn place(&self, path: &Path) -> Result<PathBuf> {
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) => Ok(self.resolve(folder)?.join(name)),
            None => self.resolve(path),
        }
    }

    pub(crate) fn get(&self, place: &Path) -> Option<&Node> {
        self.0.get(place)
    }

    /// The file that `path` leads to.
    pub fn read(&self, path: &Path) -> Option<&Arc<Vec<u8>>> {
        match &self.0.get(&self.resolve(path).ok()?)?.content {
            Content::File(data) => Some(data),
            _ => None,
        }
    }

    /// Puts `node` at `path`, making folders as needed. It replaces what is there, but a folder
    /// that replaces a folder keeps what that holds.
    pub fn insert(&mut self, path: &Path, node: Node) -> Result<()> {
        let place = self.place(path)?;
        if place.parent().is_none() {
            ensure!(node.content == Content::Folder, "the root must be a folder");
            return Ok(());
        }
        self.make_folders_above(&place)?;
        if node.content != Content::Folder {
            self.empty(&place);
        }
        self.0.insert(place, node);
        Ok(())
    }

    /// Makes the missing folders that lead to `place`, or none if a file is in their way.
    fn make_folders_above(&mut self, place: &Path) -> Result<()> {
        let mut missing = Vec::new();
        // The root has no node.
        for folder in place.ancestors().skip(1).filter(|folder| folder.parent().is_some()) {
            if let Some(nearest) = self.0.get(folder) {
                ensure!(nearest.content == Content::Folder, clash(folder));
                break;
            }
            missing.push(folder);
        }
        for folder in missing {
            self.0.insert(folder.to_owned(), Node::new(Content::Folder, 0o755));
        }
        Ok(())
    }

    /// Removes what is at `path`, with all that it holds.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        let place = self.place(path)?;
        self.empty(&place);
        self.0.remove(&place);
        Ok(())
    }

    /// Removes all that is below `place`.
    pub(crate) fn empty(&mut self, place: &Path) {
        // Paths sort part by part, so all that is below a folder comes straight after it.
        let later = self.0.range(place.to_owned()..).map(|(path, _)| path);
        let below = later.take_while(|path| path.starts_with(place)).filter(|path| *path != place);
        for path in below.cloned().collect::<Vec<_>>() {
            self.0.remove(&path);
        }
    }

    /// Copies in a file or folder of the host's. Its links are followed, and root owns it.
    pub fn add(&mut self, host: &Path, guest: &Path) -> Result<()> {
        let shown = host.display();
        ensure!(
            guest.iter().count() < MAX_DEPTH,
            "{shown} is nested too deeply; does a link form a loop?"
        );
        let stat = fs::metadata(host).with_context(|| format!("cannot read {shown}"))?;
        ensure!(stat.is_file() || stat.is_dir(), "{shown} is not a file or a folder");
        let real = self.resolve(guest)?;
        if let Some(old) = self.0.get(&real) {
            let was_folder = old.content == Content::Folder;
            ensure!(was_folder == stat.is_dir(), clash(guest));
        }

        let time = stat.mtime().try_into().unwrap_or(0);
        let meta = Meta { mode: stat.mode() & 0o777, owner: (0, 0), time };
        if stat.is_file() {
            let content = Content::File(files::read(host)?.into());
            return self.insert(guest, Node { content, meta });
        }
        if !self.0.contains_key(&real) {
            self.insert(&real, Node { content: Content::Folder, meta })?;
        }
        for entry in fs::read_dir(host).with_context(|| format!("cannot read {shown}"))? {
            let name = entry?.file_name();
            self.add(&host.join(&name), &guest.join(&name))?;
        }
        Ok(())
    }
}

fn clash(path: &Path) -> String {
    format!("{} would be both a file and a folder in the guest", path.display())
}
