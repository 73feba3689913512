//! Detached guests. Each has a folder, and is running for as long as that is locked.
//!
//! No process id is ever trusted, so none can go stale.

mod operate;
mod record;
mod snapshot;
mod supervise;

pub use operate::{Log, Statistics, exec, logs, remove, stats, stop, wait};
pub use record::Claim;
pub use snapshot::snapshot;
pub use supervise::{is_supervisor, start_supervisor, supervise};
