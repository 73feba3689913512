//! How any process of the guest starts: its environment, its working directory and its user.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Gid, Uid};
use rustix::thread;
use ukl_protocol::Boot;

use super::main_process;
use crate::bytes::{os_str, path};
use crate::system::accounts::User;

/// The variable that gives an ordinary process the application's pid.
const PID_VARIABLE: &str = "UKL_APP_PID";

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/ukl";

/// A program and its arguments, with the application's environment, in a process group of its own.
/// `user` is whom it will run as, if not root.
pub fn new(boot: &Boot, user: Option<&User>, words: &[impl AsRef<[u8]>]) -> Result<Command> {
    let (program, args) = words.split_first().context("there is no command")?;
    let home = user.map_or("/root", |user| &user.home);
    let mut command = Command::new(os_str(program.as_ref()));
    command.args(args.iter().map(|arg| os_str(arg.as_ref())));
    command.env_clear().env("PATH", DEFAULT_PATH).env("HOME", home);
    command.envs(boot.env.iter().map(|(key, value)| (os_str(key), os_str(value))));
    command.process_group(0);
    Ok(command)
}

/// An ordinary process of root's, which is told the application's pid.
pub fn beside_application(boot: &Boot, words: &[impl AsRef<[u8]>]) -> Result<Command> {
    let mut command = new(boot, None, words)?;
    command.env(PID_VARIABLE, main_process::pid().to_string());
    Ok(command)
}

/// Whether [`new`] would find `program`.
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

pub fn workdir(boot: &Boot) -> &Path {
    if boot.workdir.is_empty() { Path::new("/") } else { path(&boot.workdir) }
}

/// Makes a process `user`'s, between its fork and its exec. This neither allocates nor locks.
pub fn become_user(user: &User) -> io::Result<()> {
    thread::set_thread_groups(&user.groups)?;
    thread::set_thread_gid(Gid::from_raw(user.group))?;
    Ok(thread::set_thread_uid(Uid::from_raw(user.id))?)
}
