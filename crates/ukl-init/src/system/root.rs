//! A root on disk: read-only images under a writable layer, which is a folder of the initramfs.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chroot;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind, mount_move};
use ukl_protocol::{OVERLAY_FILES, RootImage};

use super::disks::Disk;
use super::kernel::sysctl;
use crate::bytes::path;
use crate::devices::wait_for;

const WORK: &str = "/overlay/work";
const NEW_ROOT: &str = "/overlay/root";

/// Where the kernel puts an application that is embedded in it.
const EMBEDDED: &str = "/ukl";

/// Files that whoever boots an exported image may have added to the initramfs, as urunc does.
const SUPPLIED: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

const LOOP_SET_FD: libc::Ioctl = 0x4c00;
const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;

/// Makes `images` the root of init, and so of every process to come.
pub fn enter(images: &[RootImage]) -> Result<()> {
    let mut layers = Vec::new();
    for (number, image) in images.iter().enumerate() {
        let folder = format!("/overlay/image{number}");
        mount_image(image, &folder).context("cannot mount the root's image")?;
        layers.push(folder);
    }
    mount_overlay(&layers).context("cannot mount the root")?;
    carry_over()?;

    env::set_current_dir(NEW_ROOT)?;
    mount_move(".", "/")?;
    chroot(".")?;
    Ok(env::set_current_dir("/")?)
}

/// Does what a container engine does for an image. Any user can then take a low port, and ping.
pub fn behave_as_container(hostname: &str) -> Result<()> {
    fs::write("/etc/hostname", format!("{hostname}\n"))?;
    sysctl("net.ipv4.ip_unprivileged_port_start", "0")?;
    sysctl("net.ipv4.ping_group_range", "0 2147483647")
}

fn mount_image(image: &RootImage, folder: &str) -> Result<()> {
    let device = match image {
        RootImage::Disk(serial) => wait_for("its disk", || Disk::Serial(*serial).find())?,
        RootImage::File(file) => loop_device(path(file))?,
    };
    fs::create_dir_all(folder)?;
    Ok(mount(&device, folder, "squashfs", MountFlags::RDONLY, None)?)
}

/// With `xino` the root is one device to `stat`, and with `redirect_dir` any folder can be renamed.
fn mount_overlay(layers: &[String]) -> Result<()> {
    for folder in [OVERLAY_FILES, WORK, NEW_ROOT] {
        fs::create_dir_all(folder)?;
    }
    let lower = layers.join(":");
    let options = CString::new(format!(
        "lowerdir={lower},upperdir={OVERLAY_FILES},workdir={WORK},xino=on,redirect_dir=on"
    ))?;
    Ok(mount("overlay", NEW_ROOT, "overlay", MountFlags::empty(), options.as_c_str())?)
}

/// Gives the new root what the old one has for it.
fn carry_over() -> Result<()> {
    let inside = |path: &str| format!("{NEW_ROOT}{path}");
    for folder in ["/dev", "/proc", "/sys"] {
        fs::create_dir_all(inside(folder))?;
        mount_move(folder, inside(folder)).with_context(|| format!("cannot move {folder}"))?;
    }
    if fs::read_dir(EMBEDDED).is_ok_and(|mut files| files.next().is_some()) {
        fs::create_dir_all(inside(EMBEDDED))?;
        mount_bind(EMBEDDED, inside(EMBEDDED)).context(EMBEDDED)?;
    }
    for file in SUPPLIED.into_iter().filter(|file| Path::new(file).exists()) {
        fs::create_dir_all(inside("/etc"))?;
        fs::copy(file, inside(file)).context(file)?;
    }
    Ok(())
}

/// A new block device that shows `file`.
fn loop_device(file: &Path) -> io::Result<PathBuf> {
    let checked = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let control = File::open("/dev/loop-control")?;
    // SAFETY: this request has no argument.
    let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) })?;

    let path = PathBuf::from(format!("/dev/loop{number}"));
    let device = File::open(&path)?;
    let backing = File::open(file)?;
    // SAFETY: this request's argument is a descriptor, and no pointer.
    checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_SET_FD, backing.as_raw_fd()) })?;
    Ok(path)
}
