//! From a plan to a running machine. Nothing else starts one.

use std::fs::File;
use std::io::BufWriter;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use ukl_bundle::Bundle;
use ukl_bundle::volume::Volume;
use ukl_host::{Cache, files, log};
use ukl_manifest::{Publish, Size};
use ukl_protocol::user_network;
use ukl_vm::{Accel, Card, Device, Execution, Machine, Tap};

use crate::initramfs::{HostFiles, Initramfs};
use crate::network::Member;
use crate::ports::Ports;
use crate::secrets::Secrets;
use crate::session::{Session, Settings};
use crate::{Cable, Plan, SharedFolder, Streams, boot, memory};

/// A plan, with its ports, volumes and networks held. It can boot any number of times.
pub struct Guest {
    plan: Plan,
    ports: Ports,
    tap: Option<Tap>,
    member: Option<Member>,
    volumes: Arc<[Volume]>,
    host_files: HostFiles,
    secrets: Secrets,
    kernel_log: PathBuf,
    debugger: Option<TcpListener>,
}

impl Guest {
    /// Takes hold of all that `plan` needs of the host. This comes before the build, so that a
    /// port or a volume that is in use is reported at once.
    pub fn reserve(plan: Plan, cache: &Cache) -> Result<Self> {
        plan.check()?;
        if let Some(snapshot) = &plan.snapshot {
            snapshot.check_machine(cache)?;
        }
        let kernel_log = plan.kernel_log.clone().unwrap_or_else(|| new_log_path(cache));
        if kernel_log.is_file() {
            files::write(&kernel_log, "")?;
            files::remove(&log::older(&kernel_log))?;
        }
        let ports = Ports::reserve(&plan.publish)?;
        let tap = plan.tap.as_deref().map(|name| Tap::open(name, plan.cpus)).transpose()?;
        let member = plan.network.as_ref().map(Member::join).transpose()?;
        let volumes = plan.volumes.iter().map(|volume| Volume::open(&volume.source));
        let volumes = volumes.collect::<Result<_>>()?;
        let host_files = HostFiles::find(&plan)?;
        let secrets = Secrets::read(&plan.secrets)?;
        for folder in plan.shares.iter().map(|share| &share.mapping.source) {
            folder
                .read_dir()
                .with_context(|| format!("cannot share the folder {}", folder.display()))?;
        }
        Ok(Self {
            plan,
            ports,
            tap,
            member,
            volumes,
            host_files,
            secrets,
            kernel_log,
            debugger: None,
        })
    }

    /// Its plan.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Its published ports. Where the plan has host port 0, this has the one that was taken.
    pub fn ports(&self) -> Vec<Publish> {
        self.ports.mappings()
    }

    /// The file that holds its kernel's log, of every boot so far.
    pub fn kernel_log(&self) -> &Path {
        &self.kernel_log
    }

    /// Makes the next boot wait for gdb to connect to `listener`.
    pub fn wait_for_debugger(&mut self, listener: TcpListener) {
        self.debugger = Some(listener);
    }

    /// Has the next boots emulated, if the plan allows that in place of KVM. Returns whether it does.
    pub(crate) fn give_up_kvm(&mut self) -> bool {
        let gives_up = self.plan.accel == Accel::Kvm && self.plan.may_emulate;
        if gives_up {
            self.plan.accel = Accel::Tcg;
        }
        gives_up
    }

    /// Adds the kernel's log to what `path` holds already.
    pub(crate) fn continue_kernel_log(&mut self, path: PathBuf) {
        self.kernel_log = path;
    }

    /// Boots `bundle`, with the application on `streams`.
    pub(crate) fn boot(&mut self, bundle: &Bundle, streams: Streams) -> Result<Session> {
        self.check(bundle)?;
        let ports = self.ports.take()?;
        let debugger = self.debugger.take();
        let pci = self.uses_pci(bundle)?;
        if let (Some(tap), false) = (&mut self.tap, pci) {
            tap.keep_one_queue();
        }

        let kernel = match &self.plan.experiment.kernel {
            Some(other) => other.image.clone(),
            None => bundle.vmlinux(),
        };
        let saved = self.saved_machine()?;
        let archive = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
        let archive_path = PathBuf::from(format!("/proc/self/fd/{}", archive.as_raw_fd()));
        let (memory, warnings) = match saved {
            // A snapshot has its files in its memory.
            Some(_) => (self.plan.memory, Vec::new()),
            None => self.write_initramfs(bundle, &kernel, &archive)?,
        };

        let images = bundle.root_images();
        let mut devices = self.devices(&images);
        let plug = |member: &Member| anyhow::Ok((member.plug_in()?, member.mac()));
        let cable = self.member.as_ref().map(plug).transpose()?;
        if let Some((socket, mac)) = &cable {
            let socket = socket.as_fd();
            devices.push(Device::Cable { socket, card: Card::Virtio, mac, tap_library: None });
        }

        let experiment = &self.plan.experiment;
        let machine = Machine {
            kernel: &kernel,
            initramfs: &archive_path,
            saved: saved.as_deref(),
            cpus: self.plan.cpus,
            memory_mib: memory.in_mebibytes(),
            devices,
            acpi: experiment.kernel.is_some(),
            pci,
            quiet: boot::is_quiet(&self.plan, bundle),
            execution: self.execution(debugger.as_ref()),
        };
        let settings = Settings {
            ports,
            timeout: self.plan.timeout,
            memory,
            kernel_log: self.kernel_log.clone(),
            hardware: self.plan.hardware(memory, self.ports(), self.tap_queues()),
            volumes: Arc::clone(&self.volumes),
            counts_exits: experiment.counts_exits,
            knows_kill: bundle.has_root_protocol(),
            stop_signal: self.plan.stop_signal,
            has_tty: self.plan.tty,
        };
        let mut session = Session::start(&machine, settings, streams)?;
        warnings.into_iter().for_each(|warning| session.warn(warning));
        if let Some(snapshot) = &self.plan.snapshot {
            session.resume(snapshot.tunnels)?;
        }
        if let Some(member) = &self.member {
            let boot = session.handle();
            member.follow_peers(move |peers| boot.set_peers(peers));
        }
        Ok(session)
    }

    /// Refuses a bundle that cannot carry the plan out.
    fn check(&self, bundle: &Bundle) -> Result<()> {
        for feature in self.plan.required_features() {
            ensure!(
                !bundle.lacks(feature),
                "this specialised kernel has no {feature}; build it with `keep = [\"{feature}\"]` in [kernel]"
            );
        }
        ensure!(
            self.member.is_none() || !bundle.has_first_protocol(),
            "--network needs a bundle of this release; build it again"
        );
        Ok(())
    }

    fn execution<'a>(&'a self, debugger: Option<&'a TcpListener>) -> Execution<'a> {
        let experiment = &self.plan.experiment;
        Execution {
            accel: self.plan.accel,
            cpu_model: experiment.cpu_model.as_deref(),
            parallel: experiment.parallel,
            clock: experiment.clock,
            kernel_arguments: experiment.kernel_arguments,
            debugger: debugger.map(AsFd::as_fd),
            plugin: experiment
                .plugin
                .as_ref()
                .map(|plugin| ukl_vm::Plugin { library: &plugin.library, table: &plugin.table }),
        }
    }

    /// The machine's file in the plan's snapshot, if there is one, and it fits what the guest holds.
    fn saved_machine(&self) -> Result<Option<PathBuf>> {
        let Some(snapshot) = &self.plan.snapshot else { return Ok(None) };
        let (needed, had) = (snapshot.hardware.tap_queues, self.tap_queues());
        ensure!(
            needed == had,
            "this snapshot's tap device had {needed} queues, and this one has {had}; see `multi_queue`"
        );
        snapshot.check_volumes(&self.volumes)?;
        Ok(Some(snapshot.machine()))
    }

    fn tap_queues(&self) -> usize {
        self.tap.as_ref().map_or(0, Tap::queue_count)
    }

    /// Returns the memory that the guest gets for those files, and any warnings about them.
    fn write_initramfs(
        &self,
        bundle: &Bundle,
        kernel: &Path,
        archive: &File,
    ) -> Result<(Size, Vec<String>)> {
        let initramfs = Initramfs::new(&self.plan, bundle, &self.host_files, &self.secrets)?;
        let memory = memory::decide(&self.plan, bundle, kernel, initramfs.files())?;
        let warnings = initramfs.warnings.clone();

        let mut description = boot::describe(&self.plan, bundle)?;
        if let Some(member) = &self.member {
            description.interfaces.push(member.interface());
            description.peers = member.peers();
        }
        initramfs.finish(description)?.write_cpio(BufWriter::new(archive))?;
        Ok((memory, warnings))
    }

    /// PCI costs time at boot. It pays for a tap device under KVM, which then has a queue for each
    /// CPU, and interrupts that do not go through the monitor. It also has room for a root's disks
    /// and the shared folders, beside all the volumes that a guest may have.
    fn uses_pci(&self, bundle: &Bundle) -> Result<bool> {
        let is_crowded =
            self.plan.added_devices() + self.plan.shares.len() + bundle.root_images().len()
                > ukl_vm::FREE_SLOTS;
        let pays = is_crowded || (self.tap.is_some() && self.plan.accel == Accel::Kvm);
        let is_ours = self.plan.experiment.kernel.is_none();
        Ok(pays && is_ours && bundle.config()?.contains("\nCONFIG_VIRTIO_PCI=y"))
    }

    /// Each disk's serial number is its volume's place in the plan, which is how init finds it. The
    /// root's `images` follow.
    fn devices<'a>(&'a self, images: &'a [PathBuf]) -> Vec<Device<'a>> {
        let mut devices = vec![Device::UserNetwork { mac: user_network::MAC }];
        devices.extend(self.tap.as_ref().map(Tap::device));
        if let Some(Cable { socket, card, mac, tap_library }) = &self.plan.experiment.cable {
            let tap_library = tap_library.as_deref();
            devices.push(Device::Cable { socket: socket.as_fd(), card: *card, mac, tap_library });
        }
        if self.plan.experiment.shares_root {
            devices.push(Device::Folder { path: Path::new("/"), number: 0, read_only: false });
        }
        for (number, SharedFolder { mapping, read_only }) in self.plan.shares.iter().enumerate() {
            devices.push(Device::Folder { path: &mapping.source, number, read_only: *read_only });
        }
        for (serial, volume) in self.volumes.iter().enumerate() {
            devices.push(Device::Disk { image: volume.as_fd(), serial });
        }
        for (serial, image) in (self.volumes.len()..).zip(images) {
            devices.push(Device::ReadOnlyDisk { image, serial });
        }
        devices
    }
}

/// A path in the cache that no other guest has.
fn new_log_path(cache: &Cache) -> PathBuf {
    static GUESTS: AtomicUsize = AtomicUsize::new(0);
    let number = GUESTS.fetch_add(1, Ordering::Relaxed);
    cache.log_path(&format!("guest-{}-{number}", process::id()))
}
