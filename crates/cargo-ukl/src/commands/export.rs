//! `export`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use ukl_bundle::Bundle;
use ukl_guest::export::{self, Destination, Standalone};
use ukl_guest::{Access, Flags, Mapping};
use ukl_host::Cache;
use ukl_host::tools::{self, Tool};
use ukl_manifest::KernelProfile;

use crate::flags::values::mapping;
use crate::flags::{AppArgs, ProcessArgs};
use crate::target::Target;
use crate::{Global, Ui, report};

#[derive(Args, Debug)]
pub struct Export {
    /// The folder to make
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// What to write
    #[arg(long, default_value = "boot")]
    format: Format,

    /// Mount a block device that holds ext4, such as /dev/nvme0n1
    #[arg(long, value_name = "DEVICE:GUEST_DIR", value_parser = mapping())]
    disk: Vec<Mapping>,

    #[command(flatten)]
    app: AppArgs,

    #[command(flatten)]
    process: ProcessArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    /// A bzImage with its initramfs, one EFI file, and a Firecracker configuration
    Boot,
    /// A raw disk image with a GPT, for a BIOS or UEFI
    Disk,
    /// An OCI image for the urunc runtime
    Urunc,
    /// An OCI image that carries QEMU, for any runtime
    Container,
}

/// Writes a guest, given its bundle and its bzImage, to a folder.
type Writer = fn(&Standalone, &Bundle, &Path, &Path) -> Result<()>;

impl Export {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let destination = Destination::new(&self.out)?;
        let cache = Cache::open(ui)?;
        let mut target = Target::find(&self.app, global, ui, &cache)?;
        let flags = Flags { disks: self.disk, ..self.process.into_flags() };

        let (write, tools): (Writer, &[Tool]) = match self.format {
            Format::Boot => (export::for_firmware, &[export::EFI_STUB]),
            Format::Disk => (export::for_disk, export::DISK_TOOLS),
            Format::Urunc => (export::for_urunc, &[]),
            Format::Container => {
                ensure!(
                    flags == Flags::default(),
                    "this image takes the flags of `run` as its arguments, so give them to the container"
                );
                let plan = target.adopt_plan(flags)?;
                global.require(ui, &[&tools::for_building(), tools::RUN].concat())?;
                let bundle = target.build(global, ui, &cache)?;
                return destination.fill(|out| export::with_qemu(&plan, &bundle, out));
            }
        };

        let guest =
            Standalone::new(target.adopt_plan(Flags { access: Access::Exported, ..flags })?)?;
        global.require(ui, &[&target.tools(), tools].concat())?;

        let mode = target.mode;
        let app = target.app()?;
        // A specialised kernel is taken to be for a microVM, unless the format is for a whole PC.
        let kernel = &mut app.manifest.kernel;
        if kernel.specialize && self.format == Format::Boot {
            kernel.profiles.insert(KernelProfile::Firecracker);
        } else {
            kernel.profiles.insert(KernelProfile::Hardware);
        }
        let builder = global.builder(&cache)?;
        let contents = app.contents(builder.compile(app)?)?;
        let bundle = builder.bundle(&contents, mode)?;
        report::build(ui, &bundle);
        report::lost_fast_paths(ui, &bundle)?;
        let bzimage = builder.bzimage(&bundle, &contents)?;

        destination.fill(|out| write(&guest, &bundle, &bzimage, out))
    }
}
