//! Running the tool, and the programs that the tests give it.

// Each test program uses only some of this.
#![allow(dead_code)]

pub mod guests;
pub mod image;
pub mod released;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const MODES: [&str; 4] = ["linux", "base", "bypass", "shortcut"];

/// What the tool says of a kernel's warning or bug report. That leaves the status alone, so the
/// helpers here look for it, and fail the test.
pub const KERNEL_WARNING: &str = "the guest's kernel reported:";

#[track_caller]
fn assert_no_kernel_warning(stderr: &str) {
    assert!(!stderr.contains(KERNEL_WARNING), "{stderr}");
}

/// The tool, with `words` split at spaces.
pub fn ukl(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-ukl"));
    command.args(words.split_whitespace()).stdin(Stdio::null());
    command
}

/// `run APP`, with a deadline.
pub fn run(app: impl AsRef<OsStr>, words: &str) -> Command {
    let mut command = ukl("run --timeout 300");
    command.arg(app).args(words.split_whitespace());
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

pub trait Expect {
    /// Runs it, and requires this status.
    fn exits(&mut self, status: i32) -> Output;

    /// Its standard output, after success.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        text(&self.exits(0).stdout)
    }

    /// Requires the tool's own failure, no output, and these parts in the message.
    #[track_caller]
    fn refuses(&mut self, parts: &[&str]) -> String {
        let output = self.exits(125);
        assert_eq!(text(&output.stdout), "");
        assert_has(&text(&output.stderr), parts);
        text(&output.stderr)
    }
}

impl Expect for Command {
    #[track_caller]
    fn exits(&mut self, status: i32) -> Output {
        let output = self.output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{self:?}\n{}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        assert_no_kernel_warning(&text(&output.stderr));
        output
    }
}

/// A temporary folder whose path has all that Kbuild, make, sh and QEMU dislike.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("caf\u{e9}, it's a $test:").tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `HOST:GUEST`, for a file in here.
    pub fn mapping(&self, name: &str, guest: &str) -> String {
        format!("{}:{guest}", self.join(name).display())
    }
}

/// The root of the repository.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The sources that the tool under test builds from.
pub fn origins() -> ukl_build::Origins {
    let origin = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
    ukl_build::Origins {
        linux: origin("UKL_LINUX_SOURCE"),
        glibc: origin("UKL_GLIBC_SOURCE"),
        reviewed: std::env::var_os("UKL_REVIEWED").map(Into::into),
        mirror: std::env::var("UKL_MIRROR").ok(),
    }
}

/// tests/guest/probe.c, which does what its first argument says, and only in ring 0.
pub fn probe() -> PathBuf {
    guest_source("probe.c")
}

/// A C file of tests/guest.
pub fn guest_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/guest").join(name)
}

/// Runs a shell script in `folder`, where `cargo ukl` is the tool under test.
pub fn shell(folder: &Path, script: &str) -> Command {
    let tool = Path::new(env!("CARGO_BIN_EXE_cargo-ukl"));
    let mut path = vec![tool.parent().unwrap().to_owned()];
    path.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap()));
    path.push("/usr/sbin".into());
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder).stdin(Stdio::null());
    shell.env("PATH", std::env::join_paths(path).unwrap()).env("no_proxy", "*");
    shell
}

/// For `--beside`: an ordinary process that sleeps until the guest stops, and then prints
/// /proc/ukl.
pub const COUNTERS: &str =
    "trap 'while read l; do echo $l; done </proc/ukl; exit' TERM; read l </dev/ptmx";

/// For `--under`: prints /proc/ukl once the application has ended.
pub const THEN_COUNTERS: &str = r#"/bin/sh -c '"$@"; while read l; do echo $l; done </proc/ukl' -"#;

/// A counter in text that holds /proc/ukl, or 0.
pub fn counter(text: &str, name: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
}

/// The body of a page on loopback, or nothing.
pub fn fetch(port: u16, path: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "-m", "100", &format!("http://127.0.0.1:{port}{path}")]);
    text(&curl.output().unwrap().stdout)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// How a run in the background ended.
#[derive(Debug)]
pub struct Ending {
    /// `None` if a signal killed it.
    pub status: Option<i32>,
    /// What `expect_line` had not read.
    pub stdout: String,
    pub stderr: String,
}

/// A run in the background, which is killed on drop.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// Reads standard output up to the next line that has `part`, and returns that line.
    #[track_caller]
    pub fn expect_line(&mut self, part: &str) -> String {
        for line in (&mut self.stdout).lines() {
            let line = line.unwrap();
            if line.contains(part) {
                return line;
            }
        }
        panic!("`{part}` never came: {:?}", self.finish())
    }

    /// Reads standard error up to the next line that has `part`.
    #[track_caller]
    pub fn expect_error_line(&mut self, part: &str) {
        let mut lines = (&mut self.stderr).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains(part)), "`{part}` never came");
    }

    pub fn signal(&self, signal: Signal) {
        send_signal(self.child.id(), signal);
    }

    /// Waits for it to end.
    pub fn finish(&mut self) -> Ending {
        let mut stdout = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        let status = self.child.wait().unwrap().code();
        assert_no_kernel_warning(&stderr);
        Ending { status, stdout, stderr }
    }

    /// The id of its QEMU, which is its only child.
    pub fn qemu(&self) -> u32 {
        let parent_line = format!("\nPPid:\t{}\n", self.child.id());
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let Ok(pid) = entry.file_name().to_string_lossy().parse() else { continue };
            let status = fs::read_to_string(entry.path().join("status")).unwrap_or_default();
            if status.contains(&parent_line) {
                return pid;
            }
        }
        panic!("no QEMU is running")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Polls until `condition` holds. The limit is a deadline, not a measure of speed.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    for _ in 0..30_000 {
        if condition() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    panic!("the condition never held");
}

/// Sends `signal` to a process that the test has started, itself or through the tool.
pub fn send_signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Whether the process is gone, or is a zombie.
pub fn has_ended(pid: u32) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat.contains(") Z "),
        Err(_) => true,
    }
}
