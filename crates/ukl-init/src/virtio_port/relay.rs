//! Relays the application's streams and signals over the port, to the last byte of output.

use std::ops::ControlFlow;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::Result;
use ukl_protocol::{Boot, Exit, Frame, Stream, ToHost};

use super::host::Host;
use super::listener::{Listener, is_closed};
use super::timekeeper::Timekeeper;
use crate::agent::Agent;
use crate::process::streams::{Kind, Pumps, Streams};
use crate::process::{application, crash, health, main_process};

/// One run of the application.
pub struct Relay<'a> {
    host: &'a Host,
    pumps: Option<Pumps>,
    /// The thread that tells the host of the application's start.
    announcer: Option<JoinHandle<()>>,
    /// What the host has yet to be told of the application's end.
    reports: Vec<ToHost>,
}

impl<'a> Relay<'a> {
    pub fn new(host: &'a Host) -> Self {
        Self { host, pumps: None, announcer: None, reports: Vec::new() }
    }

    /// Starts the application, and returns as soon as it has ended.
    pub fn run(&mut self, boot: &Boot, timekeeper: Timekeeper) -> Result<Exit> {
        let kind = match boot.window {
            Some(window) => Kind::Terminal(window),
            None if boot.terminal => Kind::FlushedByLine,
            None => Kind::Pipes,
        };
        let Streams { child, input, outputs } = Streams::open(kind)?;
        let host = self.host.clone();
        self.pumps = Some(outputs.pump(move |stream, chunk| send_output(&host, stream, chunk)));

        // It listens from the start, so that the host can cut a script short.
        let agent = Agent { boot: boot.clone() };
        let listener = Listener::new(self.host.clone(), agent, timekeeper.clone());
        thread::spawn(move || listener.listen(input));

        let application = application::start(boot, child)?;
        let began = Instant::now();
        // A script's output may have stalled the port, and the application's end must not wait.
        let host = self.host.clone();
        self.announcer = Some(thread::spawn(move || host.tell(ToHost::Started)));
        if boot.keep_time {
            timekeeper.keep_asking(self.host.clone());
        }
        if let Some(check) = boot.health.clone() {
            let (boot, host) = (boot.clone(), self.host.clone());
            let report = move |problem: Option<_>| {
                host.tell(problem.map_or(ToHost::Healthy, ToHost::Unhealthy))
            };
            thread::spawn(move || health::watch(&boot, &check, report));
        }

        let ending = main_process::wait(boot, application)?;
        self.reports.push(ToHost::Ran(began.elapsed().as_nanos() as u64));
        self.reports.extend(crash::take(ending.pid).map(ToHost::Crashed));
        self.reports.extend(ending.note.map(ToHost::Note));
        Ok(ending.exit)
    }

    /// Sends the rest of the output, and the reports. Every other process must have ended.
    pub fn finish(self) {
        if let Some(announcer) = self.announcer {
            let _ = announcer.join();
        }
        if let Some(pumps) = self.pumps {
            pumps.join();
        }
        for report in self.reports {
            self.host.tell(report);
        }
    }
}

fn send_output(host: &Host, stream: Stream, chunk: Vec<u8>) -> ControlFlow<()> {
    if is_closed(stream) {
        return ControlFlow::Break(());
    }
    host.send(&Frame::Data(stream, chunk));
    ControlFlow::Continue(())
}
