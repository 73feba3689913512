//! The tool as users run it. These tests build real kernels and boot real guests.

mod building;
mod errors;
mod guard;
mod images;
mod networks;
mod operating;
mod planning;
mod prebuilt;
mod projects;
mod released;
mod running;
mod servers;
mod snapshots;
mod stats;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod volumes;
mod wire;
