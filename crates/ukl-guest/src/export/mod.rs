//! A guest, written out for other machines and for container runtimes.

mod container;
mod disk;
mod efi;
mod firmware;
mod linux;
mod urunc;

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use ukl_bundle::Bundle;
use ukl_host::files;

pub use self::container::with_qemu;
pub use self::disk::{TOOLS as DISK_TOOLS, for_disk};
pub use self::efi::STUB as EFI_STUB;
pub use self::firmware::for_firmware;
pub use self::urunc::for_urunc;
use crate::Plan;
use crate::initramfs::{self, HostFiles};

/// A guest that is to boot without ukl, with all that its plan needs of the host found.
pub struct Standalone {
    plan: Plan,
    host_files: HostFiles,
}

impl Standalone {
    /// Checks `plan`, whose access is [`Access::Exported`](crate::Access::Exported), before the build.
    pub fn new(plan: Plan) -> Result<Self> {
        plan.check()?;
        Ok(Self { host_files: HostFiles::find(&plan)?, plan })
    }

    fn initramfs(&self, bundle: &Bundle) -> Result<Vec<u8>> {
        let mut archive = Vec::new();
        initramfs::write(&self.plan, bundle, &self.host_files, &mut archive)?;
        Ok(archive)
    }
}

/// A folder that appears only once it is whole.
pub struct Destination {
    path: PathBuf,
    staging: TempDir,
}

impl Destination {
    /// Checks that `path` is free, or an empty folder, and can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let path = absolute(path)?;
        let is_empty_folder = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_empty_folder || !path.exists(), "{} exists already", path.display());
        let staging = TempDir::with_prefix_in(".ukl-", path.parent().unwrap_or(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, staging })
    }

    /// Has `write` make the folder under another name, and then moves it into place.
    pub fn fill(self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let draft = self.staging.path().join("new");
        write(&draft)?;
        files::rename(&draft, &self.path)
    }
}
