//! A tree without its files' contents, as JSON. A folder on the host could not be trusted to keep
//! all this: owners need root, and archivers and artifact stores drop modes and links.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{Content, Data, Meta, Node, Tree};

/// Every node of a tree, each after its folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing(Vec<Entry>);

#[derive(Debug, Serialize, Deserialize)]
struct Entry {
    path: Name,
    kind: Kind,
    meta: Meta,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    Folder,
    File {
        size: u64,
    },
    /// Another name for the earlier file at this path.
    HardLink(Name),
    Link(Name),
    Pipe,
}

/// A path, as text if it is UTF-8.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Bytes(Vec<u8>),
}

impl Listing {
    /// The listing of `tree`.
    pub fn of(tree: &Tree) -> Self {
        let mut first_names = HashMap::new();
        let mut entries = Vec::new();
        for (path, Node { content, meta }) in tree.iter() {
            let kind = match content {
                Content::Folder => Kind::Folder,
                Content::Pipe => Kind::Pipe,
                Content::Link(target) => Kind::Link(Name::of(target)),
                Content::File(data) => match *first_names.entry(data.identity()).or_insert(path) {
                    first if first == path => Kind::File { size: data.size() },
                    first => Kind::HardLink(Name::of(first)),
                },
            };
            entries.push(Entry { path: Name::of(path), kind, meta: meta.clone() });
        }
        Self(entries)
    }

    /// The tree again. `locate` gives the content of each file, by its first path and its size.
    pub fn into_tree(self, locate: impl Fn(&Path, u64) -> Data) -> Result<Tree> {
        let mut tree = Tree::default();
        for Entry { path, kind, meta } in self.0 {
            let path = path.into_path();
            let content = match kind {
                Kind::Folder => Content::Folder,
                Kind::Pipe => Content::Pipe,
                Kind::Link(target) => Content::Link(target.into_path()),
                Kind::File { size } => Content::File(locate(&path, size)),
                Kind::HardLink(first) => {
                    let first = tree.get(&first.into_path());
                    first
                        .with_context(|| format!("{} links to nothing", path.display()))?
                        .content
                        .clone()
                }
            };
            tree.insert(&path, Node { content, meta })?;
        }
        Ok(tree)
    }

    /// The tree of the squashfs `image` that this is the listing of.
    pub fn into_packed_tree(self, image: &Path) -> Result<Tree> {
        self.into_tree(|path, size| Data::packed(image, path, size))
    }
}

impl Name {
    fn of(path: &Path) -> Self {
        match path.to_str() {
            Some(text) => Self::Text(text.to_owned()),
            None => Self::Bytes(path.as_os_str().as_bytes().to_vec()),
        }
    }

    fn into_path(self) -> PathBuf {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}
