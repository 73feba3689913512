//! The guest kernel's counts of which paths ran.

use std::collections::BTreeMap;

/// The counters of /proc/ukl, by name. In `linux` mode there are none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters(BTreeMap<String, u64>);

impl Counters {
    /// Reads the lines of `text` that are a name and a number.
    pub fn parse(text: &str) -> Self {
        let counter = |line: &str| {
            let (name, value) = line.split_once(' ')?;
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

    /// The share of TCP's packets, in and out, that went straight from or to a driver.
    pub fn direct_share(&self) -> f64 {
        let direct = self.get("requests") + self.get("replies");
        let all = self.get("tcp_send") + self.get("tcp_recv");
        direct as f64 / all.max(1) as f64
    }
}
