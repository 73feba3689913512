//! How a test ended, as guest/runner.c reports it.

use std::collections::BTreeMap;
use std::fmt;

/// What glibc's test driver prints when its limit ends a test. Its other messages that begin with
/// "Timed out" are for a test that had crashed, stopped or exited by then.
const DRIVER_TIMEOUT: &str = "Timed out: killed the child process";

/// What glibc's tests and Linux's selftests put in the line for a check that has failed.
const FAILURE_MARKS: [&str; 4] = ["error: ", "FAIL", "not ok ", "Bail out!"];

/// The runner keeps this many bytes of a test's output.
const MAX_OUTPUT: usize = 262144;

/// How each test ended, by name.
pub type Verdicts = BTreeMap<String, Verdict>;

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// `exit N`, `signal N` or `timeout`.
    pub status: String,
    pub output: String,
}

impl Verdict {
    pub fn passed(&self) -> bool {
        self.status == "exit 0"
    }

    /// Whether it ran out of time, and had found nothing wrong until then. No other failure can be
    /// put down to a busy host.
    pub fn only_missed_its_deadline(&self) -> bool {
        let driver_timed_out =
            self.status == "exit 1" && self.output.lines().any(|line| line == DRIVER_TIMEOUT);
        let has_failed_check = FAILURE_MARKS.iter().any(|mark| self.output.contains(mark));
        let may_hide_one = self.output.len() >= MAX_OUTPUT;
        (self.status == "timeout" || driver_timed_out) && !has_failed_check && !may_hide_one
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.status, self.output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_retried(status: &str, output: &str) -> bool {
        Verdict { status: status.into(), output: output.into() }.only_missed_its_deadline()
    }

    #[test]
    fn a_deadline_of_the_runner_or_of_glibcs_driver_is_retried() {
        assert!(is_retried("timeout", "[RUN]\tsigaltstack\n"));
        assert!(is_retried("exit 1", &format!("started\n{DRIVER_TIMEOUT}\nTermination time: 1\n")));
    }

    #[test]
    fn a_crash_is_never_retried() {
        assert!(!is_retried("signal 11", ""));
        assert!(!is_retried("signal 9", ""));
        assert!(!is_retried("signal 6", DRIVER_TIMEOUT));
        assert!(!is_retried("exit 1", "Didn't expect signal from child: got `Aborted'\n"));
        assert!(!is_retried("exit 1", "Timed out: the child process got signal Aborted\n"));
    }

    #[test]
    fn a_wrong_result_is_never_retried_even_if_time_then_ran_out() {
        assert!(!is_retried("exit 1", "sem_timedwait: Connection timed out\n"));
        assert!(!is_retried("exit 1", &format!("{DRIVER_TIMEOUT} but it exited 1\n")));
        assert!(!is_retried("exit 1", &format!("error: tst-a.c:9: not true\n{DRIVER_TIMEOUT}\n")));
        assert!(!is_retried("timeout", "[FAIL]\tThe flags are wrong\n"));
        assert!(!is_retried("timeout", "not ok 2 futex_wait\n"));
    }

    #[test]
    fn output_that_the_runner_has_cut_short_may_hide_a_wrong_result() {
        let runner = include_str!("../../guest/runner.c");
        assert!(runner.contains(&format!("#define MAX_OUTPUT {MAX_OUTPUT}\n")));
        assert!(!is_retried("timeout", &".".repeat(MAX_OUTPUT)));
    }
}
