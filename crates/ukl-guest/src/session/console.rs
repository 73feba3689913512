//! The kernel's log: kept in a file, and read for signs of trouble.

use std::io::{BufRead, BufReader, Read, Write};

/// Lines that mean the kernel is not healthy.
const COMPLAINTS: [&str; 9] = [
    "BUG:",
    "Oops:",
    "WARNING:",
    "kernel BUG at",
    "INFO: task",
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

/// Copies the console to `log` until it closes.
pub fn record(console: impl Read, mut log: impl Write) -> Findings {
    let mut findings = Findings::default();
    for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // A full disk must not stall the guest.
        let _ = log.write_all(format!("{}\n", line.trim_end()).as_bytes());
        findings.read(without_time(&line).trim());
    }
    findings
}

impl Findings {
    fn read(&mut self, text: &str) {
        let has_any = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        if let Some(reason) = text.strip_prefix("Kernel panic - not syncing: ") {
            self.panic.get_or_insert(reason.to_owned());
        }
        if self.complaints.len() < MAX_COMPLAINTS && has_any(&COMPLAINTS) {
            self.complaints.push(text.to_owned());
        }
        self.out_of_memory |= has_any(&OUT_OF_MEMORY);
    }
}

/// A line of the log, less the `[    1.234567] ` at its start.
fn without_time(line: &str) -> &str {
    match line.split_once("] ") {
        Some((_, text)) if line.starts_with('[') => text,
        _ => line,
    }
}
