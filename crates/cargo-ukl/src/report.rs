//! What the user is told of a build, of a running guest, and of a failure.

use std::fmt::Write;

use anyhow::Result;
use signal_hook::consts::SIGKILL;
use signal_hook::low_level::signal_name;
use ukl_bundle::{Bundle, Sites};
use ukl_elf::backtrace::{Symbols, Thread};
use ukl_guest::{Crash, Event, Exit, Outcome, fast_paths};
use ukl_host::{files, interrupt};

use crate::Ui;

const MAX_FRAMES: usize = 32;

/// Prints an error with its causes.
pub fn error(ui: &Ui, error: &anyhow::Error) {
    let causes: Vec<_> =
        error.chain().map(|cause| cause.to_string().trim_end().to_owned()).collect();
    ui.note(&format!("error: {}", causes.join("\ncause: ")));
}

/// Says what a build has decided for the user.
pub fn build(ui: &Ui, bundle: &Bundle) {
    let Sites { rewritten, kept } = bundle.sites;
    if rewritten + kept > 0 {
        let path = &bundle.path;
        ui.note(&format!(
            "In {path}, {rewritten} system call sites go to the gate, and {kept} stay as they are"
        ));
    }
    match &bundle.specialized {
        None => {}
        Some(parts) if parts.is_empty() => {
            ui.note("The specialised kernel has none of its optional parts");
        }
        Some(parts) => {
            ui.note("The specialised kernel has these optional parts:");
            for (part, reason) in parts {
                ui.note(&format!("  {part}: {reason}"));
            }
        }
    }
}

/// Warns if the bundle's kernel cannot take all the fast paths of its mode.
pub fn lost_fast_paths(ui: &Ui, bundle: &Bundle) -> Result<()> {
    let options = fast_paths::blocking_options(bundle)?;
    if !options.is_empty() {
        ui.note(&format!(
            "warning: the fast paths between TCP and the network driver are off, because this \
             kernel has {}. They come from --kernel-profile tracing or a Kconfig fragment; see \
             \"What turns the fast paths off\" in the manual",
            options.join(", ")
        ));
    }
    Ok(())
}

/// A listener that prints what happens to a guest that boots `bundle`.
pub fn events<'a>(ui: &'a Ui, bundle: &'a Bundle) -> impl Fn(Event) + 'a {
    move |event| match event {
        Event::Started(ports) => {
            for port in ports {
                ui.note(&format!("Guest port {} is at {}", port.guest, port.host));
            }
        }
        Event::Stopping => {
            // The signal may be our own, at the end of a load or for `stop`.
            if interrupt::check().is_err() {
                ui.note("Stopping; a second signal forces it");
            }
        }
        Event::Emulating(reason) => ui.note(&format!("Emulating, which is slow: {reason}")),
        Event::Warning(text) => ui.note(&format!("warning: {text}")),
        Event::Ended(ended) => outcome(ui, ended, bundle),
        Event::Failed(failure) => error(ui, failure),
        Event::Restarting { status, pause } => {
            ui.note(&format!(
                "{} ended with status {status}; restarting in {pause:?}",
                bundle.name
            ));
        }
    }
}

/// Says whatever the user should know about a run that the guest saw through.
fn outcome(ui: &Ui, outcome: &Outcome, bundle: &Bundle) {
    let Exit::Signal(signal) = outcome.exit else { return };
    let signal = i32::from(signal);
    let name = signal_name(signal).map_or(format!("signal {signal}"), Into::into);
    let mut text = format!("{} was killed by {name}", bundle.name);
    if outcome.out_of_memory && signal == SIGKILL {
        text += ": the guest ran out of memory; raise --memory";
    }
    if let Some(crash) = &outcome.crash {
        if let Some(address) = crash.fault_address {
            text += &format!(" at address {address:#x}");
        }
        match backtrace(crash, bundle) {
            Ok(frames) => text += &frames,
            Err(error) => text += &format!("\n  no backtrace: {error:#}"),
        }
    }
    ui.note(&text);
}

/// The frames of a crashed thread, each on a new line.
fn backtrace(crash: &Crash, bundle: &Bundle) -> Result<String> {
    let registers = crash.registers.as_slice().try_into()?;
    let thread = Thread { registers, stack_address: crash.stack_address, stack: &crash.stack };
    let executable = files::read(&bundle.debug_executable())?;
    let symbols = Symbols::read(&executable)?;
    let frames = symbols.unwind(&thread).into_iter().flat_map(|address| symbols.frames(address));

    let mut text = String::new();
    for (number, frame) in frames.take(MAX_FRAMES).enumerate() {
        let function = frame.function.as_deref().unwrap_or("??");
        write!(text, "\n  #{number:<2} {:#010x} {function}", frame.address)?;
        if let Some(location) = &frame.location {
            write!(text, " at {location}")?;
        }
    }
    Ok(text)
}
