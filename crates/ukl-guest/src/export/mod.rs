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
use ukl_image::{Additions, Tree};
use ukl_manifest::Size;

pub use self::container::with_qemu;
pub use self::disk::{TOOLS as DISK_TOOLS, for_disk};
pub use self::efi::STUB as EFI_STUB;
pub use self::firmware::for_firmware;
pub use self::urunc::for_urunc;
use crate::initramfs::{HostFiles, Initramfs};
use crate::secrets::Secrets;
use crate::{Plan, boot, memory};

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

    /// The files of its initramfs.
    fn root(&self, bundle: &Bundle) -> Result<Tree> {
        let initramfs = Initramfs::new(&self.plan, bundle, &self.host_files, &Secrets::default())?;
        let size = initramfs.files().size();
        ensure!(
            size <= Additions::LIMIT,
            "an exported image keeps all its files in memory, and {} MiB is over the limit of {} GiB",
            size >> 20,
            Additions::LIMIT >> 30
        );
        initramfs.finish(boot::describe(&self.plan, bundle)?)
    }

    /// The memory that a machine should give it.
    fn memory(&self, bundle: &Bundle) -> Result<Size> {
        if !self.plan.memory_may_grow {
            return Ok(self.plan.memory);
        }
        memory::decide(&self.plan, bundle, &bundle.vmlinux(), &self.root(bundle)?)
    }
}

fn cpio_of(root: &Tree) -> Result<Vec<u8>> {
    let mut archive = Vec::new();
    root.write_cpio(&mut archive)?;
    Ok(archive)
}

/// A folder that appears only once it is whole.
pub struct Destination {
    path: PathBuf,
    staging: TempDir,
}

impl Destination {
    /// Checks that `path` is free, or an empty folder, and can be written.
    pub fn new(path: &Path) -> Result<Self> {
        let path = path.canonicalize().or_else(|_| absolute(path))?;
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
        files::rename(&draft, &self.path).with_context(|| {
            // It may be all that is left of a guest.
            format!("the result stays in {}", self.staging.keep().join("new").display())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    fn write(draft: &Path) -> Result<()> {
        files::write(&draft.join("file"), "whole")
    }

    #[test]
    fn a_link_to_an_empty_folder_is_filled() {
        let folder = tempfile::tempdir().unwrap();
        let (target, link) = (folder.path().join("target"), folder.path().join("link"));
        fs::create_dir(&target).unwrap();
        symlink(&target, &link).unwrap();
        Destination::new(&link).unwrap().fill(write).unwrap();
        assert_eq!(fs::read_to_string(target.join("file")).unwrap(), "whole");
    }

    #[test]
    fn a_result_that_cannot_be_moved_into_place_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let out = folder.path().join("out");
        let destination = Destination::new(&out).unwrap();
        fs::write(&out, "taken meanwhile").unwrap();

        let error = destination.fill(write).unwrap_err().to_string();
        let kept = Path::new(error.strip_prefix("the result stays in ").unwrap());
        assert_eq!(fs::read_to_string(kept.join("file")).unwrap(), "whole");
    }
}
