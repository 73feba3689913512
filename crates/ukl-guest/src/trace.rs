//! Recording what an application and its children ask of the kernel, with the host's strace.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use ukl_bundle::Learned;

use crate::{Flags, Streams};

/// The trace takes the place of standard output, which joins standard error. With `-D`, the
/// application stays the process that gets the signals.
const UNDER: &str =
    r#"/bin/sh -c 'exec 3>&1 1>&2; exec strace -D -f -qq -s 0 -o /dev/fd/3 "$@"' -"#;

const KERNEL_FOLDERS: [&str; 3] = ["/dev/", "/proc/", "/sys/"];

/// Reads strace's output as it comes. A clone adds to the same record.
#[derive(Clone)]
pub struct Trace(Arc<Mutex<State>>);

struct State {
    learned: Learned,
    /// The line that has not ended yet.
    line: Vec<u8>,
}

impl Trace {
    /// One that adds to `learned`.
    pub fn new(learned: Learned) -> Self {
        Self(Arc::new(Mutex::new(State { learned, line: Vec::new() })))
    }

    /// `flags`, with the application traced.
    pub fn flags(mut flags: Flags) -> Flags {
        flags.programs.extend(["/bin/sh", "strace"].map(String::from));
        Flags { under: Some(UNDER.into()), ..flags }
    }

    /// The streams for a guest of those flags.
    pub fn streams(&self) -> Streams {
        Streams { output: Box::new(self.clone()), ..Streams::inherit() }
    }

    /// All that has been seen.
    pub fn learned(&self) -> Learned {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).learned.clone()
    }
}

impl Write for Trace {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let State { learned, line } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend(piece);
            if line.ends_with(b"\n") {
                note(learned, &String::from_utf8_lossy(line));
                line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A call's line is `PID NAME(ARGUMENTS`, and more. Other lines tell of signals and of results.
fn note(learned: &mut Learned, line: &str) {
    let call = line.trim_start_matches(|first: char| first.is_ascii_digit() || first == ' ');
    let Some((name, arguments)) = call.split_once('(') else { return };
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return;
    }
    learned.calls.insert(name.to_owned());

    match name {
        "socket" | "socketpair" => {
            learned.sockets.extend(arguments.split(',').next().map(String::from))
        }
        "setsockopt" if arguments.contains("TCP_ULP") => learned.sockets.extend(["TCP_ULP".into()]),
        _ => {}
    }
    let path = arguments.split('"').nth(1).unwrap_or_default();
    if KERNEL_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
        learned.files.insert(without_pid(path));
    }
}

fn without_pid(path: &str) -> String {
    let is_pid = |part: &str| path.starts_with("/proc/") && part.parse::<u32>().is_ok();
    let parts: Vec<_> =
        path.split('/').map(|part| if is_pid(part) { "self" } else { part }).collect();
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_sockets_and_the_kernel_s_files_are_picked_out() {
        let text = "40    socket(AF_INET6, SOCK_STREAM, IPPROTO_IP) = 3\n\
                    41    openat(AT_FDCWD, \"/proc/41/smaps\", O_RDONLY <unfinished ...>\n\
                    40    --- SIGCHLD {si_signo=SIGCHLD (x)} ---\n\
                    41    <... openat resumed>) = -1 ENOENT (No such file or directory)\n\
                    40    access(\"/etc/hosts\", R_OK) = 0\n";
        let mut trace = Trace::new(Learned::default());
        text.as_bytes().chunks(7).for_each(|chunk| trace.write_all(chunk).unwrap());

        let Learned { calls, sockets, files, .. } = trace.learned();
        assert_eq!(Vec::from_iter(calls), ["access", "openat", "socket"]);
        assert_eq!(Vec::from_iter(sockets), ["AF_INET6"]);
        assert_eq!(Vec::from_iter(files), ["/proc/self/smaps"]);
    }
}
