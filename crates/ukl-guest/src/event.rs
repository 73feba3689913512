//! What a supervisor tells its caller, who decides what to print.

use std::time::Duration;

use ukl_bundle::state::Program;
use ukl_manifest::Publish;

use crate::Outcome;

/// Something that has happened to a guest.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// The application is running, and these ports are open.
    Started(&'a [Publish]),
    /// A first signal was passed on to the application. A second forces the stop.
    Stopping,
    /// KVM has failed to start the guest, for this reason, and it will be emulated.
    Emulating(&'a str),
    /// The main process has begun another program.
    Runs(&'a Program),
    /// The health check has begun to succeed.
    Healthy,
    /// It keeps failing, for this reason.
    Unhealthy(&'a str),
    /// Init has something to tell the user.
    Note(&'a str),
    /// Something is wrong, but the guest goes on.
    Warning(&'a str),
    /// The application has ended, and the guest has reported how.
    Ended(&'a Outcome),
    /// A boot has failed, and the error is not the caller's result: it has become an exit status.
    Failed(&'a anyhow::Error),
    /// The guest will boot again.
    Restarting {
        /// The status of the boot that has ended.
        status: u8,
        /// The time until the next.
        pause: Duration,
    },
}
