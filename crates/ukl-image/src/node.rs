//! One entry of a tree.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Data;

/// One entry of a [`Tree`](crate::Tree).
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// What it is.
    pub content: Content,
    /// Its owner, permissions, time and attributes.
    pub meta: Meta,
}

/// The kinds of [`Node`].
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// A folder.
    Folder,
    /// A file.
    File(Data),
    /// A symbolic link.
    Link(PathBuf),
    /// A named pipe.
    Pipe,
}

/// What a file system keeps of a [`Node`] besides its content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    /// The permission bits.
    pub mode: u32,
    /// The user and the group.
    pub owner: (u32, u32),
    /// When it last changed.
    pub time: Time,
    /// Its extended attributes, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, Vec<u8>>,
}

/// A moment, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Time {
    /// The whole seconds.
    pub seconds: i64,
    /// The fraction of the next.
    pub nanos: u32,
}

impl Node {
    /// Root's, with `mode`.
    pub fn new(content: Content, mode: u32) -> Self {
        Self { content, meta: Meta { mode, ..Meta::default() } }
    }

    /// A file of root's.
    pub fn file(data: impl Into<Data>, mode: u32) -> Self {
        Self::new(Content::File(data.into()), mode)
    }

    /// A symbolic link of root's.
    pub fn link(target: impl Into<PathBuf>) -> Self {
        Self::new(Content::Link(target.into()), 0o777)
    }

    /// Its content, if it is a file.
    pub fn data(&self) -> Option<&Data> {
        if let Content::File(data) = &self.content { Some(data) } else { None }
    }

    /// Its kind and its permissions, as `stat` gives them together.
    pub fn full_mode(&self) -> u32 {
        let kind = match self.content {
            Content::Folder => 0o040_000,
            Content::File(_) => 0o100_000,
            Content::Link(_) => 0o120_000,
            Content::Pipe => 0o010_000,
        };
        kind | self.meta.mode
    }
}

impl Meta {
    /// The bits with which a program runs as its owner, or its group.
    pub const SET_ID: u32 = 0o6000;

    /// Whether a copy keeps this extended attribute. The others belong to one system: its security
    /// labels, its ACLs, and the records of its file systems.
    pub fn is_portable(attribute: &str) -> bool {
        attribute.starts_with("user.") || attribute == "security.capability"
    }
}
