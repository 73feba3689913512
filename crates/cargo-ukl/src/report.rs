//! What the user is told of a build, of a running guest, and of a failure.

use std::fmt::Write;

use anyhow::Result;
use signal_hook::consts::SIGKILL;
use signal_hook::low_level::signal_name;
use ukl_bundle::{Bundle, Sites};
use ukl_guest::code::{self, NamedFrame};
use ukl_guest::{Crash, Event, Exit, Outcome, Plan, fast_paths};
use ukl_host::interrupt;
use ukl_image::libraries;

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
        let path = if bundle.root_images().is_empty() { &bundle.path } else { "the whole root" };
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

/// A listener that prints what happens to a guest that boots `bundle` by `plan`.
pub fn events<'a>(ui: &'a Ui, bundle: &'a Bundle, plan: &Plan) -> impl Fn(Event) + use<'a> {
    let plan = plan.clone();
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
        Event::Runs(_) | Event::Healthy => {}
        Event::Unhealthy(why) => ui.note(&format!("warning: the application is unhealthy: {why}")),
        Event::Note(text) => ui.note(&format!("note: {text}")),
        Event::Warning(text) => ui.note(&format!("warning: {text}")),
        Event::Ended(ended) => outcome(ui, ended, bundle, &plan),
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
fn outcome(ui: &Ui, outcome: &Outcome, bundle: &Bundle, plan: &Plan) {
    if let Some(name) = outcome.missing_library.as_ref().filter(|_| outcome.exit != Exit::Code(0)) {
        ui.note(&missing_library(name, bundle));
    }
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
        match backtrace(crash, bundle, plan) {
            Ok(frames) => text += &frames,
            Err(error) => text += &format!("\n  no backtrace: {error:#}"),
        }
    }
    ui.note(&text);
}

/// How to give the guest the library `name`, which the application has failed to load.
fn missing_library(name: &str, bundle: &Bundle) -> String {
    let remedy = if bundle.defaults().is_image {
        "add its package, or copy it in with --file".into()
    } else {
        match libraries::find_on_host(name) {
            Some(path) => format!("add `--library {}`", path.display()),
            None => "name it with --library".into(),
        }
    };
    format!("note: the guest has no {name}; {remedy}")
}

/// The frames of a crashed thread, each on a new line.
fn backtrace(crash: &Crash, bundle: &Bundle, plan: &Plan) -> Result<String> {
    let frames = code::backtrace(crash, bundle, plan)?;
    let mut text = String::new();
    for (number, NamedFrame { frame, file }) in frames.iter().take(MAX_FRAMES).enumerate() {
        let function = frame.function.as_deref().unwrap_or("??");
        write!(text, "\n  #{number:<2} {:#010x} {function}", frame.address)?;
        match (&frame.location, file) {
            (Some(location), _) => write!(text, " at {location}")?,
            (None, Some(file)) => write!(text, " in {file}")?,
            (None, None) => {}
        }
    }
    Ok(text)
}
