//! The guest kernel's counts of which paths ran, and of what missed a fast path.

use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The kernel's name for each reason for a miss, and what it means.
const REASONS: [(&str, &str); 21] = [
    ("busy", "another thread held the socket, or the device's queue was full"),
    ("control", "the message has control data"),
    ("corked", "a whole segment or more was behind a cork"),
    ("device", "the device is not plain Ethernet"),
    ("flags", "the call has unusual flags"),
    ("in_flight", "earlier data was still unacknowledged"),
    ("loopback", "the connection is on loopback"),
    ("loss", "TCP was recovering from loss"),
    ("memory", "it needed a page fault, or memory was short"),
    ("merging", "it is bulk data, which GRO or the device merges"),
    ("neighbour", "the next hop's address was unknown or stale"),
    ("observed", "a capture, a raw socket or a bridge must see it"),
    ("off", "this kernel was built with the fast path off"),
    ("option", "the socket has an option that needs Linux's code"),
    ("route", "the route was new, or had changed"),
    ("segments", "several segments were queued"),
    ("size", "the data is too large"),
    ("state", "the connection was opening or closing"),
    ("unusual", "the packet or the page is unusual"),
    ("waiting", "there was nothing to read yet, and the call waits"),
    ("window", "the peer's window, the congestion window or the send buffer was too small"),
];

/// What a [`Miss`] calls the packets that come in, and those that go out.
const PACKETS: [&str; 2] = ["input", "output"];

/// How the name of each call that sends begins.
const SENDS: [&str; 2] = ["write", "send"];

/// The counters of /proc/ukl and /proc/ukl_misses, by name. In `linux` mode there are none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters(BTreeMap<String, u64>);

/// Some TCP packets or calls that took Linux's ordinary path, for one reason.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Miss<'a> {
    /// A system call, or `input` or `output` for packets.
    pub subject: &'a str,
    /// The kernel's word for why.
    pub word: &'a str,
    /// Why, in words.
    pub reason: &'a str,
    /// How many.
    pub count: u64,
}

/// How many of some things took a fast path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share {
    /// Those that did.
    pub fast: u64,
    /// All of them.
    pub all: u64,
}

impl Counters {
    /// Reads the lines of `text` that are a name and then a number.
    pub fn parse(text: &str) -> Self {
        let counter = |line: &str| {
            let (name, value) = line.rsplit_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        };
        Self(text.lines().filter_map(counter).collect())
    }

    /// A counter that the kernel lacks is 0.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// How far each has risen since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        for (name, value) in &mut self.0 {
            *value = value.saturating_sub(earlier.get(name));
        }
        self
    }

    /// Each counter of /proc/ukl, by name.
    pub fn paths(&self) -> impl Iterator<Item = (&str, u64)> {
        let all = self.0.iter().map(|(name, &count)| (name.as_str(), count));
        all.filter(|(name, _)| !name.contains(' '))
    }

    /// The misses, the most frequent first.
    pub fn misses(&self) -> Vec<Miss<'_>> {
        let mut misses = Vec::new();
        for (name, &count) in self.0.iter().filter(|(_, count)| **count > 0) {
            let Some((subject, word)) = name.split_once(' ') else { continue };
            let known = REASONS.iter().find(|(known, _)| *known == word);
            misses.push(Miss {
                subject,
                word,
                reason: known.map_or(word, |(_, text)| text),
                count,
            });
        }
        misses.sort_by_key(|miss| Reverse(miss.count));
        misses
    }

    /// TCP's packets, in and out, that went straight from or to a driver.
    pub fn direct_packets(&self) -> Share {
        self.share(self.get("requests") + self.get("replies"), true)
    }

    /// The reads and sends on TCP that took the short way.
    pub fn fast_calls(&self) -> Share {
        self.share(self.get("fast_reads") + self.get("fast_sends"), false)
    }

    /// Whether packets have been counted in both directions, as hits or as misses.
    pub fn has_counted_packets(&self) -> bool {
        let has_missed = |subject| self.misses().iter().any(|miss| miss.subject == subject);
        (self.get("requests") > 0 || has_missed("input"))
            && (self.get("replies") > 0 || has_missed("output"))
    }

    /// Whether sends have been counted, as hits or as misses. Reads always are.
    pub fn has_counted_calls(&self) -> bool {
        let is_send = |miss: &Miss| SENDS.iter().any(|name| miss.subject.starts_with(name));
        self.get("fast_sends") > 0 || self.misses().iter().any(is_send)
    }

    fn share(&self, fast: u64, of_packets: bool) -> Share {
        let misses = self.misses().into_iter().filter(|miss| miss.is_of_packets() == of_packets);
        Share { fast, all: fast + misses.map(|miss| miss.count).sum::<u64>() }
    }
}

impl Miss<'_> {
    /// Whether it is of packets, and not of calls.
    pub fn is_of_packets(&self) -> bool {
        PACKETS.contains(&self.subject)
    }
}

impl Share {
    /// Of nothing at all, it is 0.
    pub fn percent(self) -> f64 {
        100.0 * self.fast as f64 / self.all.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_reasons_are_the_kernels() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel/src/net/misses.c");
        let source = fs::read_to_string(path).unwrap();
        let entries = source.lines().filter(|line| line.starts_with("\t[UKL_MISS_"));
        let names: Vec<_> = entries.map(|entry| entry.split('"').nth(1).unwrap()).collect();
        assert_eq!(names, REASONS.map(|(name, _)| name));
    }

    #[test]
    fn only_what_has_risen_counts() {
        let before = Counters::parse("mode shortcut\nrequests 10\nread state 4\nwrite loss 1\n");
        let after = Counters::parse(
            "mode shortcut\nrequests 16\nreplies 3\nfast_sends 1\n\
             input merging 1\nread state 4\nwrite loss 4\n",
        );
        let risen = after.since(&before);
        assert_eq!(risen.direct_packets(), Share { fast: 9, all: 10 });
        assert_eq!(risen.fast_calls().percent(), 25.0);

        let worst = Miss {
            subject: "write",
            word: "loss",
            reason: "TCP was recovering from loss",
            count: 3,
        };
        assert_eq!(risen.misses().len(), 2);
        assert_eq!(risen.misses()[0], worst);
        assert!(risen.has_counted_packets() && risen.has_counted_calls());

        let one_way = Counters::parse("replies 9\nfast_reads 9\nread state 1\n");
        assert!(!one_way.has_counted_packets() && !one_way.has_counted_calls());
    }
}
