//! A process's call of reboot(2), which ukl's kernel leaves to init so that the volumes get synced.

use std::sync::atomic::{AtomicI32, Ordering};

use super::children;

const POWER_OFF: i32 = ukl_sys::UKL_SIGNAL_POWER_OFF as i32;
const RESTART: i32 = ukl_sys::UKL_SIGNAL_RESTART as i32;

/// The signal that has come, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// What a process wants of the machine.
#[derive(Clone, Copy, PartialEq)]
pub enum Request {
    PowerOff,
    Restart,
}

/// From now on, such a call kills every process.
pub fn catch() {
    for signal in [POWER_OFF, RESTART] {
        // SAFETY: the handler uses only atomics and kill.
        unsafe { libc::signal(signal, on_request as *const () as libc::sighandler_t) };
    }
}

/// The request that has been made, if any.
pub fn requested() -> Option<Request> {
    match RECEIVED.load(Ordering::SeqCst) {
        POWER_OFF => Some(Request::PowerOff),
        RESTART => Some(Request::Restart),
        _ => None,
    }
}

extern "C" fn on_request(signal: libc::c_int) {
    RECEIVED.store(signal, Ordering::SeqCst);
    children::kill_all();
}
