//! Folders of the host's, which the monitor serves over 9p.

use std::fs;

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};
use ukl_protocol::Share;

use crate::bytes::path;

/// With `cache=mmap`, only a mapped file is cached, so an edit on the host shows at once.
const OPTIONS: &std::ffi::CStr = c"trans=virtio,version=9p2000.L,msize=262144,cache=mmap";

/// Mounts the share whose tag has this `number`.
pub fn mount_one(number: usize, share: &Share) -> Result<()> {
    let target = path(&share.target);
    let failure = || format!("cannot mount the shared folder on {}", target.display());
    fs::create_dir_all(target).with_context(failure)?;
    let flags = if share.read_only { MountFlags::RDONLY } else { MountFlags::empty() };
    // Whoever writes a file there, the host's user comes to own it.
    let flags = flags | MountFlags::NODEV | MountFlags::NOSUID;
    mount(format!("folder{number}"), target, "9p", flags, OPTIONS).with_context(failure)
}
