//! The processes that a boot asks for: start-up scripts, the application, and the ordinary
//! processes beside it.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use ukl_protocol::{Boot, Exit};

use super::children::Child;
use super::streams::ChildEnds;
use crate::bytes::{os_str, path};

/// The variable that gives an ordinary process the application's pid.
pub const PID_VARIABLE: &str = "UKL_APP_PID";

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/ukl";

/// Runs the start-up scripts, then starts the application and the processes beside it.
pub fn start(boot: &Boot, streams: ChildEnds) -> Result<Child> {
    enter_workdir(boot)?;
    // What the scripts print joins the application's standard error.
    let script_output = streams.stderr.try_clone()?;

    for script in &boot.startup {
        let exit = Child::spawn(&mut shell(boot, script, &script_output)?)?.wait()?;
        ensure!(
            exit == Exit::Code(0),
            "the start-up script `{}` failed with status {}",
            os_str(script).display(),
            exit.status()
        );
    }

    let application = spawn_application(boot, streams)?;

    for script in &boot.beside {
        let mut beside = shell(boot, script, &script_output)?;
        Child::spawn(beside.env(PID_VARIABLE, application.pid.to_string()))?;
    }
    Ok(application)
}

/// A program and its arguments, with the application's environment, in a process group of its own.
pub fn command(boot: &Boot, words: &[impl AsRef<[u8]>]) -> Result<Command> {
    let (program, args) = words.split_first().context("there is no command")?;
    let mut command = Command::new(os_str(program.as_ref()));
    command.args(args.iter().map(|arg| os_str(arg.as_ref())));
    command.env_clear().env("PATH", DEFAULT_PATH).env("HOME", "/root");
    command.envs(boot.env.iter().map(|(key, value)| (os_str(key), os_str(value))));
    command.process_group(0);
    Ok(command)
}

/// Whether [`command`] would find `program`.
pub fn can_find(boot: &Boot, program: &[u8]) -> bool {
    if program.contains(&b'/') {
        return workdir(boot).join(path(program)).is_file();
    }
    let search_path = match boot.env.iter().rfind(|(key, _)| key == b"PATH") {
        Some((_, value)) => value,
        None => DEFAULT_PATH.as_bytes(),
    };
    let mut folders = search_path.split(|&byte| byte == b':');
    folders.any(|folder| workdir(boot).join(path(folder)).join(path(program)).is_file())
}

fn workdir(boot: &Boot) -> &Path {
    if boot.workdir.is_empty() { Path::new("/") } else { path(&boot.workdir) }
}

/// Children inherit init's working directory. Setting it for each would need sockets, which a
/// kernel may lack.
fn enter_workdir(boot: &Boot) -> Result<()> {
    let workdir = workdir(boot);
    fs::create_dir_all(workdir).with_context(|| format!("cannot create {}", workdir.display()))?;
    env::set_current_dir(workdir).with_context(|| format!("cannot enter {}", workdir.display()))
}

fn shell(boot: &Boot, script: &[u8], output: &OwnedFd) -> Result<Command> {
    let mut shell = command(boot, &[b"/bin/sh".as_slice(), b"-c", script])?;
    shell.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    Ok(shell)
}

fn spawn_application(boot: &Boot, streams: ChildEnds) -> Result<Child> {
    let mut application = command(boot, &boot.command)?;
    streams.attach_to(&mut application);
    if !boot.limits.is_empty() || boot.user.is_some() {
        let restrictions =
            Restrictions { limits: boot.limits.clone(), user: boot.user, launcher: boot.launcher };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { application.pre_exec(move || restrictions.apply()) };
    }
    Child::spawn(&mut application)
}

/// The fields of [`Boot`] that the application's process applies to itself, before its exec.
struct Restrictions {
    limits: Vec<(u32, u64)>,
    user: Option<(u32, u32)>,
    launcher: bool,
}

impl Restrictions {
    fn apply(&self) -> io::Result<()> {
        for &(resource, limit) in &self.limits {
            let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
            // SAFETY: the call only reads the structure.
            if unsafe { libc::setrlimit(resource, &limit) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some((uid, gid)) = self.user {
            thread::set_keep_capabilities(true)?;
            thread::set_thread_groups(&[])?;
            thread::set_thread_gid(Gid::from_raw(gid))?;
            thread::set_thread_uid(Uid::from_raw(uid))?;
            self.keep_right_to_enter_ring_0()?;
        }
        Ok(())
    }

    /// Entering ring 0 needs one capability, which the exec itself then drops. A launcher execs
    /// the application later, so for it the capability is made to survive.
    fn keep_right_to_enter_ring_0(&self) -> io::Result<()> {
        let effective = CapabilitySet::SYS_MODULE;
        let inheritable = if self.launcher { effective } else { CapabilitySet::empty() };
        let permitted = thread::capabilities(None)?.permitted;
        thread::set_capabilities(None, CapabilitySets { effective, permitted, inheritable })?;
        if self.launcher {
            thread::configure_capability_in_ambient_set(effective, true)?;
        }
        Ok(())
    }
}
