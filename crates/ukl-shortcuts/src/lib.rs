//! Safe, direct calls into the kernel, for an application that ukl runs in ring 0.
//!
//! The same program builds and runs on ordinary Linux, where each call takes the ordinary
//! path and gives the same result. [`mode`] says which is happening. It also acts as on Linux
//! under a seccomp filter that allows only Linux's system calls.
//!
//! ```
//! use std::net::{TcpListener, TcpStream};
//! use ukl_shortcuts::{RecvFlags, SendFlags, tcp};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let client = TcpStream::connect(listener.local_addr()?)?;
//! let (server, _) = listener.accept()?;
//!
//! tcp::send(&client, b"ping", SendFlags::empty())?;
//! let mut buffer = [0; 4];
//! tcp::recv(&server, &mut buffer, RecvFlags::WAITALL)?;
//! assert_eq!(&buffer, b"ping");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | For | Use |
//! |---|---|
//! | Sockets | [`tcp`], [`udp`], and with the `tokio` feature, `tokio` |
//! | Replying to many sockets with one notification of the device | [`SendBatch`] |
//! | Choosing which calls skip Linux's entry work | [`Bypass`] |
//! | Keeping the CPU for a while | [`RunToCompletion`] |
//! | Memory that never faults | [`PinnedBuffer`] |
//! | Any other kernel function | [`kernel_function!`] |
//! | Seeing what ran | [`mode`], [`counters`] |

mod batch;
mod buffer;
mod bypass;
mod errno;
#[cfg(feature = "ffi")]
mod ffi;
mod flags;
mod function;
mod gate;
mod pinned;
mod raw;
mod section;
mod status;
pub mod tcp;
#[cfg(feature = "tokio")]
pub mod tokio;
pub mod udp;

pub use batch::SendBatch;
pub use buffer::{SpareCapacity, UninitBuffer, spare_capacity};
pub use bypass::Bypass;
pub use errno::{Errno, Result};
pub use flags::{RecvFlags, SendFlags};
pub use function::KernelFunction;
pub use pinned::PinnedBuffer;
pub use section::RunToCompletion;
pub use status::{Counters, Mode, counters, mode};

/// A field that makes a guard neither `Send` nor `Sync`, so that it is dropped on the thread whose
/// state it restores.
type NotSend = std::marker::PhantomData<*const ()>;
