//! ext4 volumes: virtio disks, which the host side numbers by their serial, and named devices.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, UnmountFlags};
use ukl_protocol::Boot;

use crate::bytes::path;
use crate::devices::wait_for;

struct Volume<'a> {
    disk: Disk<'a>,
    target: &'a Path,
}

enum Disk<'a> {
    /// The virtio disk that has this number as its serial.
    Serial(usize),
    Device(&'a Path),
}

pub fn mount(boot: &Boot) -> Result<()> {
    for Volume { disk, target } in in_mount_order(boot) {
        let device = wait_for(&format!("the disk for {}", target.display()), || disk.find())?;
        fs::create_dir_all(target)?;
        rustix::mount::mount(&device, target, "ext4", MountFlags::RELATIME, None).with_context(
            || format!("cannot mount {} as ext4 on {}", device.display(), target.display()),
        )?;
    }
    Ok(())
}

pub fn unmount(boot: &Boot) -> Result<()> {
    for Volume { target, .. } in in_mount_order(boot).into_iter().rev() {
        // Unlike unmounting, this reports a write that failed.
        rustix::fs::syncfs(fs::File::open(target)?)
            .with_context(|| format!("cannot sync {}", target.display()))?;
        rustix::mount::unmount(target, UnmountFlags::DETACH)
            .with_context(|| format!("cannot unmount {}", target.display()))?;
    }
    Ok(())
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

impl Disk<'_> {
    /// Its file in /dev, once the kernel has made one.
    fn find(&self) -> Option<PathBuf> {
        let device = match self {
            Self::Device(device) => device.to_path_buf(),
            Self::Serial(serial) => device_with_serial(&serial.to_string())?,
        };
        if device.exists() { Some(device) } else { None }
    }
}

fn device_with_serial(wanted: &str) -> Option<PathBuf> {
    for disk in fs::read_dir("/sys/block").ok()?.flatten() {
        if fs::read_to_string(disk.path().join("serial")).is_ok_and(|serial| serial == wanted) {
            return Some(Path::new("/dev").join(disk.file_name()));
        }
    }
    None
}
