//! The formats that users keep: bundles, snapshots, the records of detached guests, and volumes.
//!
//! Every later release must open what an earlier one stored, so a change here needs a default
//! for the new field, or a new version. This crate builds nothing and runs nothing.
//! docs/bundles.md describes the formats.

mod accounts;
mod bundle;
mod defaults;
pub mod file_name;
mod guest_files;
pub mod invocation;
mod kernel_part;
mod learned;
pub mod snapshot;
pub mod state;
mod versioned;
pub mod volume;

pub use accounts::{Accounts, Identity};
pub use bundle::{Bundle, Sites};
pub use defaults::{Defaults, HealthCheck, ImageSettings, Launch};
pub use kernel_part::KernelPart;
pub use learned::Learned;

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");
