//! The flags that several commands share, and what each becomes.

mod app;
mod global;
mod guest;
mod process;
pub mod values;

pub use app::AppArgs;
pub use global::Global;
pub use guest::{AccelChoice, GuestArgs};
pub use process::ProcessArgs;
