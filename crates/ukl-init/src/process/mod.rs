//! The guest's processes: starting them, their streams, and how they end.

pub mod application;
pub mod children;
pub mod command;
pub mod crash;
mod daemon;
pub mod health;
mod lineage;
pub mod main_process;
pub mod maps;
pub mod reboot;
mod scripts;
pub mod streams;
