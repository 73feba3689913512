use libc::c_long;

use crate::NotSend;
use crate::gate::entry;

const OFF: c_long = ukl_sys::UKL_BYPASS_OFF as c_long;
const ON: c_long = ukl_sys::UKL_BYPASS_ON as c_long;

/// A guard that chooses whether this thread's calls bypass Linux's entry and exit work.
///
/// Bypass starts on in the `bypass` and `shortcut` modes, and nothing turns it on in the others.
/// While it is off, shortcuts take the ordinary path too. A new thread or child inherits the
/// setting.
///
/// Guards nest: each puts back the setting that it found, during a panic too. One that is
/// forgotten leaves its own, which changes speed and never results.
///
/// ```
/// use ukl_shortcuts::Bypass;
///
/// let _careful = Bypass::off();
/// {
///     let _hot = Bypass::for_calls(100);
///     // The next 100 calls bypass.
/// }
/// // Bypass is off again.
/// ```
///
/// The setting belongs to a thread, so a guard cannot move to another:
///
/// ```compile_fail,E0277
/// let guard = ukl_shortcuts::Bypass::off();
/// std::thread::spawn(move || drop(guard));
/// ```
///
/// # Invariants
///
/// - The guard stays on the thread that made it.
/// - It holds the setting that the thread had just before.
///
/// Only speed depends on them, so forgetting a guard is safe.
#[derive(Debug)]
#[must_use = "dropping the guard puts the old setting back"]
#[doc(alias = "ukl_set_bypass")]
pub struct Bypass {
    /// The setting to put back: `OFF`, `ON`, or a number of calls between the two.
    previous: c_long,
    _thread: NotSend,
}

impl Bypass {
    /// Turns bypass on.
    pub fn on() -> Self {
        Self::with_setting(ON)
    }

    /// Turns bypass off.
    pub fn off() -> Self {
        Self::with_setting(OFF)
    }

    /// Turns bypass on for the next `count` system calls, and then off.
    pub fn for_calls(count: u32) -> Self {
        // `ON` itself would never count down.
        Self::with_setting(c_long::from(count).min(ON - 1))
    }

    fn with_setting(setting: c_long) -> Self {
        Self { previous: set(setting), _thread: NotSend::default() }
    }
}

impl Drop for Bypass {
    fn drop(&mut self) {
        set(self.previous);
    }
}

/// Changes this thread's setting. Returns the old one, which outside ring 0 is always off.
pub(crate) fn set(setting: c_long) -> c_long {
    // SAFETY: the entry point takes any integer, and changes only which path this thread's calls
    // take. That holds even if the invariants of `Bypass` do not.
    match unsafe { entry!(__ukl_set_bypass(setting)) } {
        Ok(old) => old as c_long,
        Err(_) => OFF,
    }
}
