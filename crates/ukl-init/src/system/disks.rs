//! Finding a disk's device.

use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
pub enum Disk<'a> {
    /// The virtio disk that has this number as its serial.
    Serial(usize),
    Device(&'a Path),
}

impl Disk<'_> {
    /// Its file in /dev, once the kernel has made one.
    pub fn find(self) -> Option<PathBuf> {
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
