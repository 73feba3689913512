use libc::c_long;

use crate::NotSend;
use crate::gate::entry;

/// A guard that batches this thread's packets: they wait in a virtio network device's ring, so that
/// the device is notified of many at once.
///
/// In a virtual machine, each notification is an exit to the host. An event loop should hold a
/// batch while it answers the sockets that are ready.
///
/// Every way of sending takes part, and returns what it always does. The packets leave, in order,
/// when the guard is dropped, when 64 are waiting, when the thread sleeps or is preempted, or at
/// the next timer tick. On other devices, and outside `shortcut` mode, a batch does nothing.
///
/// Batches nest, and only the outer guard ends one. After a forgotten guard, the thread's packets
/// still leave in the other ways. A new thread, a child and a new program all start outside it.
///
/// ```
/// # use std::io::Write;
/// # let ready: Vec<std::net::TcpStream> = Vec::new();
/// let batch = ukl_shortcuts::SendBatch::begin();
/// for mut client in ready {
///     client.write_all(b"+PONG\r\n")?;
/// }
/// drop(batch);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// A batch belongs to a thread, so a guard cannot move to another:
///
/// ```compile_fail,E0277
/// let batch = ukl_shortcuts::SendBatch::begin();
/// std::thread::spawn(move || drop(batch));
/// ```
///
/// # Invariants
///
/// - The guard stays on the thread that made it.
/// - It turns batching off only if it was the one to turn it on.
///
/// Only speed depends on them, so forgetting a guard is safe.
#[derive(Debug)]
#[must_use = "dropping the guard ends the batch"]
#[doc(alias = "ukl_set_batching")]
pub struct SendBatch {
    /// Whether batching was already on, so that an outer guard ends the batch.
    nested: bool,
    _thread: NotSend,
}

impl SendBatch {
    /// Begins a batch.
    pub fn begin() -> Self {
        let was_on = set(true);
        Self { nested: was_on, _thread: NotSend::default() }
    }
}

impl Drop for SendBatch {
    fn drop(&mut self) {
        if !self.nested {
            set(false);
        }
    }
}

/// Turns this thread's batching on or off. Returns the old setting, which outside ring 0 is
/// always off.
pub(crate) fn set(on: bool) -> bool {
    // SAFETY: the entry point takes any integer, and only delays this thread's packets for a
    // bounded time. That holds even if the invariants of `SendBatch` do not.
    let old = unsafe { entry!(__ukl_set_batching(c_long::from(on))) };
    old == Ok(1)
}
