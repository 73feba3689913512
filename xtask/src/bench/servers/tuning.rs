//! Linux's own ways to take fewer interrupts, none of which is its default.

use crate::bench::network::GUEST_INTERFACE;
use crate::trial::Trial;

#[derive(Clone, Copy)]
pub enum Tuning {
    /// A timer polls the device while it is busy.
    Deferred,
    /// The device does not say that a frame has left, and TCP cannot tell.
    Orphaning,
    /// `epoll_wait` polls the device for a while before it sleeps.
    BusyPoll,
}

impl Tuning {
    pub const ALL: [Self; 3] = [Self::Deferred, Self::Orphaning, Self::BusyPoll];

    pub fn name(self) -> &'static str {
        match self {
            Self::Deferred => "deferred",
            Self::Orphaning => "orphaning",
            Self::BusyPoll => "busy_poll",
        }
    }

    /// A guest whose kernel has not taken the setting fails to start.
    pub fn apply(self, trial: &mut Trial) {
        match self {
            Self::Deferred => {
                let device = format!("/sys/class/net/{GUEST_INTERFACE}");
                trial.run_first(&format!("echo 2 >{device}/napi_defer_hard_irqs"));
                trial.run_first(&format!("echo 250000 >{device}/gro_flush_timeout"));
            }
            Self::Orphaning => {
                trial.flags.experiment.kernel_arguments = &["virtio_net.napi_tx=0"];
                trial.run_first("read on </sys/module/virtio_net/parameters/napi_tx; [ $on = N ]");
            }
            Self::BusyPoll => trial.run_first("echo 50 >/proc/sys/net/core/busy_poll"),
        }
    }
}
