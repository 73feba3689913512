//! What the host adds to a guest's files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{FileCopy, Links, Node, Tree};

/// A symbolic link in a guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    /// Its path.
    pub path: PathBuf,
    /// What it leads to.
    pub target: PathBuf,
}

/// Files of the host's, for a guest's memory.
#[derive(Clone, Debug, Default)]
pub struct Additions {
    /// Programs, and what they need. Each gives way to a file that the guest has already.
    pub programs: Vec<FileCopy>,
    /// The other names of libraries. They give way too.
    pub aliases: Vec<Alias>,
    /// Files and folders that the user has named. Each goes over all that is before it.
    pub files: Vec<FileCopy>,
}

impl Additions {
    /// The most that a guest's memory can take. A machine loads it all below 4 GiB.
    pub const LIMIT: u64 = 3 << 30;

    /// Adds them to `tree`. More than the limit is refused before any of it is read.
    pub fn add_to(&self, tree: &mut Tree) -> Result<()> {
        let has = |tree: &Tree, path: &Path| tree.find(path).is_some();
        let limit = tree.size() + Self::LIMIT;
        for FileCopy { host, guest } in &self.programs {
            if !has(tree, guest) {
                tree.add(host, guest, Links::Follow)?;
            }
        }
        for Alias { path, target } in &self.aliases {
            if !has(tree, path) {
                tree.insert(path, Node::link(target))?;
            }
        }
        for FileCopy { host, guest } in &self.files {
            tree.add(host, guest, Links::Follow)?;
        }
        ensure!(tree.size() <= limit, self.too_big()?);
        Ok(())
    }

    fn too_big(&self) -> Result<String> {
        let mut sizes = Vec::new();
        for FileCopy { host, guest } in self.files.iter().chain(&self.programs) {
            let mut alone = Tree::default();
            alone.add(host, guest, Links::Follow)?;
            sizes.push((alone.size(), host.display().to_string()));
        }
        let (size, largest) = sizes.into_iter().max().unwrap_or_default();
        Ok(format!(
            "a guest's memory takes at most {} GiB of files, and {largest} has {} MiB; put it on a volume",
            Self::LIMIT >> 30,
            size >> 20
        ))
    }
}
