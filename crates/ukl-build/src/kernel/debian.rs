//! Debian's own kernels: a baseline for benchmarks, and the host of the KVM lab.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Job, Key, files, system};

use crate::sources::unpack_deb;
use crate::{Builder, recipe};

/// The drivers of our virtual machine, each after those that it needs. Some may be built in.
const DRIVERS: [&str; 7] = [
    "virtio",
    "virtio_ring",
    "virtio_mmio",
    "virtio_console",
    "failover",
    "net_failover",
    "virtio_net",
];

/// What a host needs besides, in the same order: 9p, KVM for AMD's CPUs, and tap devices.
const HOST_MODULES: [&str; 13] = [
    "netfs",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "irqbypass",
    "kvm",
    "ccp",
    "kvm-amd",
    "tun",
    "tap",
    "vhost_iotlb",
    "vhost",
    "vhost_net",
];

/// A kernel that is ready to boot.
#[derive(Clone, Debug)]
pub struct DebianKernel {
    /// The package's name.
    pub package: String,
    /// The bzImage.
    pub image: PathBuf,
    /// The modules to load, in order.
    pub modules: Vec<PathBuf>,
}

impl Builder<'_> {
    /// Debian's cloud kernel of the same `release` as ours, which a user would otherwise run.
    pub fn debian_kernel(&self, release: &str) -> Result<DebianKernel> {
        self.unpack_kernel(format!("linux-image-{release}+deb{}-cloud-amd64", debian()), &DRIVERS)
    }

    /// Debian's general kernel of that `release`, with what it needs to run guests of its own.
    pub fn debian_host_kernel(&self, release: &str) -> Result<DebianKernel> {
        let modules = [&DRIVERS[..], &HOST_MODULES].concat();
        self.unpack_kernel(format!("linux-image-{release}+deb{}-amd64", debian()), &modules)
    }

    fn unpack_kernel(&self, package: String, modules: &[&str]) -> Result<DebianKernel> {
        let deb = self.deb_from_apt(&package)?;
        let inputs = Key::default().with_name(&deb);
        let title = format!("Unpacking {package}");
        let entry = recipe::DEBIAN_KERNEL.entry(self.cache, inputs, &title, |job, out| {
            let unpacked = Scratch::new(out.join("deb"))?;
            unpack_deb(job, &deb, unpacked.path())?;
            keep_kernel(job, unpacked.path(), modules, out)
        })?;
        let modules = modules.iter().map(|name| entry.join(format!("{name}.ko")));
        let modules = modules.filter(|path| path.exists()).collect();
        Ok(DebianKernel { package, image: entry.join("vmlinuz"), modules })
    }
}

/// The number of the host's release.
fn debian() -> String {
    system::release_field("VERSION_ID")
}

fn keep_kernel(job: &Job, unpacked: &Path, modules: &[&str], out: &Path) -> Result<()> {
    for path in files::list(unpacked)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("vmlinuz") {
            files::rename(&unpacked.join(&path), &out.join("vmlinuz"))?;
        } else if name.strip_suffix(".ko.xz").is_some_and(|module| modules.contains(&module)) {
            let packed = out.join(&*name);
            files::rename(&unpacked.join(&path), &packed)?;
            job.run(command("xz").arg("-d").arg(packed))?;
        }
    }
    Ok(())
}
