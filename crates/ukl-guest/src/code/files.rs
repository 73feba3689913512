//! Reading a guest's files on the host, wherever its bundle or its plan has them.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_image::Tree;
use ukl_image::libraries::Root;

use crate::Plan;
use crate::initramfs::HostFiles;

/// The files with which a guest has booted.
pub struct GuestFiles<'a> {
    bundle: &'a Bundle,
    vmlinux: Vec<u8>,
    /// All but those that are embedded in the kernel.
    tree: Tree,
}

impl<'a> GuestFiles<'a> {
    pub fn new(bundle: &'a Bundle, plan: &Plan) -> Result<Self> {
        let root = bundle.root_on_disk()?;
        let own = bundle.files()?;
        // The host's files may have gone since the boot.
        let tree = HostFiles::find(plan).and_then(|host| host.over(&root, &own));
        let tree = tree.or_else(|_| HostFiles::default().over(&root, &own))?;
        Ok(Self { bundle, vmlinux: files::read(&bundle.vmlinux())?, tree })
    }

    /// The content of the file at `path`. The application's has its debug information.
    pub fn content(&self, path: &Path) -> Option<Vec<u8>> {
        let real = self.tree.resolve(path).ok()?;
        if [path, &real].contains(&Path::new(&self.bundle.path)) {
            return files::read(&self.bundle.debug_executable()).ok();
        }
        let embedded = ukl_elf::embedded_file(&self.vmlinux, &real.to_string_lossy());
        embedded.map(<[u8]>::to_vec).or_else(|| self.tree.read(path).ok())
    }
}

impl Root for GuestFiles<'_> {
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.content(path)
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        self.tree.list(folder)
    }
}
