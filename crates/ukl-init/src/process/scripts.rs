//! The shell commands that run before the application, and beside it.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ukl_protocol::{Boot, Exit};

use super::children::Child;
use super::command;
use crate::bytes::os_str;
use crate::system::accounts::User;

/// A boot's scripts, and where they print.
pub struct Scripts<'a> {
    pub boot: &'a Boot,
    pub output: OwnedFd,
}

impl Scripts<'_> {
    /// Runs those of every boot, as root.
    pub fn run_startup(&self) -> Result<()> {
        for script in &self.boot.startup {
            let shell = command::new(self.boot, None, &shell_words(script))?;
            self.run(shell, "start-up script", script)?;
        }
        Ok(())
    }

    /// Runs those for new volumes, as `user`. They get no second chance, so each line must succeed.
    pub fn run_setup(&self, user: Option<&User>) -> Result<()> {
        for script in &self.boot.setup {
            let mut shell = command::new(self.boot, user, &[&b"/bin/sh"[..], b"-ec", script])?;
            command::run_as(&mut shell, user.cloned());
            self.run(shell, "set-up step", script)?;
        }
        Ok(())
    }

    /// Starts those that run beside the application.
    pub fn start_beside(&self) -> Result<()> {
        for script in &self.boot.beside {
            self.spawn(command::beside_application(self.boot, &shell_words(script))?)?;
        }
        Ok(())
    }

    fn run(&self, shell: Command, kind: &str, script: &[u8]) -> Result<()> {
        let exit = self.spawn(shell)?.wait()?;
        let script = os_str(script).display();
        ensure!(
            exit == Exit::Code(0),
            "the {kind} `{script}` failed with status {}",
            exit.status()
        );
        Ok(())
    }

    fn spawn(&self, mut shell: Command) -> Result<Child> {
        shell.process_group(0).stdin(Stdio::null());
        shell.stdout(self.output.try_clone()?).stderr(self.output.try_clone()?);
        Child::spawn(&mut shell)
    }
}

fn shell_words(script: &[u8]) -> [&[u8]; 3] {
    [b"/bin/sh", b"-c", script]
}
