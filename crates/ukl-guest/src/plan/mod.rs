//! The plan: all that a guest is, as plain data.

mod json;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::num::NonZeroU8;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{PathBuf, absolute};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use ukl_bundle::HealthCheck;
use ukl_bundle::snapshot::{Hardware, Snapshot};
use ukl_manifest::{Feature, GuestPath, Limit, Publish, Restart, Signal, Size, Workdir};
use ukl_protocol::{Addressing, Bytes};
use ukl_vm::{Accel, Card, Clock};

use crate::Name;

/// With the other devices, these fit on a PCI bus.
const MAX_SHARES: usize = 16;

/// A guest, with every setting decided.
///
/// A plan is made before the build, and names no bundle. So one plan can run the same application
/// in several modes, and can say what a specialised kernel must keep.
#[derive(Clone, Debug, Serialize)]
pub struct Plan {
    /// The program and its first arguments. Without any, that is the application's own path.
    pub entrypoint: Vec<Text>,
    /// The arguments after those.
    pub args: Vec<Text>,
    /// A shell command through which the entrypoint is started, such as a tracer.
    pub under: Option<Text>,
    /// Whether the first process only starts the application, and so keeps the right to do so.
    pub launcher: bool,
    /// The variables, besides init's `PATH` and `HOME`.
    pub env: BTreeMap<Text, Text>,
    /// The working directory, if not `/`.
    pub workdir: Option<Workdir>,
    /// The application's user and group, if not root's.
    pub user: Option<(u32, u32)>,
    /// The application's supplementary groups.
    pub groups: Vec<u32>,
    /// The application's resource limits. -1 means none.
    pub limits: BTreeMap<Limit, i64>,

    /// Values for /proc/sys.
    pub sysctls: BTreeMap<String, String>,
    /// Shell commands that must succeed before the application starts.
    pub startup: Vec<Text>,
    /// Shell commands that prepare new volumes, as the application's user.
    pub setup: Vec<Text>,
    /// Shell commands that run beside it, as ordinary processes.
    pub beside: Vec<Text>,

    /// Programs of the host's to copy in, with their libraries, unless the bundle has them.
    pub programs: Vec<String>,
    /// Files and folders to copy in after those. A later one overrides an earlier.
    pub files: Vec<Mapping>,
    /// Files that go into its memory, and nowhere else.
    pub secrets: Vec<Mapping>,
    /// Folders of the host's, and where to mount each.
    pub shares: Vec<SharedFolder>,
    /// Volumes, and where to mount each.
    pub volumes: Vec<Mapping>,
    /// Block devices of the machine that boots an exported image, and where to mount each.
    pub disks: Vec<Mapping>,
    /// Folders that must be on a volume or a disk.
    pub data_folders: Vec<GuestPath>,

    /// Guest ports that the host can reach.
    pub publish: Vec<Publish>,
    /// The host's tap device, for a second interface.
    pub tap: Option<String>,
    /// The address of that interface, or of an exported image's first.
    #[serde(serialize_with = "json::addressing")]
    pub ip: Option<Addressing>,
    /// The private network on which it has one more interface.
    pub network: Option<Membership>,

    /// How its instructions are run.
    pub accel: Accel,
    /// Whether it is emulated if KVM turns out not to start it.
    #[serde(skip)]
    pub may_emulate: bool,
    /// Its CPUs.
    pub cpus: NonZeroU8,
    /// Its memory.
    pub memory: Size,
    /// Whether that is only the default, which grows to allow for a large application.
    #[serde(skip)]
    pub memory_may_grow: bool,

    /// What the host does with it while it runs.
    pub access: Access,
    /// Whether standard output should look like a terminal, so that it is flushed by line.
    pub terminal: bool,
    /// Whether its three streams are one terminal, as large as the user's.
    pub tty: bool,
    /// The signal that asks the application to stop, if not SIGTERM.
    pub stop_signal: Option<Signal>,
    /// The image's health check, which a detached guest runs.
    pub health: Option<HealthCheck>,
    /// When it boots again.
    pub restart: Restart,
    /// How long each boot may take, from the start of the monitor.
    #[serde(serialize_with = "json::seconds")]
    pub timeout: Option<Duration>,
    /// The file for the kernel's log, if the user has chosen one.
    #[serde(serialize_with = "json::optional_path")]
    pub kernel_log: Option<PathBuf>,

    /// The saved guest that it resumes, in place of booting.
    #[serde(skip)]
    pub snapshot: Option<Snapshot>,
    /// What only ukl's own conformance suites and benchmarks vary.
    #[serde(skip)]
    pub experiment: Experiment,
}

/// An argument, a variable or a command. It reaches the guest byte for byte, UTF-8 or not.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(OsString);

/// Something outside the guest's file system, and its place inside.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mapping {
    /// The file, folder or device.
    #[serde(serialize_with = "json::path")]
    pub source: PathBuf,
    /// Its path in the guest.
    #[serde(serialize_with = "json::guest_path")]
    pub target: GuestPath,
}

/// A folder that a guest shares with the host.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SharedFolder {
    /// Its two paths.
    #[serde(flatten)]
    pub mapping: Mapping,
    /// Whether the guest can only read it.
    pub read_only: bool,
}

/// A guest's place on a private network.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Membership {
    /// The network.
    pub network: Name,
    /// What the other guests there call it.
    pub name: Name,
}

/// What the host does with a running guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// It relays the application's streams and signals.
    #[default]
    Streams,
    /// It also makes requests of the guest [agent](crate::Agent).
    Agent,
    /// Nothing: the guest is exported, and boots without ukl.
    Exported,
}

/// Settings that no flag offers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Experiment {
    /// The monitor's name for the CPU, if not the best that it has.
    pub cpu_model: Option<String>,
    /// Whether emulated CPUs run at the same time, even on a QEMU where that can crash the guest.
    pub parallel: bool,
    /// A kernel to boot in place of the bundle's.
    pub kernel: Option<OtherKernel>,
    /// Whether to try as little memory as a specialised kernel needs, whichever kernel this is.
    pub least_memory: bool,
    /// What the kernel tells the time by.
    pub clock: Clock,
    /// More words for the kernel's command line.
    pub kernel_arguments: &'static [&'static str],
    /// One more interface, which init leaves alone.
    pub cable: Option<Cable>,
    /// Code that watches the emulator.
    pub plugin: Option<Plugin>,
    /// Whether the outcome has the count of VM exits, which needs KVM.
    pub counts_exits: bool,
    /// Whether the guest can mount the host's root, as [`ukl_vm::Device::Folder`] describes.
    pub shares_root: bool,
}

/// The files of a [`ukl_vm::Plugin`].
#[derive(Clone, Debug, PartialEq)]
pub struct Plugin {
    /// Its shared library.
    pub library: PathBuf,
    /// The file that it writes its findings to.
    pub table: PathBuf,
}

/// A network interface whose frames go to a socket, as [`ukl_vm::Device::Cable`] describes.
#[derive(Clone, Debug)]
pub struct Cable {
    /// The guest's end.
    pub socket: Arc<UnixStream>,
    /// The kind of interface.
    pub card: Card,
    /// The interface's hardware address.
    pub mac: String,
    /// The library that gives the interface offloads, if it has them.
    pub tap_library: Option<PathBuf>,
}

impl PartialEq for Cable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.socket, &other.socket)
            && self.card == other.card
            && self.mac == other.mac
            && self.tap_library == other.tap_library
    }
}

/// A distribution's kernel, which finds its devices through ACPI.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherKernel {
    /// Its bzImage.
    pub image: PathBuf,
    /// The modules to load, in order.
    pub modules: Vec<PathBuf>,
}

impl Plan {
    /// Refuses settings that contradict each other, or are past a limit. It looks at nothing on
    /// the host.
    pub fn check(&self) -> Result<()> {
        let is_exported = self.access == Access::Exported;
        ensure!(is_exported || self.tap.is_some() || self.ip.is_none(), "--ip needs --tap");
        if !is_exported {
            ukl_vm::check_size(self.cpus, self.added_devices())?;
            ensure!(
                self.shares.len() <= MAX_SHARES,
                "a guest can share at most {MAX_SHARES} folders"
            );
        }

        // Data that was meant for a disk must never go to memory.
        let flag = if is_exported { "--disk DEVICE" } else { "--volume IMAGE" };
        for folder in self.data_folders.iter().map(GuestPath::as_path) {
            let shown = folder.display();
            ensure!(
                self.mounts().any(|mount| folder.starts_with(mount.target.as_path())),
                "the application keeps data in {shown}, which needs {flag}:{shown}"
            );
        }

        let mut targets = BTreeSet::new();
        for Mapping { target, .. } in self.volumes.iter().chain(self.shared()) {
            let shown = target.as_path().display();
            ensure!(targets.insert(target), "two volumes or folders are mounted on {shown}");
        }
        for secret in self.secrets.iter().map(|secret| secret.target.as_path()) {
            let is_hidden = self.mounts().any(|mount| secret.starts_with(mount.target.as_path()));
            ensure!(
                !is_hidden,
                "a volume or a shared folder would hide the secret {}",
                secret.display()
            );
        }
        Ok(())
    }

    /// What the guest cannot boot without. A kernel that lacks one of these is refused.
    pub fn required_features(&self) -> BTreeSet<Feature> {
        let mut features = BTreeSet::new();
        if !self.shares.is_empty() {
            features.insert(Feature::Shares);
        }
        if !self.volumes.is_empty() || !self.disks.is_empty() {
            features.insert(Feature::Volumes);
        }
        if !self.publish.is_empty() || self.ip.is_some() || self.network.is_some() {
            features.insert(Feature::Network);
        }
        features
    }

    /// What a specialised kernel that is built for this guest must keep.
    pub fn features_to_keep(&self) -> BTreeSet<Feature> {
        let mut features = self.required_features();
        if self.under.is_some() || !self.beside.is_empty() || !self.setup.is_empty() {
            features.insert(Feature::Neighbours);
        }
        // Init needs sockets to serve the agent's requests, and to start a process as a user.
        if self.access == Access::Agent || self.user.is_some() {
            features.insert(Feature::Network);
        }
        features
    }

    /// Its `LD_LIBRARY_PATH`.
    pub fn library_path(&self) -> Option<&OsString> {
        self.env.get(&"LD_LIBRARY_PATH".into()).map(|text| &text.0)
    }

    /// The plan as `run --dry-run` prints it.
    pub fn to_json(&self) -> Result<String> {
        json::document(self)
    }

    /// What a snapshot of it records, with the memory, ports and queues that it has taken, or why there can be none.
    pub(crate) fn hardware(
        &self,
        memory: Size,
        publish: Vec<Publish>,
        tap_queues: usize,
    ) -> Result<Hardware, &'static str> {
        if self.network.is_some() {
            return Err("its copies would share one address on its --network");
        }
        if !self.secrets.is_empty() {
            return Err("the snapshot would hold its secrets");
        }
        if !self.shares.is_empty() {
            return Err("the files that it has open in a shared folder cannot be saved");
        }
        if self.accel == Accel::Icount {
            return Err("it runs under --accel icount");
        }
        let mut volumes = Vec::new();
        for Mapping { source, target } in &self.volumes {
            let image = absolute(source).map_err(|_| "its working directory is gone")?;
            volumes.push((image, target.clone()));
        }
        Ok(Hardware {
            kvm: self.accel == Accel::Kvm,
            cpus: self.cpus,
            memory,
            tap: self.tap.clone(),
            tap_queues,
            publish,
            volumes,
        })
    }

    /// The count of its volumes and its extra interfaces.
    pub(crate) fn added_devices(&self) -> usize {
        self.volumes.len() + usize::from(self.tap.is_some()) + usize::from(self.network.is_some())
    }

    fn shared(&self) -> impl Iterator<Item = &Mapping> {
        self.shares.iter().map(|share| &share.mapping)
    }

    /// Its volumes, disks and shared folders.
    pub(crate) fn mounts(&self) -> impl Iterator<Item = &Mapping> {
        self.volumes.iter().chain(&self.disks).chain(self.shared())
    }
}

impl Text {
    /// Its bytes, as init takes them.
    pub(crate) fn to_bytes(&self) -> Bytes {
        self.0.as_bytes().to_vec()
    }
}

impl From<OsString> for Text {
    fn from(text: OsString) -> Self {
        Self(text)
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
