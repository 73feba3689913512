//! A guest's files, as a [`Tree`]. Every copy of files goes through one.
//!
//! A container image is never unpacked on the host, so no name or link in it can lead to a file
//! of the host's.

mod additions;
mod archive;
pub mod companions;
mod config;
mod cpio;
mod data;
mod host;
mod layer;
pub mod libraries;
mod listing;
mod node;
mod programs;
mod read;
mod spool;
pub mod squashfs;
mod tree;
mod write;

pub use additions::{Additions, Alias};
pub use config::{Config, DockerHealth};
pub use data::{Data, Identity};
pub use host::Links;
pub use libraries::FileCopy;
pub use listing::Listing;
pub use node::{Content, Meta, Node, Time};
pub use programs::{interpreter_words, program_files};
pub use read::{Corrupt, Image, is_image};
pub use spool::Spool;
pub use tree::Tree;
pub use write::{Process, write_layout};

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");

const BUFFER_SIZE: usize = 1 << 20;

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}
