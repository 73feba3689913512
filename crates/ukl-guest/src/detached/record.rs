//! A detached guest's folder: its lock, its record, and the socket to its supervisor.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use ukl_bundle::Bundle;
use ukl_bundle::invocation::{self, Invocation};
use ukl_bundle::state::{self, Phase, State};
use ukl_host::files;

use crate::name::{Name, state_folder};

/// The application's output and errors, and what the supervisor has to say.
pub const OUTPUT_LOG: &str = "output.log";
pub const KERNEL_LOG: &str = "kernel.log";
const CONTROL_SOCKET: &str = "control";
const BUNDLE_COPY: &str = "bundle";

/// The first byte on the control socket. A guest's supervisor may be of an earlier release, so
/// the numbers never change.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// The rest is a connection to the guest agent.
    Agent = 0,
    /// Ask the application to stop.
    Stop = 1,
    /// Kill the application.
    Kill = 2,
    /// Save the machine, in the folder whose path is the rest. The answer is why that has failed, or
    /// nothing.
    Save = 3,
    /// The same, and then stop it.
    SaveAndStop = 4,
    /// Send the application the signal whose number is the next byte. The answer is one byte.
    Signal = 5,
}

/// A name that this process holds.
pub struct Claim {
    name: Name,
    _lock: File,
}

impl Name {
    /// Every guest that has a record.
    pub fn all() -> Result<Vec<Self>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(guests_folder()?).into_iter().flatten().flatten() {
            if entry.path().join(state::FILE_NAME).exists() {
                names.extend(entry.file_name().to_string_lossy().parse().ok());
            }
        }
        names.sort();
        Ok(names)
    }

    /// Its record. One that says it is running, though its supervisor has gone, is [`Phase::Lost`].
    pub fn state(&self) -> Result<State> {
        // The lock is tested first, so that an ordinary end is never taken for a loss.
        let is_running = self.is_running()?;
        let path = self.folder()?.join(state::FILE_NAME);
        ensure!(path.exists(), "there is no guest named {self}; `ps` lists them");

        let remedy =
            if is_running { format!("`stop {self}` ends") } else { format!("`rm {self}` removes") };
        let mut state: State = serde_json::from_slice(&files::read(&path)?)
            .with_context(|| format!("{} is damaged; {remedy} the guest", path.display()))?;
        ensure!(state.version <= state::VERSION, "{self} was started by a later release");
        if !is_running && !matches!(state.phase, Phase::Exited(_)) {
            state.phase = Phase::Lost;
        }
        Ok(state)
    }

    pub(super) fn folder(&self) -> Result<PathBuf> {
        Ok(guests_folder()?.join(self.as_str()))
    }

    /// The running guest's bundle, unless its init is of an earlier release, and knows fewer requests.
    pub(super) fn current_bundle(&self) -> Result<Bundle> {
        let bundle = Bundle::read(&self.folder()?.join(BUNDLE_COPY))?;
        ensure!(
            !bundle.has_first_protocol(),
            "{self} was built by an earlier release; build it again"
        );
        Ok(bundle)
    }

    pub(super) fn is_running(&self) -> Result<bool> {
        let Ok(folder) = File::open(self.folder()?) else { return Ok(false) };
        Ok(matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Returns once the guest's supervisor has let go of its volumes and its name.
    pub(super) fn await_end(&self) -> Result<()> {
        Ok(File::open(self.folder()?)?.lock_shared()?)
    }

    /// Gives an order to the guest's supervisor. One that is running needs no record for that.
    pub(super) fn connect(&self, order: Order) -> Result<UnixStream> {
        if !self.is_running()? {
            let phase = self.state()?.phase;
            let why = if phase == Phase::Lost { ": its supervisor was killed" } else { "" };
            bail!("{self} is not running ({phase}{why}); `logs {self}` has its output");
        }
        let mut socket = self.open_control_socket(UnixStream::connect)?;
        socket.write_all(&[order as u8])?;
        Ok(socket)
    }

    /// A socket's path must be short, and the folder's may not be, so `open` gets one in /proc.
    fn open_control_socket<T>(&self, open: impl FnOnce(String) -> io::Result<T>) -> Result<T> {
        let folder = File::open(self.folder()?)?;
        open(format!("/proc/self/fd/{}/{CONTROL_SOCKET}", folder.as_raw_fd()))
            .with_context(|| format!("cannot reach the supervisor of {self}"))
    }
}

impl Order {
    /// The order with which a connection to the control socket begins, if it is one that we know.
    pub fn read(socket: &mut UnixStream) -> Option<Self> {
        let mut byte = [0];
        socket.read_exact(&mut byte).ok()?;
        let all =
            [Self::Agent, Self::Stop, Self::Kill, Self::Save, Self::SaveAndStop, Self::Signal];
        all.into_iter().find(|&order| order as u8 == byte[0])
    }
}

impl Claim {
    /// Takes `name`, unless a running guest has it.
    pub fn take(name: Name) -> Result<Self> {
        let folder = name.folder()?;
        // The control socket runs commands in the guest, so it is the user's alone.
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;

        // Others lock it for an instant, to look.
        let lock = File::open(&folder)?;
        for _ in 0..20 {
            if lock.try_lock().is_ok() {
                return Ok(Self { name, _lock: lock });
            }
            thread::sleep(Duration::from_millis(10));
        }
        bail!("the name {name} is in use; `stop {name}` ends that guest")
    }

    /// A copy of `bundle` that lasts, whatever becomes of the cache or of the user's folder. Unless
    /// `plan` resumes a snapshot, this process's own command is kept with it, for `start`.
    pub fn keep(&self, bundle: &Bundle, plan: &crate::Plan) -> Result<Bundle> {
        let folder = self.name.folder()?;
        files::remove(&folder.join(invocation::FILE_NAME))?;
        // `bundle` may be the copy itself.
        let draft = folder.join("bundle.new");
        files::remove(&draft)?;
        bundle.share_files(&draft)?;
        files::remove(&folder.join(BUNDLE_COPY))?;
        files::rename(&draft, &folder.join(BUNDLE_COPY))?;

        if plan.snapshot.is_none() {
            // Cargo passes the subcommand's own name first.
            let args = env::args_os().skip(1).skip_while(|word| word == "ukl");
            let mut invocation = Invocation::new(args.collect(), env::current_dir()?.into());
            let is_passed_on = |(name, value): &(OsString, OsString)| {
                plan.env.get(&name.clone().into()) == Some(&value.clone().into())
            };
            invocation.variables.extend(env::vars_os().filter(is_passed_on));
            invocation
                .secrets
                .extend(plan.secrets.iter().map(|secret| secret.source.clone().into()));
            invocation.write(&folder)?;
        }
        self.kept_bundle()
    }

    /// The copy that [`Claim::keep`] has made.
    pub fn kept_bundle(&self) -> Result<Bundle> {
        Bundle::read(&self.name.folder()?.join(BUNDLE_COPY))
    }

    pub(super) fn name(&self) -> &Name {
        &self.name
    }

    /// Opens the control socket, in place of any that an earlier guest of this name left.
    pub(super) fn listen(&self) -> Result<UnixListener> {
        files::remove(&self.name.folder()?.join(CONTROL_SOCKET))?;
        self.name.open_control_socket(UnixListener::bind)
    }
}

fn guests_folder() -> Result<PathBuf> {
    Ok(state_folder()?.join("guests"))
}
