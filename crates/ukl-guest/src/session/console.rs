//! The kernel's log: kept in a file, and read for signs of trouble.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::Sender;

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

/// What the log said.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The reason for the first panic.
    pub panic: Option<String>,
    pub complaints: Vec<String>,
    pub out_of_memory: bool,
}

/// Whether this line of a kernel's log begins a warning or a bug report.
pub fn is_complaint(line: &str) -> bool {
    COMPLAINTS.iter().any(|mark| line.contains(mark))
}

/// Copies the console to `log` until it closes. Each complaint that it keeps is also sent to
/// `complaints`, as it comes.
pub fn record(console: impl Read, mut log: impl Write, complaints: &Sender<String>) -> Findings {
    let mut findings = Findings::default();
    for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // A full disk must not stall the guest.
        let _ = log.write_all(format!("{}\n", line.trim_end()).as_bytes());

        let text = without_time(&line).trim();
        if let Some(reason) = text.strip_prefix("Kernel panic - not syncing: ") {
            findings.panic.get_or_insert(reason.to_owned());
        }
        if findings.complaints.len() < MAX_COMPLAINTS && is_complaint(text) {
            findings.complaints.push(text.to_owned());
            let _ = complaints.send(text.to_owned());
        }
        findings.out_of_memory |= OUT_OF_MEMORY.iter().any(|mark| text.contains(mark));
    }
    findings
}

/// A line of the log, less the `[    1.234567] ` at its start.
fn without_time(line: &str) -> &str {
    match line.split_once("] ") {
        Some((_, text)) if line.starts_with('[') => text,
        _ => line,
    }
}
