//! The files that a bundle puts in its guest's memory.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::Key;
use ukl_image::{Additions, Data, Listing, Node, Tree};

use crate::Contents;

/// Those files, over the guest's root on disk.
pub struct Memory {
    /// That root's files, or none. Its links decide where the others go.
    root: Tree,
    /// The root's, and those that the guest cannot do without.
    needed: Tree,
    /// Those, and the application's companions.
    all: Tree,
}

impl Memory {
    /// This reads no file's content, so what is missing or too large is refused quickly.
    pub fn of(contents: &Contents) -> Result<Self> {
        let has_files = !contents.files.files.is_empty() || !contents.files.programs.is_empty();
        let root = match &contents.root {
            // The listing of a large root takes a while to read.
            Some(root) if has_files => root.tree()?,
            _ => Tree::default(),
        };
        let mut needed = root.clone();
        contents.files.add_to(&mut needed)?;

        let mut companions = Tree::default();
        Additions { programs: contents.companions.clone(), ..Additions::default() }
            .add_to(&mut companions)?;
        let mut all = needed.clone();
        for (path, node) in companions.iter() {
            // It gives way to the user's files, even to one that is in the place of its folder.
            if all.find(path).is_none() {
                let _ = all.insert(path, node.clone());
            }
        }
        Ok(Self { root, needed, all })
    }

    /// Adds the host's `file` as a program or a library, in place of whatever is at `path`.
    pub fn add_executable(&mut self, file: &Path, path: &Path) -> Result<()> {
        let node = Node::file(Data::on_host(file.to_owned(), file.metadata()?.len()), 0o755);
        self.needed.insert(path, node.clone())?;
        self.all.insert(path, node)
    }

    /// The topmost of the paths that only the companions have.
    pub fn companions(&self) -> Vec<PathBuf> {
        let is_needed = |path: &Path| path.parent().is_none() || self.needed.get(path).is_some();
        let is_topmost = |path: &&Path| !is_needed(path) && path.parent().is_some_and(is_needed);
        let paths = self.all.iter().map(|(path, _)| path).filter(is_topmost);
        paths.filter(|path| path.to_str().is_some()).map(Path::to_owned).collect()
    }

    /// Adds all that is known of the files, and their contents, to a bundle's `key`.
    pub fn add_to(&self, key: Key) -> Result<Key> {
        let tree = self.tree();
        let mut key = key.with(serde_json::to_vec(&Listing::of(&tree))?);
        for data in tree.iter().filter_map(|(_, node)| node.data()) {
            key = key.with(data.sha256()?);
        }
        Ok(key)
    }

    /// The files, less those of the root.
    pub fn tree(&self) -> Tree {
        self.all.changes_from(&self.root)
    }
}
