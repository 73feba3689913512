//! A snapshot: a bundle, with the state of a machine that was running it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::num::NonZeroU8;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use ukl_host::{Cache, files};
use ukl_manifest::{GuestPath, Publish, Size};

use crate::versioned;
use crate::volume::Volume;

/// The files that a snapshot has besides its bundle's: the [`Snapshot`] as JSON, and the machine's
/// memory and devices, as QEMU's migration writes them.
const DESCRIPTION: &str = "snapshot.json";
const MACHINE: &str = "machine";

/// The newest format that this release writes and reads.
const VERSION: u32 = 1;

/// A saved guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(skip)]
    dir: PathBuf,
    version: u32,
    /// The CRC-32 of the machine's file. SHA-256 would be slow for so large a file.
    crc32: u32,
    /// The SHA-256 of each volume.
    volume_sha256: Vec<String>,
    /// The tunnels to its agent that had been opened. A copy numbers its own from here.
    pub tunnels: u32,
    /// The machine that it needs.
    pub hardware: Hardware,
}

/// What a machine that resumes a snapshot must have in common with the one that was saved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hardware {
    /// Whether KVM ran it.
    pub kvm: bool,
    /// Its CPUs.
    pub cpus: NonZeroU8,
    /// Its memory.
    pub memory: Size,
    /// Its tap device.
    pub tap: Option<String>,
    /// The queues of that device, or 0.
    pub tap_queues: usize,
    /// Its published ports. A copy has the same in the guest.
    pub publish: Vec<Publish>,
    /// The absolute path of each volume, and where it is mounted.
    pub volumes: Vec<(PathBuf, GuestPath)>,
}

impl Snapshot {
    /// Makes the file in `dir` for the machine's state, which may hold the application's secrets.
    pub fn create_machine_file(dir: &Path) -> Result<File> {
        let path = dir.join(MACHINE);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot create {}", path.display()))
    }

    /// Completes the snapshot in `dir`, while its machine is still paused.
    pub fn write(dir: &Path, hardware: Hardware, volumes: &[Volume], tunnels: u32) -> Result<()> {
        let snapshot = Self {
            dir: dir.to_owned(),
            version: VERSION,
            crc32: crc32_of_file(&dir.join(MACHINE))?,
            volume_sha256: volumes.iter().map(Volume::sha256).collect::<Result<_>>()?,
            tunnels,
            hardware,
        };
        files::write(&dir.join(DESCRIPTION), serde_json::to_string_pretty(&snapshot)? + "\n")
    }

    /// Reads the snapshot in the bundle's folder `dir`, if that is one.
    pub fn find(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(DESCRIPTION);
        if !path.exists() && !dir.join(MACHINE).exists() {
            return Ok(None);
        }
        let snapshot = versioned::read(&path, VERSION)?;
        Ok(Some(Self { dir: dir.to_owned(), ..snapshot }))
    }

    /// The machine's file.
    pub fn machine(&self) -> PathBuf {
        self.dir.join(MACHINE)
    }

    /// Fails unless the machine's file is whole.
    pub fn check_machine(&self, cache: &Cache) -> Result<()> {
        let path = self.machine();
        let digest = |path: &Path| {
            let crc32 = crc32_of_file(path);
            Ok(crc32.with_context(|| format!("cannot read {}", path.display()))?.to_string())
        };
        ensure!(
            cache.has_digest(&path, &self.crc32.to_string(), digest)?,
            "{} is truncated or has changed since it was saved",
            path.display()
        );
        Ok(())
    }

    /// Fails unless the `volumes` are as they were.
    pub fn check_volumes(&self, volumes: &[Volume]) -> Result<()> {
        for (index, volume) in volumes.iter().enumerate() {
            ensure!(
                self.volume_sha256.get(index) == Some(&volume.sha256()?),
                "the volume {} has changed since the snapshot, which would now corrupt it",
                volume.image().display()
            );
        }
        Ok(())
    }
}

fn crc32_of_file(path: &Path) -> io::Result<u32> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hasher.finalize())
}
