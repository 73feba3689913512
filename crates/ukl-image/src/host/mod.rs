//! The one way in which files leave the host for a tree, and come back.
//!
//! A copy keeps what `cp -a` keeps: kinds, modes, times, hard and symbolic links, and extended
//! attributes.

mod read;
mod write;

pub use read::Links;
