//! Files, folders and links under one root, which no path can leave.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{Content, Node};

/// Linux's own limits.
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4095;

/// A tree of files. Each path in it is absolute, and leads through folders only.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, Node>);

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
    pub fn place(&self, path: &Path) -> Result<PathBuf> {
        match path.parent().zip(path.file_name()) {
            Some((folder, name)) => Ok(self.resolve(folder)?.join(name)),
            None => self.resolve(path),
        }
    }

    /// The node at `place`, which leads through no link.
    pub fn get(&self, place: &Path) -> Option<&Node> {
        self.0.get(place)
    }

    /// The node that `path` leads to.
    pub fn find(&self, path: &Path) -> Option<&Node> {
        self.0.get(&self.resolve(path).ok()?)
    }

    /// The content of the file that `path` leads to.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let data = self.find(path).and_then(Node::data);
        data.with_context(|| format!("there is no file {}", path.display()))?.read()
    }

    /// All that is below the folder `place`, in order.
    pub fn below<'t>(&'t self, place: &'t Path) -> impl Iterator<Item = (&'t Path, &'t Node)> {
        // Paths sort part by part, so all that is below a folder comes straight after it.
        let later = self.0.range(place.to_owned()..).map(|(path, node)| (path.as_path(), node));
        later
            .take_while(move |(path, _)| path.starts_with(place))
            .filter(move |(path, _)| *path != place)
    }

    /// What is in the folder that `path` leads to, by paths that begin with `path`.
    pub fn list(&self, path: &Path) -> Vec<PathBuf> {
        let Ok(folder) = self.resolve(path) else { return Vec::new() };
        let children = self.below(&folder).filter(|(child, _)| child.parent() == Some(&folder));
        children.filter_map(|(child, _)| Some(path.join(child.file_name()?))).collect()
    }

    /// The bytes in its files.
    pub fn size(&self) -> u64 {
        let files = self.0.values().filter_map(Node::data);
        let sizes: HashMap<_, _> = files.map(|data| (data.identity(), data.size())).collect();
        sizes.values().sum()
    }

    /// Every node, for a change to its [`Meta`](crate::Meta).
    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        self.0.values_mut()
    }

    /// What differs from `base`, with the folders that lead to it.
    pub fn changes_from(&self, base: &Self) -> Self {
        let mut changes = BTreeMap::new();
        for (path, _) in self.iter().filter(|(path, node)| base.get(path) != Some(node)) {
            for (place, node) in path.ancestors().filter_map(|place| self.0.get_key_value(place)) {
                changes.entry(place.clone()).or_insert_with(|| node.clone());
            }
        }
        Self(changes)
    }

    /// Puts each node of `other` below the folder `top`.
    pub fn graft(&mut self, top: &Path, other: &Self) -> Result<()> {
        for (path, node) in other.iter() {
            self.insert(&top.join(path.strip_prefix("/")?), node.clone())?;
        }
        Ok(())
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
        let below: Vec<_> = self.below(place).map(|(path, _)| path.to_owned()).collect();
        for path in below {
            self.0.remove(&path);
        }
    }
}

pub(crate) fn clash(path: &Path) -> String {
    format!("{} would be both a file and a folder in the guest", path.display())
}
