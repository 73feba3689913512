//! The guest's processes: starting them, their streams, and how they end.

pub mod application;
pub mod children;
pub mod crash;
pub mod streams;
