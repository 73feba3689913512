//! Starting the application, with all that comes before it and runs beside it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::{env, fs, io};

use anyhow::{Context, Result};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use ukl_protocol::Boot;

use super::children::Child;
use super::lineage::Lineage;
use super::scripts::Scripts;
use super::streams::ChildEnds;
use super::{command, main_process};
use crate::system::accounts::User;
use crate::system::new_volumes::{self, SetUp};

/// A process that writes to this file runs each of the root's programs in ring 0.
const MAIN_PROCESS_FILE: &str = "/proc/ukl_main";

/// Runs the scripts that come first, then starts the application and the processes beside it.
pub fn start(boot: &Boot, streams: ChildEnds) -> Result<Child> {
    let user = User::of(boot)?;
    streams.give_to(user.as_ref().map(|user| user.id))?;
    // What the scripts print joins the application's standard error.
    let scripts = Scripts { boot, output: streams.stderr.try_clone()? };

    let set_up = SetUp::begin(boot, File::from(streams.stderr.try_clone()?))?;
    new_volumes::fill(boot, user.as_ref())?;
    enter_workdir(boot, user.as_ref())?;
    scripts.run_startup()?;
    if let Some(set_up) = set_up {
        scripts.run_setup(user.as_ref())?;
        set_up.finish()?;
    }

    let application = spawn_application(boot, user, streams)?;
    main_process::appoint(&application);
    scripts.start_beside()?;
    Ok(application)
}

/// Children inherit init's working directory. Setting it for each would need sockets, which a
/// kernel may lack.
fn enter_workdir(boot: &Boot, user: Option<&User>) -> Result<()> {
    let workdir = command::workdir(boot);
    if !workdir.exists() {
        let failure = || format!("cannot create {}", workdir.display());
        fs::create_dir_all(workdir).with_context(failure)?;
        if let Some(user) = user {
            chown(workdir, Some(user.id), Some(user.group)).with_context(failure)?;
        }
    }
    env::set_current_dir(workdir).with_context(|| format!("cannot enter {}", workdir.display()))
}

fn spawn_application(boot: &Boot, user: Option<User>, streams: ChildEnds) -> Result<Child> {
    let words = command::words_of_application(boot, File::from(streams.stderr.try_clone()?))?;
    let mut application = command::new(boot, user.as_ref(), &words)?;
    streams.attach_to(&mut application);

    let open_main_file = || File::options().write(true).open(MAIN_PROCESS_FILE);
    let main_file =
        boot.main_process.then(open_main_file).transpose().context(MAIN_PROCESS_FILE)?;
    if !boot.limits.is_empty() || user.is_some() || main_file.is_some() {
        // The main process needs no capability to keep its right.
        let launcher = boot.launcher && !boot.main_process;
        let preparation = Preparation { main_file, limits: boot.limits.clone(), user, launcher };
        // SAFETY: the closure makes only system calls, and neither allocates nor locks.
        unsafe { application.pre_exec(move || preparation.apply()) };
    }
    Child::spawn_as(Lineage::Application, &mut application)
}

/// What the application's process does to itself, before its exec.
struct Preparation {
    main_file: Option<File>,
    limits: Vec<(u32, u64)>,
    user: Option<User>,
    launcher: bool,
}

impl Preparation {
    fn apply(&self) -> io::Result<()> {
        if let Some(mut file) = self.main_file.as_ref() {
            file.write_all(b"1")?;
        }
        for &(resource, limit) in &self.limits {
            let limit = libc::rlimit { rlim_cur: limit, rlim_max: limit };
            // SAFETY: the call only reads the structure.
            if unsafe { libc::setrlimit(resource, &limit) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some(user) = &self.user {
            thread::set_keep_capabilities(true)?;
            command::become_user(user)?;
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
