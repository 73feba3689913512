//! ext4 volumes: virtio disks, which the host side numbers by their serial, and named devices.

use std::fs::{self, File};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use ukl_protocol::Boot;

use super::disks::Disk;
use crate::bytes::path;
use crate::devices::wait_for;

/// The top folder of each volume that is mounted, in order. The application may rename what leads
/// to one, or mount over it.
static MOUNTED: Mutex<Vec<File>> = Mutex::new(Vec::new());

struct Volume<'a> {
    disk: Disk<'a>,
    target: &'a Path,
}

pub fn mount(boot: &Boot) -> Result<()> {
    for Volume { disk, target } in in_mount_order(boot) {
        let device = wait_for(&format!("the disk for {}", target.display()), || disk.find())?;
        fs::create_dir_all(target)?;
        rustix::mount::mount(&device, target, "ext4", MountFlags::RELATIME, None).with_context(
            || format!("cannot mount {} as ext4 on {}", device.display(), target.display()),
        )?;
        mounted().push(File::open(target)?);
    }
    Ok(())
}

/// Leaves every volume clean, even after one has failed. No other process may be running.
pub fn close_all(boot: &Boot) -> Result<()> {
    let mut result = Ok(());
    for (top, target) in mounted().drain(..).zip(folders(boot)).rev() {
        let closed = close(&top).with_context(|| format!("cannot sync {}", target.display()));
        result = result.and(closed);
    }
    result
}

/// Where the volumes are mounted.
pub fn folders(boot: &Boot) -> Vec<&Path> {
    in_mount_order(boot).into_iter().map(|volume| volume.target).collect()
}

/// A read-only ext4 is as clean as an unmounted one, and may still be in use.
fn close(top: &File) -> Result<()> {
    // Unlike the rest, this reports a write that failed.
    rustix::fs::syncfs(top)?;
    rustix::process::fchdir(top)?;
    match rustix::mount::mount_remount(".", MountFlags::RDONLY, "") {
        // A loop device has one of its files open for writing, or the application has detached it.
        // It is synced all the same, and its journal is replayed when it is next used.
        Err(Errno::BUSY | Errno::INVAL) => Ok(()),
        other => Ok(other?),
    }
}

/// Parents come first, so that no volume hides another.
fn in_mount_order(boot: &Boot) -> Vec<Volume<'_>> {
    let mut volumes = Vec::new();
    for (serial, target) in boot.volumes.iter().enumerate() {
        volumes.push(Volume { disk: Disk::Serial(serial), target: path(target) });
    }
    for (device, target) in &boot.disks {
        volumes.push(Volume { disk: Disk::Device(path(device)), target: path(target) });
    }
    volumes.sort_by_key(|volume| volume.target);
    volumes
}

fn mounted() -> MutexGuard<'static, Vec<File>> {
    MOUNTED.lock().unwrap_or_else(PoisonError::into_inner)
}
