use std::fmt;

use libc::{c_ulong, c_void};

use crate::gate::entry;

/// How this program reaches the kernel. Each mode does all that the one before it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It is an ordinary process, or has a seccomp filter that allows only Linux's calls.
    Linux = ukl_sys::UKL_MODE_LINUX as isize,
    /// It is in ring 0, and its calls do all of Linux's entry and exit work.
    Base = ukl_sys::UKL_MODE_BASE as isize,
    /// Its calls skip that work unless some is pending.
    Bypass = ukl_sys::UKL_MODE_BYPASS as isize,
    /// This crate's socket calls go direct.
    Shortcut = ukl_sys::UKL_MODE_SHORTCUT as isize,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Linux => "linux",
            Self::Base => "base",
            Self::Bypass => "bypass",
            Self::Shortcut => "shortcut",
        })
    }
}

/// The mode in force.
///
/// ```
/// if ukl_shortcuts::mode() == ukl_shortcuts::Mode::Linux {
///     println!("every call takes the ordinary path");
/// }
/// ```
#[doc(alias = "ukl_mode")]
pub fn mode() -> Mode {
    // SAFETY: the entry point takes no arguments and changes nothing.
    match unsafe { entry!(__ukl_mode()) }.map(|mode| mode as u32) {
        Ok(ukl_sys::UKL_MODE_BASE) => Mode::Base,
        Ok(ukl_sys::UKL_MODE_BYPASS) => Mode::Bypass,
        Ok(ukl_sys::UKL_MODE_SHORTCUT) => Mode::Shortcut,
        _ => Mode::Linux,
    }
}

/// Declares [`Counters`] with the kernel's fields. Leaving one out does not compile.
macro_rules! counters {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Events since boot, over all ring-0 threads. `/proc/ukl` shows the same.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Counters {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl From<ukl_sys::ukl_counters> for Counters {
            fn from(ukl_sys::ukl_counters { $($name),* }: ukl_sys::ukl_counters) -> Self {
                Self { $($name),* }
            }
        }
    };
}

counters! {
    /// Calls through the gate that did all of Linux's entry work.
    full,
    /// Calls through the gate that skipped it.
    bypass,
    /// Of those, the calls that found work to do on leaving.
    bypass_exit_work,
    /// Sends that went straight to TCP.
    tcp_send,
    /// Receives that went straight to TCP.
    tcp_recv,
    /// Sends that went straight to UDP.
    udp_send,
    /// Receives that went straight to UDP.
    udp_recv,
    /// Shortcut calls whose descriptor needed the ordinary path.
    fallback,
    /// Calls that were answered on the application's own stack, which the `nss` option allows.
    leaf,
    /// Interrupts and faults that returned without IRET.
    ret,
    /// Reschedules that a run-to-completion section put off.
    deferred,
    /// Run-to-completion sections that outlasted their budget.
    overruns,
    /// Packets that were sent as part of a batch.
    batched,
    /// Segments that went from a driver straight to TCP.
    requests,
    /// Segments that went from TCP straight to a driver.
    replies,
    /// Times that the end of a batch notified the device.
    notified,
    /// Requests that TCP took by the short way.
    predicted,
    /// Reads that took a whole request, or found none, by the short way.
    fast_reads,
    /// Sends that TCP took by the short way.
    fast_sends,
    /// Calls of `sendfile` that needed no pipe.
    fast_files,
    /// Frames that a busy thread received itself, with no interrupt.
    polled,
    /// First writes to anonymous pages that took the short way.
    fast_faults,
    /// Replies that went from TCP to virtio-net's ring in one step.
    fast_frames,
}

/// The counters. They are all zero if the [`mode`] is [`Mode::Linux`].
#[doc(alias = "ukl_counters")]
pub fn counters() -> Counters {
    let mut counters = ukl_sys::ukl_counters::default();
    let pointer = (&raw mut counters).cast::<c_void>();
    let size = size_of_val(&counters) as c_ulong;
    // SAFETY: the kernel writes at most `size` bytes of integers. A failure leaves the zeros.
    let _ = unsafe { entry!(__ukl_counters(pointer, size)) };
    counters.into()
}
