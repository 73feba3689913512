//! A guest's files, as a [`Tree`] in memory.
//!
//! A container image is never unpacked on the host, so no name or link in it can lead to a file
//! of the host's.

mod archive;
mod layer;
pub mod libraries;
mod programs;
mod read;
mod tree;
mod write;

pub use layer::Budget;
pub use libraries::FileCopy;
pub use programs::program_files;
pub use read::{Image, is_image};
pub use tree::{Content, Meta, Node, Tree};
pub use write::{Process, write_layout};

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");

/// What a container runs, and how.
pub type Config = oci_spec::image::Config;

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", <sha2::Sha256 as sha2::Digest>::digest(bytes))
}
