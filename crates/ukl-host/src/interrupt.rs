//! Ctrl-C and SIGTERM as an error, so that guards run and nothing is left half made.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::{fmt, ptr};

use anyhow::Result;
use signal_hook::consts::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

/// The signals that ask the tool to stop.
pub const SIGNALS: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];

/// The other signals that people and programs send, and that would kill the tool.
pub fn others() -> impl Iterator<Item = i32> {
    [SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, libc::SIGPWR]
        .into_iter()
        .chain(libc::SIGRTMIN()..=libc::SIGRTMAX())
}

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// The error that [`check`] gives, with the signal's number.
#[derive(Debug)]
pub struct Interrupted(pub u8);

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "interrupted by signal {}", self.0)
    }
}

impl std::error::Error for Interrupted {}

/// From now on, [`SIGNALS`] do not kill the process but make [`check`] fail.
pub fn catch() -> Result<()> {
    for signal in SIGNALS {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
    }
    Ok(())
}

/// Keeps all those signals from the process that `command` starts. A service manager sends one to
/// each of our processes at once, and the tool alone must act on it.
pub fn shield(command: &mut Command) {
    let mut set = MaybeUninit::uninit();
    // SAFETY: sigemptyset initialises the set, and sigaddset only changes it.
    let set = unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in SIGNALS.into_iter().chain(others()) {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    };
    let block = move || {
        // SAFETY: the call only reads the set. It cannot fail with these arguments.
        unsafe { libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut()) };
        Ok(())
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(block) };
}

/// Fails if one of [`SIGNALS`] has arrived.
pub fn check() -> Result<(), Interrupted> {
    match RECEIVED.load(Ordering::Relaxed) {
        0 => Ok(()),
        signal => Err(Interrupted(signal as u8)),
    }
}
