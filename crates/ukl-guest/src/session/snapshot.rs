//! Saving a running guest, and taking up a saved one.
//!
//! No frame may be half way along the port when the machine is saved. So from `Freeze` to `Thaw`,
//! neither side sends anything but `Frozen`.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use ukl_bundle::snapshot::{Hardware, Snapshot};
use ukl_protocol::{ToGuest, ToHost};

use super::input::{Input, SaveOrder};
use super::{Session, State};
use crate::boot::seed;

/// The time that init gets to stop the processes and sync the volumes.
const FREEZE_LIMIT: Duration = Duration::from_secs(120);

impl Session {
    /// Carries out `order`, and returns whether it has stopped the machine.
    pub(super) fn save(&mut self, order: SaveOrder) -> Result<bool> {
        let thaw = ToGuest::Thaw { seed: seed()?, is_copy: false };
        let saved = self.hardware_to_save().and_then(|hardware| {
            let sender = self.port.sender.clone();
            let work = || self.save_frozen(&order.dir, hardware, order.then_stop);
            sender.tell_around(ToGuest::Freeze, work, thaw)
        });
        let has_stopped = saved.is_ok() && order.then_stop;
        let _ = order.result.send(saved);
        Ok(has_stopped)
    }

    /// Has a machine that was started from a snapshot go on, with so many `tunnels` behind it.
    pub fn resume(&mut self, tunnels: u32) -> Result<()> {
        self.state = State::Resuming;
        self.port.next_tunnel = tunnels;
        self.port.tell(ToGuest::Thaw { seed: seed()?, is_copy: true });
        // The machine may have been saved while it waited for input.
        self.port.send_input();
        Ok(())
    }

    fn hardware_to_save(&self) -> Result<Hardware> {
        ensure!(self.state == State::Running, "its application is starting or stopping");
        self.settings.hardware.clone().map_err(Error::msg)
    }

    /// It leaves the machine paused only if it is saved, and is to stop.
    fn save_frozen(&mut self, dir: &Path, hardware: Hardware, then_stop: bool) -> Result<()> {
        self.await_frozen()?;
        let monitor = &self.handle.monitor;
        let saved = monitor.save(&Snapshot::create_machine_file(dir)?).and_then(|()| {
            Snapshot::write(dir, hardware, &self.settings.volumes, self.port.next_tunnel)
        });
        if saved.is_err() || !then_stop {
            monitor.unpause()?;
        }
        saved
    }

    /// Whatever else comes meanwhile is put off.
    fn await_frozen(&mut self) -> Result<()> {
        let deadline = Instant::now() + FREEZE_LIMIT;
        loop {
            let time_left = deadline.saturating_duration_since(Instant::now());
            let input = self.inputs.recv_timeout(time_left).context("its init does not answer")?;
            if matches!(input, Input::Message(ToHost::Frozen)) {
                return Ok(());
            }
            let is_ending = matches!(
                input,
                Input::Message(ToHost::Ran(_))
                    | Input::PortClosed(_)
                    | Input::Stuck(_)
                    | Input::Kill(_)
            );
            self.put_off.push_back(input);
            ensure!(!is_ending, "it is ending");
        }
    }
}
