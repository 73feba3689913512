//! The kernel's log: kept in a file, and read for signs of trouble.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ukl_bundle::state::Program;
use ukl_host::log::BoundedLog;

use super::input::Input;
use super::notice::Notice;

/// Lines that mean the kernel is not healthy.
const COMPLAINTS: [&str; 11] = [
    "BUG:",
    "Oops:",
    "WARNING:",
    "kernel BUG at",
    "UBSAN:",
    "INFO: task",
    "INFO: trying to register",
    "rcu: INFO:",
    "soft lockup",
    "double fault",
    "NMI received for unknown reason",
];
const MAX_COMPLAINTS: usize = 10;

/// Lines that mean it has run out of memory.
const OUT_OF_MEMORY: [&str; 3] =
    ["Out of memory", "deadlocked on memory", "Initramfs unpacking failed"];

/// How a line begins when a process stops the machine itself.
const REBOOT: &str = "reboot: ";

/// How a line begins when the main process has a new program, or has launched the application.
/// Its ring and its name follow.
const MAIN_PROGRAM: &str = "ukl: now running in ring ";

/// What the log said.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The reason for the first panic.
    pub panic: Option<String>,
    pub complaints: Vec<String>,
    pub out_of_memory: bool,
    /// What the kernel said as it stopped the machine at a process's request.
    pub reboot: Option<String>,
}

/// Whether this line of a kernel's log begins a warning or a bug report.
pub fn is_complaint(line: &str) -> bool {
    COMPLAINTS.iter().any(|mark| line.contains(mark))
}

/// Keeps a kernel's log, whichever way each line comes. A clone adds to the same log.
#[derive(Clone)]
pub struct Recorder(Arc<Mutex<Record>>);

struct Record {
    file: BoundedLog,
    findings: Findings,
    notices: Sender<Notice>,
    inputs: Sender<Input>,
    /// Whether the host side has sent an NMI, which the kernel will take for a fault.
    expects_nmi: bool,
}

impl Recorder {
    /// What the user or the session must know at once is sent to `notices` or `inputs`.
    pub fn new(file: BoundedLog, notices: Sender<Notice>, inputs: Sender<Input>) -> Self {
        let findings = Findings::default();
        let record = Record { file, findings, notices, inputs, expects_nmi: false };
        Self(Arc::new(Mutex::new(record)))
    }

    /// From now on, what the kernel says of an NMI is kept, but is no sign of trouble.
    pub fn expect_nmi(&self) {
        self.record().expects_nmi = true;
    }

    /// Adds each line of `source`, until that ends.
    pub fn copy(&self, source: impl Read) {
        for line in BufReader::new(source).split(b'\n').map_while(Result::ok) {
            self.record().add(&String::from_utf8_lossy(&line));
        }
    }

    pub fn findings(&self) -> Findings {
        self.record().findings.clone()
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Record {
    fn add(&mut self, line: &str) {
        // A full disk must not stall the guest.
        let _ = self.file.write_all(format!("{}\n", line.trim_end()).as_bytes());

        if self.expects_nmi && line.contains("NMI") {
            return;
        }
        let findings = &mut self.findings;
        let text = without_time(line).trim();
        if let Some(reason) = text.strip_prefix("Kernel panic - not syncing: ") {
            findings.panic.get_or_insert(reason.to_owned());
        }
        if findings.complaints.len() < MAX_COMPLAINTS && is_complaint(text) {
            findings.complaints.push(text.to_owned());
            let _ = self.notices.send(Notice::Complaint(text.to_owned()));
        }
        if let Some(what) = text.strip_prefix(REBOOT) {
            findings.reboot = Some(what.to_owned());
            let _ = self.inputs.send(Input::Halted);
        }
        if let Some((ring, name)) =
            text.strip_prefix(MAIN_PROGRAM).and_then(|rest| rest.split_once(": "))
        {
            let program = Program { name: name.to_owned(), in_ring0: ring == "0" };
            let _ = self.notices.send(Notice::Runs(program));
        }
        findings.out_of_memory |= OUT_OF_MEMORY.iter().any(|mark| text.contains(mark));
    }
}

/// A line of the log, less the `[    1.234567] ` at its start.
fn without_time(line: &str) -> &str {
    match line.split_once("] ") {
        Some((_, text)) if line.starts_with('[') => text,
        _ => line,
    }
}
