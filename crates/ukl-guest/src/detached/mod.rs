//! Detached guests. Each has a folder, and is running for as long as that is locked.
//!
//! No process id is ever trusted, so none can go stale.

mod logs;
mod operate;
mod record;
mod snapshot;
mod supervise;

pub use logs::{Log, logs};
pub use operate::{Statistics, copy_in, copy_out, exec, kill, remove, stats, stop, wait};
pub use record::Claim;
pub use snapshot::snapshot;
pub use supervise::{
    is_starting_again, is_supervisor, restart, start, start_supervisor, supervise,
};
