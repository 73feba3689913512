//! Guest tests that need more kernels, more packages or more time than CI has.

mod containers;
mod dhcp;
mod durability;
mod exported;
mod firecracker;
mod firmware;
mod headers;
mod installed;
mod libc;
mod machines;
mod programs;
mod queues;
mod released;
mod report;
mod reviewed;
mod runtimes;
#[path = "../support/mod.rs"]
mod support;
mod urunc;
