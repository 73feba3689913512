//! A virtual machine as plain data, and the monitors that run one.
//!
//! A [`Machine`] says what the hardware is. [`start`] runs it behind the [`Monitor`]
//! interface, and [`firecracker::configuration`] describes it to Firecracker. This crate knows
//! nothing of bundles, of manifests, or of what runs in the machine.

mod accel;
mod command_line;
pub mod firecracker;
mod machine;
mod monitor;
mod qemu;
mod tap;

pub use accel::{Accel, kvm_problem};
pub use command_line::{Platform, kernel_command_line};
pub use machine::{Card, Clock, Device, Execution, Machine, Plugin};
pub use monitor::{Exits, Forward, Monitor, Started};
pub use qemu::{FREE_SLOTS, PROGRAM, check_size, runtime_files, start};
pub use tap::Tap;
