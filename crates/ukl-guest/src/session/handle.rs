//! Reaching a running guest from another thread.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ukl_protocol::Peers;
use ukl_vm::{Exits, Monitor};

use super::input::{Input, SaveOrder};
use crate::{Agent, Failure};

/// A way to reach one boot of a guest from another thread. After its end, orders have no effect.
#[derive(Clone)]
pub struct Handle {
    pub(super) inputs: mpsc::Sender<Input>,
    pub(super) monitor: Arc<dyn Monitor>,
}

impl Handle {
    /// Asks the application to stop, with this signal. A second such request kills it.
    pub fn signal(&self, signal: i32) {
        let _ = self.inputs.send(Input::Stop(signal));
    }

    /// Passes on a signal that is no request to stop, if the application has started.
    pub(crate) fn relay(&self, signal: i32) {
        let _ = self.inputs.send(Input::Signal(signal));
    }

    /// Tells the application's terminal, if it has one, of the size of the user's.
    pub(crate) fn resize(&self) {
        let _ = self.inputs.send(Input::Resize);
    }

    /// Kills the application, and stops the machine as soon as its volumes are synced.
    pub fn kill(&self) {
        self.kill_for(Failure::Killed);
    }

    /// As [`Handle::kill`], with `reason` as the boot's error.
    pub(crate) fn kill_for(&self, reason: Failure) {
        let _ = self.inputs.send(Input::Kill(reason));
    }

    /// A new connection to the guest agent. It answers once the application has started.
    pub fn agent(&self) -> Result<Agent> {
        let (ours, theirs) = UnixStream::pair()?;
        self.attach(theirs);
        Agent::new(ours)
    }

    /// Gives the plan's [`Cable`](crate::Cable) a carrier, or takes it away.
    pub fn set_link(&self, is_up: bool) -> Result<()> {
        self.monitor.set_link(is_up)
    }

    /// Under KVM, the machine's VM exits so far.
    pub fn exits(&self) -> Result<Exits> {
        self.monitor.exits()
    }

    /// Saves the machine in the folder `dir`. It then goes on, or with `then_stop` ends at once.
    pub(crate) fn save(&self, dir: PathBuf, then_stop: bool) -> Result<()> {
        let (result, answer) = mpsc::channel();
        let _ = self.inputs.send(Input::Save(SaveOrder { dir, then_stop, result }));
        answer.recv().context("the guest has ended")?
    }

    /// Tells the guest who is now on its private network.
    pub(crate) fn set_peers(&self, peers: Peers) {
        let _ = self.inputs.send(Input::Peers(peers));
    }

    /// Tunnels `socket` to the guest agent, for an [`Agent`] at its other end.
    pub(crate) fn attach(&self, socket: UnixStream) {
        let _ = self.inputs.send(Input::Attach(socket));
    }

    /// Under [`Accel::Icount`](ukl_vm::Accel::Icount), the instructions that the guest has run.
    pub(crate) fn instructions(&self) -> Result<u64> {
        self.monitor.instructions()
    }
}
