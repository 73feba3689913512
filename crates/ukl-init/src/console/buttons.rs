//! Ctrl-Alt-Del and the power buttons, which ask the application to stop.

use std::fs::{self, File};
use std::io::Read;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;

use anyhow::Result;
use rustix::system::{RebootCommand, reboot};

/// The application's pid, for the signal handler. It is 0 while there is no application.
static APPLICATION_PID: AtomicI32 = AtomicI32::new(0);

/// The last 8 bytes of an `input_event`: EV_KEY, KEY_POWER, pressed.
const POWER_PRESSED: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];

/// Makes each of them send SIGTERM to the application.
pub fn watch(application_pid: i32) -> Result<()> {
    APPLICATION_PID.store(application_pid, Ordering::Relaxed);

    // SAFETY: the handler uses only an atomic and kill.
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

/// Makes them do nothing, since another process may now get the application's pid.
pub fn forget_application() {
    APPLICATION_PID.store(0, Ordering::Relaxed);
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
    let pid = APPLICATION_PID.load(Ordering::Relaxed);
    if pid > 0 {
        // SAFETY: kill takes no pointer, and may be called from a handler.
        unsafe { libc::kill(pid, libc::SIGTERM) };
    }
}
