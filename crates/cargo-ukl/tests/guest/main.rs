//! The tool as users run it. These tests build real kernels and boot real guests.

mod building;
mod copies;
mod endings;
mod entrypoints;
mod errors;
mod guard;
mod hosts;
mod images;
mod networks;
mod operating;
mod packages;
mod planning;
mod prebuilt;
mod projects;
mod registry;
mod released;
mod running;
mod second_day;
mod servers;
mod snapshots;
mod stats;
#[path = "../support/mod.rs"]
mod support;
mod surroundings;
mod tools;
mod volumes;
mod wire;
