//! A tree of files, as it travels to or from a running guest.

use serde::{Deserialize, Serialize};

use crate::{Bytes, TouchUp};

/// One node of a tree. Each comes after its folder, and the top comes first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// What it is.
    pub kind: Kind,
    /// Its permission bits.
    pub mode: u32,
    /// Its user and its group.
    pub owner: (u32, u32),
    /// Its time and attributes, and its path below the top, which is empty for the top itself.
    pub details: TouchUp,
}

/// The kinds of [`Entry`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// A folder.
    Folder,
    /// A file. Data frames follow with its content, and an empty one ends it.
    File,
    /// Another name for the earlier file at this path.
    HardLink(Bytes),
    /// A symbolic link.
    Link(Bytes),
    /// A named pipe.
    Pipe,
}
