//! What a guest has used of its CPUs, its memory and its network, as its kernel says.

/// The columns of /proc/stat. Those after them are counted in these too.
const CPU_STATES: [&str; 8] =
    ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];
const TICKS_PER_SECOND: f64 = 100.0;

/// A guest's totals since it booted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// The seconds that its CPUs have spent in each state. The application's own code is `user`.
    pub cpu_seconds: Vec<(&'static str, f64)>,
    /// The bytes that its kernel manages.
    pub memory_total: u64,
    /// Those of them that programs could still have.
    pub memory_available: u64,
    /// Its network interfaces.
    pub interfaces: Vec<Interface>,
}

/// One network interface's totals.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// Its name in the guest.
    pub name: String,
    /// What it has received.
    pub received: Traffic,
    /// What it has sent.
    pub sent: Traffic,
}

/// The frames in one direction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traffic {
    /// Their bytes.
    pub bytes: u64,
    /// Their number.
    pub packets: u64,
    /// The number that were dropped.
    pub dropped: u64,
}

impl Usage {
    /// Reads the text of /proc/stat, /proc/meminfo and /proc/net/dev.
    pub(crate) fn parse(cpu: &str, memory: &str, network: &str) -> Self {
        let seconds = numbers_after("cpu ", cpu).into_iter().map(|n| n as f64 / TICKS_PER_SECOND);
        let bytes =
            |name| numbers_after(name, memory).first().map_or(0, |kibibytes| kibibytes << 10);
        Self {
            cpu_seconds: CPU_STATES.into_iter().zip(seconds).collect(),
            memory_total: bytes("MemTotal:"),
            memory_available: bytes("MemAvailable:"),
            interfaces: network.lines().filter_map(Interface::parse).collect(),
        }
    }
}

impl Interface {
    /// A line has eight columns for each direction.
    fn parse(line: &str) -> Option<Self> {
        let (name, columns) = line.split_once(':')?;
        let numbers = numbers_after("", columns);
        let traffic = |first: usize| match numbers.get(first..)? {
            &[bytes, packets, _errors, dropped, ..] => Some(Traffic { bytes, packets, dropped }),
            _ => None,
        };
        Some(Self { name: name.trim().to_owned(), received: traffic(0)?, sent: traffic(8)? })
    }
}

/// The numbers on the first line of `text` that begins with `start`.
fn numbers_after(start: &str, text: &str) -> Vec<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(start)).unwrap_or_default();
    rest.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_is_read_in_its_own_unit() {
        let usage = Usage::parse(
            "cpu  150 0 25 1000 0 0 3 0 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n",
            "MemTotal:  200 kB\nMemFree: 1 kB\nMemAvailable:  100 kB\n",
            "Inter-| Receive\n face |bytes\n  eth0: 900 9 0 1 0 0 0 0 700 7 0 2 0 0 0 0\n",
        );
        assert_eq!(usage.cpu_seconds[..3], [("user", 1.5), ("nice", 0.0), ("system", 0.25)]);
        assert_eq!((usage.memory_total, usage.memory_available), (204_800, 102_400));
        let received = Traffic { bytes: 900, packets: 9, dropped: 1 };
        let sent = Traffic { bytes: 700, packets: 7, dropped: 2 };
        assert_eq!(usage.interfaces, [Interface { name: "eth0".into(), received, sent }]);
    }
}
