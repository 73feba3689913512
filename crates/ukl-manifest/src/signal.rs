//! A signal, as `kill` and a container image's STOPSIGNAL name one.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::as_text;

/// Those of x86-64, from number 1.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

/// The real-time signals, as glibc counts them.
const FIRST_REAL_TIME: i32 = 34;
const LAST: i32 = 64;

/// A signal's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Signal(pub i32);

as_text!(Signal);

impl Signal {
    fn parse(text: &str) -> Option<i32> {
        let text = text.to_ascii_uppercase();
        let name = text.strip_prefix("SIG").unwrap_or(&text);
        let offset = |text: &str| if text.is_empty() { Some(0) } else { text.parse::<i8>().ok() };
        if let Some(rest) = name.strip_prefix("RTMIN") {
            return Some(FIRST_REAL_TIME + i32::from(offset(rest)?));
        }
        if let Some(rest) = name.strip_prefix("RTMAX") {
            return Some(LAST + i32::from(offset(rest)?));
        }
        (1..)
            .zip(NAMES)
            .find(|(_, known)| *known == name)
            .map(|(number, _)| number)
            .or(name.parse().ok())
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = Self::parse(text).filter(|number| (1..=LAST).contains(number));
        number.map(Self).ok_or_else(|| {
            format!("`{text}` is not a signal: write one such as TERM, SIGQUIT or 15")
        })
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match NAMES.get((self.0 - 1) as usize) {
            Some(name) => write!(f, "SIG{name}"),
            None => write!(f, "{}", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_read_as_docker_reads_them() {
        for (text, number) in
            [("SIGQUIT", 3), ("winch", 28), ("9", 9), ("SIGRTMIN+3", 37), ("RTMAX", 64)]
        {
            assert_eq!(text.parse(), Ok(Signal(number)));
            assert_eq!(Signal(number).to_string().parse(), Ok(Signal(number)));
        }
        for text in ["", "0", "65", "SIGNONE", "RTMAX+1"] {
            assert!(text.parse::<Signal>().is_err(), "{text}");
        }
    }
}
