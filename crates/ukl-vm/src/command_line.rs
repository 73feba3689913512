//! The kernel's command line. Nothing else writes one.

use std::thread;
use std::time::{Duration, Instant};

use crate::{Accel, Clock};

/// One tick in each nanosecond.
const GIGAHERTZ_IN_KHZ: u64 = 1_000_000;

/// What boots the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    /// QEMU's `microvm`.
    Qemu(Accel),
    /// Firecracker.
    Firecracker,
    /// A PC's boot loader or EFI firmware.
    Firmware,
}

/// The kernel's command line on `platform`.
pub fn kernel_command_line(platform: Platform) -> String {
    let mut line = String::new();
    // The last console is init's.
    if platform == Platform::Firmware {
        line += "console=tty0 ";
    }
    // Any oops stops the machine: in ring 0, nothing can be trusted after one.
    line += "console=ttyS0 panic=-1 oops=panic";

    match platform {
        Platform::Qemu(accel) => {
            line += " reboot=t cryptomgr.notests";
            line += &emulation_arguments(accel);
        }
        // It has no power switch, and exits when the keyboard controller resets the machine. That
        // controller has no mouse, and its keyboard takes no commands.
        Platform::Firecracker => line += " reboot=k i8042.noaux i8042.nomux i8042.dumbkbd",
        Platform::Firmware => {}
    }
    line
}

/// What the command line needs besides, for the log of a machine that is `quiet` or is not.
pub fn log_arguments(quiet: bool) -> &'static str {
    if quiet {
        // A panic prints all of the log so far, and an NMI causes one. At level 0 it would not.
        " loglevel=1 panic_print=0x20 unknown_nmi_panic"
    } else {
        // The console is the host side's only view of a warning, so the guest cannot quieten it.
        " ignore_loglevel"
    }
}

/// What the command line needs besides, for the kernel to go by `clock`.
pub fn clock_arguments(clock: Clock) -> &'static str {
    match clock {
        Clock::Best => "",
        // While time stands still, an ordinary RCU grace period never ends. The lockup detector
        // goes by the TSC, and would take the pause for a lockup.
        Clock::Ticks => {
            " clocksource=jiffies noapictimer hpet=disable nohz=off highres=off \
             rcupdate.rcu_expedited=1 nosoftlockup"
        }
    }
}

fn emulation_arguments(accel: Accel) -> String {
    match accel {
        Accel::Kvm => String::new(),
        // The kernel patches itself most while it boots, so the other CPUs wait for init.
        Accel::Tcg => timer_arguments(host_tsc_khz()) + " maxcpus=1",
        Accel::Icount => timer_arguments(GIGAHERTZ_IN_KHZ),
    }
}

/// An emulated guest cannot calibrate its TSC on a busy host, so it is told the rate, and that of
/// QEMU's APIC timer too.
fn timer_arguments(tsc_khz: u64) -> String {
    format!(" tsc_early_khz={tsc_khz} tsc=reliable no_timer_check ukl.apic_khz={GIGAHERTZ_IN_KHZ}")
}

/// Under TCG, the guest's TSC is the host's.
fn host_tsc_khz() -> u64 {
    let first = TscReading::best();
    thread::sleep(Duration::from_millis(15));
    let last = TscReading::best();

    let ticks = u128::from(last.ticks.wrapping_sub(first.ticks));
    let nanoseconds = (last.time - first.time).as_nanos();
    (ticks * u128::from(GIGAHERTZ_IN_KHZ) / nanoseconds) as u64
}

/// The host's TSC and its clock, read together.
struct TscReading {
    ticks: u64,
    time: Instant,
    /// The ticks that passed while the clock was read.
    uncertainty: u64,
}

impl TscReading {
    /// Of several readings, the one that was disturbed least.
    fn best() -> Self {
        let mut best = Self::take();
        for _ in 1..16 {
            best = std::cmp::min_by_key(best, Self::take(), |reading| reading.uncertainty);
        }
        best
    }

    fn take() -> Self {
        // SAFETY: every x86-64 CPU has RDTSC.
        let read_tsc = || unsafe { std::arch::x86_64::_rdtsc() };
        let ticks = read_tsc();
        let time = Instant::now();
        Self { ticks, time, uncertainty: read_tsc().wrapping_sub(ticks) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_has_its_line() {
        assert_eq!(
            kernel_command_line(Platform::Firmware),
            "console=tty0 console=ttyS0 panic=-1 oops=panic"
        );
        assert_eq!(
            kernel_command_line(Platform::Firecracker),
            "console=ttyS0 panic=-1 oops=panic reboot=k i8042.noaux i8042.nomux i8042.dumbkbd"
        );
        let qemu = "console=ttyS0 panic=-1 oops=panic reboot=t cryptomgr.notests";
        assert_eq!(kernel_command_line(Platform::Qemu(Accel::Kvm)), qemu);
        assert_eq!(
            kernel_command_line(Platform::Qemu(Accel::Icount)),
            format!(
                "{qemu} tsc_early_khz=1000000 tsc=reliable no_timer_check ukl.apic_khz=1000000"
            )
        );
        assert!(kernel_command_line(Platform::Qemu(Accel::Tcg)).ends_with(" maxcpus=1"));
    }
}
