//! A bundle's `vmlinux` as a bzImage, for boot loaders and firmware.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_host::process::isolated;
use ukl_host::{Job, Key, files};

use crate::{Builder, Contents, recipe};

/// Where x86-64 maps physical address 0 for the kernel's own image.
const KERNEL_MAP: u64 = 0xffff_ffff_8000_0000;

/// The size of the pages that map it.
const LARGE_PAGE: u64 = 2 << 20;

impl Builder<'_> {
    /// Packs `bundle`, which was made of `contents`.
    pub fn bzimage(&self, bundle: &Bundle, contents: &Contents) -> Result<PathBuf> {
        let key = Key::default().with_name(bundle.dir());
        let entry = recipe::BZIMAGE.entry(self.cache, key, "Packing the bzImage", |job, out| {
            // The decompressor is built from the same objects, which another build may have changed.
            let choice = self.specialize(&contents.kernel, bundle.specialized.as_ref())?;
            let kbuild = self.configure(job, &choice, bundle.mode.is_ring0())?;
            kbuild.build(job)?;

            let payload = out.join("vmlinux");
            write_payload(job, &bundle.vmlinux(), &payload)?;

            // Without its record of the link, Kbuild cannot take our file for its own afterwards.
            files::remove(&kbuild.objects.join(".vmlinux.cmd"))?;
            files::rename(&payload, &kbuild.objects.join("vmlinux"))?;
            job.run(kbuild.make().arg("ukl-bzImage"))?;
            files::copy(&kbuild.objects.join("arch/x86/boot/bzImage"), &out.join("bzImage"))
        })?;
        Ok(entry.join("bzImage"))
    }
}

/// Copies `vmlinux` with `_end` moved past the application, because loaders leave room up to it.
fn write_payload(job: &Job, vmlinux: &Path, payload: &Path) -> Result<()> {
    let end = ukl_elf::load_end(&files::read(vmlinux)?)?.next_multiple_of(LARGE_PAGE);
    let mut objcopy = isolated("objcopy");
    // Of our own sections, only the application itself is needed to boot.
    objcopy.args(["-R", ".ukl.*", "-R", "!.ukl.image", "--redefine-sym=_end=_kernel_end"]);
    // objcopy reads a signed number.
    objcopy.arg(format!("--add-symbol=_end={}", (KERNEL_MAP + end) as i64));
    job.run(objcopy.arg(vmlinux).arg(payload))
}
