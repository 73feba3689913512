//! What a script saw in one guest, and how two of those differ.

use std::collections::BTreeMap;
use std::fmt;

/// The lines before a difference that a report quotes.
const QUOTED_LINES: usize = 24;

/// How far the use of memory may be from Linux's.
const MEMORY_PERCENT: i64 = 10;

/// The lines that hold `TCP_INFO` begin with this.
pub const INFO: &str = "    info ";

#[derive(Default)]
pub struct Trace {
    pub lines: Vec<String>,
    /// By kind of peer.
    pub memory: BTreeMap<&'static str, Memory>,
    /// Why the script stopped early.
    pub failure: Option<String>,
    /// The first wrong rise of each of ukl's counters that has had one.
    pub wrong_rises: BTreeMap<String, u64>,
    /// How many IP packets the guest sent.
    pub packets: u64,
    /// How often each fast path was taken.
    pub fast_requests: u64,
    pub fast_replies: u64,
}

/// What some connections cost, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    /// The fall in the guest's free memory.
    pub used: i64,
    /// What their sockets' queues are charged for.
    pub charged: i64,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB used ({} charged)", self.used / 1024, self.charged / 1024)
    }
}

impl Trace {
    pub fn note_wrong_rise(&mut self, counter: &str, rise: u64) {
        self.wrong_rises.entry(counter.to_owned()).or_insert(rise);
    }

    /// A report, unless this trace is complete and agrees with that of `linux`.
    pub fn difference(&self, linux: &Self) -> Option<String> {
        if let Some(failure) = &linux.failure {
            return Some(format!("{}On Linux, {failure}\n", linux.quote(linux.lines.len())));
        }
        let same =
            self.lines.iter().zip(&linux.lines).take_while(|(ours, its)| ours == its).count();
        let mut report = String::new();
        match (linux.lines.get(same), self.lines.get(same)) {
            (None, None) => {}
            (_, None) if self.failure.is_some() => {}
            (expected, found) => {
                let expected = expected.map_or("nothing", String::as_str);
                let found = found.map_or("nothing", String::as_str);
                report += &format!("On Linux: {}\n", without_common_figures(expected, found));
                report += &format!("Here:     {}\n", without_common_figures(found, expected));
            }
        }
        if let Some(failure) = &self.failure {
            report += &format!("Here, {failure}\n");
        }
        if !report.is_empty() {
            report.insert_str(0, &self.quote(same));
        }
        report += &linux.counter_report("On Linux");
        report += &self.counter_report("Here");
        if report.is_empty() {
            return self.memory_difference(linux);
        }
        Some(report)
    }

    fn counter_report(&self, place: &str) -> String {
        let mut report = String::new();
        for (counter, rise) in &self.wrong_rises {
            report += &format!("{place}, the counter of {counter} rose by {rise}\n");
        }
        report
    }

    /// A line for each kind of peer whose cost was measured.
    pub fn memory_report(&self, linux: &Self) -> String {
        let mut report = String::new();
        for ((kind, ours), expected) in self.memory.iter().zip(linux.memory.values()) {
            report += &format!("{kind} peers: {ours} here, and {expected} on Linux\n");
        }
        report
    }

    fn memory_difference(&self, linux: &Self) -> Option<String> {
        let mut report = String::new();
        for ((kind, ours), expected) in self.memory.iter().zip(linux.memory.values()) {
            if (ours.used - expected.used) * 100 > expected.used * MEMORY_PERCENT {
                report += &format!("{kind} peers use more memory than on Linux\n");
            }
            if ours.charged != expected.charged {
                report += &format!("{kind} peers are not charged as on Linux\n");
            }
        }
        (!report.is_empty()).then_some(report)
    }

    /// The last events before line `end`.
    fn quote(&self, end: usize) -> String {
        let events: Vec<_> =
            self.lines[..end].iter().filter(|line| !line.starts_with(INFO)).collect();
        let last = &events[events.len().saturating_sub(QUOTED_LINES)..];
        last.iter().map(|line| format!("  {line}\n")).collect()
    }
}

/// How much `traces` hold, in words.
pub fn totals(traces: &[Trace]) -> String {
    let sum = |count: fn(&Trace) -> u64| traces.iter().map(count).sum::<u64>();
    format!(
        "{} packets, {} fast requests, {} fast replies",
        sum(|trace| trace.packets),
        sum(|trace| trace.fast_requests),
        sum(|trace| trace.fast_replies)
    )
}

/// `line`, or only its own words if both are lines of `TCP_INFO`.
fn without_common_figures(line: &str, other: &str) -> String {
    if !line.starts_with(INFO) || !other.starts_with(INFO) {
        return line.to_owned();
    }
    let own_words = line.split(' ').filter(|word| !other.split(' ').any(|theirs| theirs == *word));
    format!("info {}", own_words.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trace(lines: &[&str]) -> Trace {
        Trace { lines: lines.iter().map(ToString::to_string).collect(), ..Trace::default() }
    }

    #[test]
    fn a_changed_missing_or_extra_line_is_a_difference() {
        let linux = trace(&["a", "b"]);
        assert_eq!(trace(&["a", "b"]).difference(&linux), None);
        for lines in [&["a", "c"][..], &["a"], &["a", "b", "c"]] {
            assert!(trace(lines).difference(&linux).is_some(), "{lines:?}");
        }
    }

    #[test]
    fn the_same_failure_on_both_sides_is_no_agreement() {
        let failed = Trace { failure: Some("nothing was resent".into()), ..trace(&["a"]) };
        assert!(failed.difference(&failed).is_some());
        assert!(failed.difference(&trace(&["a"])).is_some());
    }

    #[test]
    fn a_counter_that_has_not_risen_fails_a_trace_that_agrees() {
        let mut ours = trace(&["a"]);
        ours.note_wrong_rise("replies", 0);
        let report = ours.difference(&trace(&["a"]));
        assert_eq!(report.as_deref(), Some("Here, the counter of replies rose by 0\n"));
    }

    #[test]
    fn memory_may_be_a_tenth_above_linuxs_and_must_be_charged() {
        let costing = |used, charged| Trace {
            memory: [("idle", Memory { used, charged })].into(),
            ..Trace::default()
        };
        let linux = costing(1000, 500);
        assert_eq!(costing(1100, 500).difference(&linux), None);
        assert!(costing(1101, 500).difference(&linux).is_some());
        assert!(costing(1000, 499).difference(&linux).is_some());
    }
}
