//! What a guest is, and running one.
//!
//! [`resolve`] turns [`Flags`] and an application's own defaults into a [`Plan`], which is plain
//! data. [`Guest`] takes hold of what the plan names on the host, and boots bundles by it. A
//! [`Supervisor`] sees each boot through, and tells its caller in [`Event`]s.
//!
//! This crate builds nothing, parses no command line and prints nothing.

mod agent;
mod boot;
pub mod code;
mod copy;
mod counters;
pub mod debugger;
pub mod detached;
mod event;
pub mod export;
pub mod fast_paths;
mod guest;
mod initramfs;
mod load;
pub mod measure;
mod memory;
mod name;
mod network;
mod outcome;
mod plan;
mod ports;
mod profile;
mod resolve;
mod secrets;
mod sender;
mod session;
mod streams;
mod supervisor;
mod terminal;
mod trace;
mod usage;

pub use agent::Agent;
pub use counters::{Counters, Miss, Share};
pub use event::Event;
pub use guest::Guest;
pub use load::Load;
pub use name::Name;
pub use outcome::{FAILED, Failure, Outcome, exit_status};
pub use plan::{
    Access, Cable, Experiment, Mapping, Membership, OtherKernel, Plan, Plugin, SharedFolder, Text,
};
pub use profile::Profile;
pub use resolve::resumed::resolve_resumed;
pub use resolve::{Flags, resolve};
pub use session::{Handle, is_complaint};
pub use streams::{Capture, Streams};
pub use supervisor::Supervisor;
pub use terminal::RawMode;
pub use trace::Trace;
pub use ukl_protocol::{Addressing, Crash, Exit, Lease};
pub use usage::{Interface, Traffic, Usage};
