use std::time::Duration;

use libc::c_ulong;

use crate::gate::entry;
use crate::{Errno, NotSend, Result};

/// The token of a caller that has no section of its own to end.
const NO_TOKEN: c_ulong = 0;

/// A guard for a run-to-completion section: a stretch of code in which this thread keeps its CPU
/// and takes no signals. The section ends when the guard is dropped, or its time budget runs out.
///
/// It is not mutual exclusion. Interrupts and other CPUs go on, and other threads run whenever
/// this one sleeps. Outside ring 0 it does nothing.
///
/// Signals wait without any change to the thread's signal mask. Faults, `SIGABRT`, `SIGKILL`,
/// `SIGSTOP`, `SIGTTIN` and `SIGTTOU` are never held, and a call that asks for signals, such as
/// `sigsuspend`, gets them.
///
/// Sections nest: one that begins inside another shares its budget, and only the outer guard
/// ends it. A forgotten guard's section ends with its budget. A new thread, a child and a new
/// program all start outside it. The end of the budget interrupts a call only if a signal was
/// waiting.
///
/// ```
/// use std::time::Duration;
/// use ukl_shortcuts::RunToCompletion;
///
/// let section = RunToCompletion::begin(Duration::from_micros(200))?;
/// // Receive, compute and reply, without being preempted.
/// drop(section);
/// # Ok::<(), ukl_shortcuts::Errno>(())
/// ```
///
/// A section belongs to a thread, so a guard cannot move to another:
///
/// ```compile_fail,E0277
/// # use ukl_shortcuts::RunToCompletion;
/// let section = RunToCompletion::begin(RunToCompletion::MAX_BUDGET);
/// std::thread::spawn(move || drop(section));
/// ```
///
/// # Invariants
///
/// - The guard stays on the thread that made it.
/// - It holds the kernel's token for the section that it began, or no token if it began none:
///   inside another section, or outside ring 0. So it can end no section but its own.
///
/// The budget bounds a section whatever becomes of its guard, so forgetting one is safe.
#[derive(Debug)]
#[must_use = "dropping the guard ends the section"]
#[doc(alias = "ukl_section_begin")]
pub struct RunToCompletion {
    token: c_ulong,
    _thread: NotSend,
}

impl RunToCompletion {
    /// The longest budget. The kernel's own threads wait too, so it must not starve them.
    pub const MAX_BUDGET: Duration = Duration::from_nanos(ukl_sys::UKL_SECTION_MAX_NS as u64);

    /// Begins a section.
    ///
    /// # Errors
    ///
    /// [`Errno::INVAL`] if `budget` is zero or over [`Self::MAX_BUDGET`].
    pub fn begin(budget: Duration) -> Result<Self> {
        Ok(Self { token: begin(budget)?, _thread: NotSend::default() })
    }
}

impl Drop for RunToCompletion {
    fn drop(&mut self) {
        end(self.token);
    }
}

/// Begins a section, and returns the token that ends it, or [`NO_TOKEN`].
pub(crate) fn begin(budget: Duration) -> Result<c_ulong> {
    if budget.is_zero() || budget > RunToCompletion::MAX_BUDGET {
        return Err(Errno::INVAL);
    }
    // SAFETY: the entry point takes an integer, and changes this thread's scheduling for a bounded
    // time.
    match unsafe { entry!(__ukl_section_begin(budget.as_nanos() as c_ulong)) } {
        Ok(token) => Ok(token as c_ulong),
        Err(Errno::NOSYS) => Ok(NO_TOKEN),
        Err(errno) => Err(errno),
    }
}

/// Ends the section that `token` names, if it is still open.
pub(crate) fn end(token: c_ulong) {
    if token != NO_TOKEN {
        // SAFETY: by the invariants of `RunToCompletion`, a guard's token is this thread's own. C
        // may pass any integer, but the kernel ignores all but this thread's current token.
        let _ = unsafe { entry!(__ukl_section_end(token)) };
    }
}
