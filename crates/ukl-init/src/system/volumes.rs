//! ext4 volumes: virtio disks, which the host side numbers by their serial, and named devices.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, Gid, Uid, XattrFlags};
use rustix::io::Errno;
use rustix::mount::MountFlags;
use ukl_protocol::{Boot, Share};

use super::disks::Disk;
use super::{copy, shares};
use crate::bytes::path;
use crate::devices::wait_for;

/// e2fsck's own folder. `initdb` and its like refuse a volume that shows it.
pub const LOST_AND_FOUND: &str = "lost+found";

/// A volume's top folder has this attribute while it gets its first contents.
const FILLING: &str = "trusted.ukl.filling";

static MOUNTED: Mutex<Vec<Mounted>> = Mutex::new(Vec::new());

/// A volume in use.
struct Mounted {
    target: PathBuf,
    /// Its top folder. The application may rename what leads there, or mount over it.
    top: File,
    /// The folder of a root on disk that it hides.
    hidden: Option<File>,
}

/// What is mounted on a folder.
enum Source<'a> {
    Volume(Disk<'a>),
    Share(usize, &'a Share),
}

/// Mounts the volumes, and the host's folders among them.
pub fn mount(boot: &Boot) -> Result<()> {
    for (target, source) in in_mount_order(boot) {
        match source {
            Source::Volume(disk) => mount_volume(boot, disk, target)?,
            Source::Share(number, share) => shares::mount_one(number, share)?,
        }
    }
    Ok(())
}

fn mount_volume(boot: &Boot, disk: Disk, target: &Path) -> Result<()> {
    let device = wait_for(&format!("the disk for {}", target.display()), || disk.find())?;
    let hidden = File::open(target).ok().filter(|_| !boot.root.is_empty());
    fs::create_dir_all(target).with_context(|| format!("cannot create {}", target.display()))?;
    rustix::mount::mount(&device, target, "ext4", MountFlags::RELATIME, None).with_context(
        || format!("cannot mount {} as ext4 on {}", device.display(), target.display()),
    )?;
    mounted().push(Mounted { target: target.to_owned(), top: File::open(target)?, hidden });

    if !boot.root.is_empty() || !boot.setup.is_empty() {
        // It stays if it holds anything.
        let _ = fs::remove_dir(target.join(LOST_AND_FOUND));
    }
    Ok(())
}

/// Copies what the volume on `target` hides into it, if that is a part of a root on disk.
pub fn give_first_contents(target: &Path) -> Result<()> {
    let mounted = mounted();
    let volume = mounted.iter().find(|volume| volume.target == target);
    let Some(hidden) = volume.and_then(|volume| volume.hidden.as_ref()) else { return Ok(()) };
    let fill = || {
        rustix::fs::setxattr(target, FILLING, b"", XattrFlags::empty())?;
        copy::folder(format!("/proc/self/fd/{}/", hidden.as_raw_fd()).as_ref(), target)?;
        rustix::fs::sync();
        anyhow::Ok(rustix::fs::removexattr(target, FILLING)?)
    };
    fill().with_context(|| format!("cannot fill the new volume on {}", target.display()))
}

/// Whether an earlier boot began to give the volume on `target` its first contents, and failed.
pub fn is_half_filled(target: &Path) -> bool {
    rustix::fs::getxattr(target, FILLING, &mut [0; 0][..]).is_ok()
}

/// Leaves every volume clean, even after one has failed. No other process may be running.
pub fn close_all() -> Result<()> {
    let mut result = Ok(());
    for Mounted { target, top, .. } in mounted().drain(..).rev() {
        restore_lost_and_found(&top);
        result =
            result.and(close(&top).with_context(|| format!("cannot sync {}", target.display())));
    }
    result
}

/// Where the volumes are mounted.
pub fn folders(boot: &Boot) -> Vec<&Path> {
    let volumes =
        in_mount_order(boot).into_iter().filter(|(_, source)| matches!(source, Source::Volume(_)));
    volumes.map(|(target, _)| target).collect()
}

/// A volume that is full goes without. It is its owner's, who may read all that is there.
fn restore_lost_and_found(top: &File) {
    if rustix::fs::mkdirat(top, LOST_AND_FOUND, 0o700.into()).is_ok()
        && let Ok(stat) = top.metadata()
    {
        let (user, group) = (Uid::from_raw(stat.uid()), Gid::from_raw(stat.gid()));
        let _ = rustix::fs::chownat(top, LOST_AND_FOUND, Some(user), Some(group), AtFlags::empty());
    }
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
fn in_mount_order(boot: &Boot) -> Vec<(&Path, Source<'_>)> {
    let mut mounts = Vec::new();
    for (serial, target) in boot.volumes.iter().enumerate() {
        mounts.push((path(target), Source::Volume(Disk::Serial(serial))));
    }
    for (device, target) in &boot.disks {
        mounts.push((path(target), Source::Volume(Disk::Device(path(device)))));
    }
    for (number, share) in boot.shares.iter().enumerate() {
        mounts.push((path(&share.target), Source::Share(number, share)));
    }
    mounts.sort_by_key(|(target, _)| *target);
    mounts
}

fn mounted() -> MutexGuard<'static, Vec<Mounted>> {
    MOUNTED.lock().unwrap_or_else(PoisonError::into_inner)
}
