//! What the host side and the guest's init say to each other.
//!
//! - Before the boot, the host side puts a [`Boot`] in the initramfs.
//! - While the guest runs, the two exchange [`Frame`]s over a virtio port. These carry the
//!   application's streams, and the control messages [`ToGuest`] and [`ToHost`].
//! - Init is also the guest agent. Each agent connection is one of the [`Tunnels`] through that
//!   port, and carries frames of its own, with [`Request`] and [`Reply`] as their messages.
//!
//! A bundle carries the init that it was built with, so every later `run` must still speak
//! to it: add fields with defaults, and never change what an existing one means. A new message
//! goes only to an init of a [`REVISION`] that knows it.

mod agent;
mod boot;
mod control;
mod copy;
mod encoding;
mod frame;
mod tunnel;

pub use agent::{Reply, Request, SAMPLE_STACK};
pub use boot::{
    Addressing, BOOT_PATH, Boot, HealthCheck, Interface, Lease, Names, OVERLAY_FILES, Peers,
    RootImage, Share, TouchUp, Transport, Window,
};
pub use control::{Crash, Exit, ToGuest, ToHost};
pub use copy::{Entry, Kind};
pub use encoding::user_network;
pub use frame::{Frame, Stream};
pub use tunnel::Tunnels;

/// The revision of the protocol that init speaks. A bundle records it, and those of the first
/// release have 0.
pub const REVISION: u32 = 2;

/// `TERM` for a process on a terminal, unless the user has set it. It is Docker's too.
pub const TERMINAL_TYPE: &str = "xterm";

/// Text that need not be UTF-8.
pub type Bytes = Vec<u8>;
