//! The words that scripts are written in. Most apply to the scene's current connection.

mod application;
mod event_loop;
mod output;
mod peer;
mod surroundings;
mod vectors;

pub use self::event_loop::Order;
pub use self::output::{FilePart, Output};
pub use self::vectors::{Buffer, buffers};

/// Where the application listens.
pub const GUEST_PORT: u16 = 7000;

/// The time that the peer takes to answer, where a script has no reason to choose.
pub const ROUND_TRIP: u32 = 8;

/// virtio-net leaves the headers of a much larger request in a page, so it takes Linux's way.
pub const LARGE_REQUEST: u32 = 1000;

/// The most that the application reads at once.
pub const ALL: u32 = 1 << 15;
