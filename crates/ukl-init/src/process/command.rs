//! How any process of the guest starts: its environment, its working directory and its user.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use rustix::process::{Gid, Uid};
use rustix::thread;
use ukl_protocol::Boot;

use super::main_process;
use crate::bytes::{os_str, path};
use crate::system::accounts::User;

/// The variable that gives an ordinary process the application's pid.
const PID_VARIABLE: &str = "UKL_APP_PID";

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/ukl";

/// A program and its arguments, with the application's environment.
/// `user` is whom it will run as, if not root.
pub fn new(boot: &Boot, user: Option<&User>, words: &[impl AsRef<[u8]>]) -> Result<Command> {
    let (program, args) = words.split_first().context("there is no command")?;
    let home = user.map_or("/root", |user| &user.home);
    let mut command = Command::new(os_str(program.as_ref()));
    command.args(args.iter().map(|arg| os_str(arg.as_ref())));
    command.env_clear().env("PATH", DEFAULT_PATH).env("HOME", home);
    if !boot.root.is_empty() {
        command.env("HOSTNAME", &boot.names.hostname);
    }
    command.envs(boot.env.iter().map(|(key, value)| (os_str(key), os_str(value))));
    Ok(command)
}

/// An ordinary process of root's, which is told the application's pid.
pub fn beside_application(boot: &Boot, words: &[impl AsRef<[u8]>]) -> Result<Command> {
    let mut command = new(boot, None, words)?;
    command.env(PID_VARIABLE, main_process::pid().to_string());
    Ok(command)
}

/// The application's command.
pub fn words_of_application(boot: &Boot, mut notes: impl Write) -> io::Result<Vec<&[u8]>> {
    let mut words: Vec<_> = boot.command.iter().map(Vec::as_slice).collect();
    let Some(place) = boot.default_program else { return Ok(words) };
    let [default, first, ..] = words[place..] else { return Ok(words) };
    if can_find(boot, first) {
        words.remove(place);
    } else if !first.starts_with(b"-") {
        let (default, first) = (os_str(default).display(), os_str(first).display());
        writeln!(notes, "ukl: the image has no program `{first}`, so that goes to {default}")?;
    }
    Ok(words)
}

/// Whether [`new`] would find `program`.
pub fn can_find(boot: &Boot, program: &[u8]) -> bool {
    let is_program = |path: PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if program.contains(&b'/') {
        return is_program(workdir(boot).join(path(program)));
    }
    let search_path = match boot.env.iter().rfind(|(key, _)| key == b"PATH") {
        Some((_, value)) => value,
        None => DEFAULT_PATH.as_bytes(),
    };
    let mut folders = search_path.split(|&byte| byte == b':');
    folders.any(|folder| is_program(workdir(boot).join(path(folder)).join(path(program))))
}

pub fn workdir(boot: &Boot) -> &Path {
    if boot.workdir.is_empty() { Path::new("/") } else { path(&boot.workdir) }
}

/// Has `command` run as `user`, if there is one.
pub fn run_as(command: &mut Command, user: Option<User>) {
    if let Some(user) = user {
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(move || become_user(&user)) };
    }
}

/// Makes a process `user`'s, between its fork and its exec. This neither allocates nor locks.
pub fn become_user(user: &User) -> io::Result<()> {
    thread::set_thread_groups(&user.groups)?;
    thread::set_thread_gid(Gid::from_raw(user.group))?;
    Ok(thread::set_thread_uid(Uid::from_raw(user.id))?)
}
