//! The host machine: processes, tools, files, and the cache.

pub mod cache;
pub mod files;
pub mod interrupt;
mod key;
pub mod log;
pub mod process;
mod progress;
pub mod system;
pub mod this_program;
pub mod tools;

pub use cache::Cache;
pub use key::{Key, sha256_of_file};
pub use process::Job;
pub use progress::{Event, Progress, Silent};

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
