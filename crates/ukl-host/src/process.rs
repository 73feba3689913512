//! The one place that starts processes.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, getpid, getppid, kill_process_group};

use crate::{Event, Progress, files, interrupt};

const POLL: Duration = Duration::from_millis(100);

/// What an outer make or cargo leaves behind, which would steer a nested build.
const INHERITED: [&str; 5] = ["MAKEFLAGS", "MFLAGS", "MAKELEVEL", "CARGO_MAKEFLAGS", "LANGUAGE"];

/// A command whose messages are in English, so that errors can be found in them.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LC_ALL", "C").stdin(Stdio::null());
    for name in INHERITED {
        command.env_remove(name);
    }
    command
}

/// A command that sees none of the user's compiler settings, for results that are cached.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = command(program);
    command.env_clear().env("LC_ALL", "C");
    for name in ["PATH", "HOME", "TMPDIR"] {
        if let Some(value) = std::env::var_os(name) {
            command.env(name, value);
        }
    }
    command
}

/// The `-j` flag for this machine.
pub fn make_jobs() -> String {
    format!("-j{}", thread::available_parallelism().map_or(1, usize::from))
}

/// Runs a short command and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {}", name(command)))?;
    interrupt::check()?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        bail!("{} failed ({}): {}", name(command), output.status, errors.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A child in its own process group, which ends when this is dropped.
pub struct Group {
    child: Child,
    signal: Signal,
}

impl Group {
    /// Starts `command`. It gets `signal` on drop, or if the calling thread dies first.
    pub fn spawn(command: &mut Command, signal: Signal) -> Result<Self> {
        let parent = getpid();
        let die_with_parent = move || {
            rustix::process::set_parent_process_death_signal(Some(signal))?;
            // The parent may have died before the request was made.
            if getppid() == Some(parent) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
        };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.process_group(0).pre_exec(die_with_parent) };
        let child = command.spawn().with_context(|| format!("cannot run {}", name(command)))?;
        Ok(Self { child, signal })
    }

    /// The child.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be somebody else's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), self.signal);
            let _ = self.child.wait();
        }
    }
}

/// One stage of a build, whose commands share a log.
pub struct Job<'a> {
    log: File,
    log_path: PathBuf,
    progress: &'a dyn Progress,
}

impl<'a> Job<'a> {
    /// Runs `work` as a stage called `title`, with a new log at `log_path`.
    pub fn stage<T>(
        title: &str,
        log_path: PathBuf,
        progress: &'a dyn Progress,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        files::write(&log_path, "")?;
        let log = File::options().append(true).open(&log_path)?;
        progress.event(Event::Begin(title));
        let result = work(&Self { log, log_path, progress });
        progress.event(Event::End { ok: result.is_ok() });
        result
    }

    /// The log's path.
    pub fn log_path(&self) -> &Path {
        &self.log_path
    }

    /// Runs a command to its end. A failure quotes its first error and names the log.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.run_reading(command, Some)
    }

    /// Like [`Job::run`], but each line goes through `filter` on its way to the log.
    pub fn run_reading(
        &self,
        command: &mut Command,
        mut filter: impl FnMut(String) -> Option<String>,
    ) -> Result<()> {
        writeln!(&self.log, "$ {command:?}")?;
        let (reader, writer) = std::io::pipe()?;
        command.stdout(writer.try_clone()?).stderr(writer);
        let mut group = Group::spawn(command, Signal::TERM)?;
        // The command holds the pipe open until these are replaced.
        command.stdout(Stdio::null()).stderr(Stdio::null());

        let lines = read_lines(reader);
        let mut logged = Vec::new();
        loop {
            interrupt::check()?;
            let line = match lines.recv_timeout(POLL) {
                Ok(line) => line,
                Err(RecvTimeoutError::Disconnected) => break,
                // A daemon that it started, such as a compiler cache, may keep the pipe open.
                Err(RecvTimeoutError::Timeout) if group.child().try_wait()?.is_some() => break,
                Err(RecvTimeoutError::Timeout) => continue,
            };
            if let Some(text) = filter(line) {
                writeln!(&self.log, "{text}")?;
                self.progress.event(Event::Detail(text.lines().next().unwrap_or_default()));
                logged.extend(text.lines().map(str::to_owned));
            }
        }
        let status = group.child().wait()?;
        if status.success() { Ok(()) } else { Err(self.failure(command, status, &logged)) }
    }

    fn failure(&self, command: &Command, status: ExitStatus, lines: &[String]) -> anyhow::Error {
        anyhow!(
            "{} failed ({status}):\n\n{}\n\nThe whole log is {}",
            name(command),
            first_error(lines).join("\n"),
            self.log_path.display()
        )
    }
}

/// Reads on a thread of its own, so that the caller can stop waiting for a line.
fn read_lines(pipe: PipeReader) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            if sender.send(String::from_utf8_lossy(&line).into_owned()).is_err() {
                break;
            }
        }
    });
    receiver
}

/// The command's program, as a message names it.
fn name(command: &Command) -> String {
    let program = Path::new(command.get_program());
    format!("`{}`", program.file_name().unwrap_or_default().display())
}

/// The first line that reports an error, with those that explain it; or else the last lines.
fn first_error(lines: &[String]) -> &[String] {
    const MARKS: [&str; 7] = [
        "error:",
        "error[",
        "Error:",
        "undefined reference",
        "multiple definition",
        "cannot find",
        "FAILED",
    ];
    let is_error = |line: &String| MARKS.iter().any(|mark| line.contains(mark));
    match lines.iter().position(is_error) {
        Some(first) => {
            let explaining = lines[first + 1..].iter().take(5).take_while(|line| !is_error(line));
            &lines[first..=first + explaining.count()]
        }
        None => &lines[lines.len().saturating_sub(6)..],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Silent;

    #[test]
    fn a_failure_quotes_the_first_error_and_names_the_log() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("log");
        let script =
            "echo noise; echo 'a.c:1: error: first' >&2; seq 20; echo 'error: second'; exit 3";
        let run = |job: &Job| job.run(command("sh").args(["-c", script]));
        let message = Job::stage("test", log.clone(), &Silent, run).unwrap_err().to_string();

        assert!(message.contains("a.c:1: error: first"), "{message}");
        assert!(message.contains(log.to_str().unwrap()), "{message}");
        assert!(!message.contains("noise") && !message.contains("second"), "{message}");
        assert!(files::read_text(&log).unwrap().ends_with("error: second\n"));
    }
}
