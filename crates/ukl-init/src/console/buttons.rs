//! Ctrl-Alt-Del and the power buttons, which ask the application to stop.

use std::fs::{self, File};
use std::io::Read;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;

use anyhow::Result;
use rustix::system::{RebootCommand, reboot};

use crate::process::main_process;

/// The last 8 bytes of an `input_event`: EV_KEY, KEY_POWER, pressed.
const POWER_PRESSED: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];

static STOP_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Makes each of them send `signal` to the application.
pub fn watch(signal: i32) -> Result<()> {
    STOP_SIGNAL.store(signal, Ordering::Relaxed);
    // SAFETY: the handler uses only atomics and kill.
    unsafe { libc::signal(libc::SIGINT, on_interrupt as *const () as libc::sighandler_t) };
    // Ctrl-Alt-Del then sends SIGINT to init, and does not restart the machine.
    reboot(RebootCommand::CadOff)?;

    let Ok(entries) = fs::read_dir("/dev/input") else { return Ok(()) };
    for entry in entries.flatten() {
        if let Ok(device) = File::open(entry.path()) {
            thread::spawn(move || watch_for_power_button(device));
        }
    }
    Ok(())
}

fn watch_for_power_button(mut device: File) {
    let mut event = [0; size_of::<libc::input_event>()];
    while device.read_exact(&mut event).is_ok() {
        if event.ends_with(&POWER_PRESSED) {
            ask_to_stop();
        }
    }
}

extern "C" fn on_interrupt(_signal: libc::c_int) {
    ask_to_stop();
}

fn ask_to_stop() {
    main_process::send(STOP_SIGNAL.load(Ordering::Relaxed));
}
