//! `export`.

mod container;
mod firmware;

use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ukl_build::Bundle;
use ukl_host::{Cache, files, tools};
use ukl_manifest::{Feature, GuestPath, KernelProfile};
use ukl_vm::{Boot, initramfs};

use crate::app::AppArgs;
use crate::launch::values::mapping;
use crate::launch::{BootArgs, media, require_volumes};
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
    #[arg(long, value_name = "DEVICE:GUEST_DIR", value_parser = OsStringValueParser::new().try_map(mapping))]
    disk: Vec<(PathBuf, GuestPath)>,

    #[command(flatten)]
    app: AppArgs,

    #[command(flatten)]
    boot: BootArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Format {
    /// A bzImage with its initramfs, one EFI file, and a Firecracker configuration
    Boot,
    /// An OCI image for the urunc runtime
    Urunc,
    /// An OCI image that carries QEMU, for any runtime
    Container,
}

/// What a machine boots without the runner.
struct Standalone {
    bundle: Bundle,
    bzimage: PathBuf,
    initramfs: Vec<u8>,
}

impl Export {
    /// The folder appears only once it is whole.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let out = std::path::absolute(&self.out)?;
        let is_free = out.read_dir().map_or(!out.exists(), |mut it| it.next().is_none());
        ensure!(is_free, "{} exists already", out.display());
        let staging = tempfile::TempDir::with_prefix_in(".ukl-", out.parent().unwrap_or(&out));
        let staging = staging.with_context(|| format!("cannot write {}", out.display()))?;
        let (new, cache) = (staging.path().join("new"), Cache::open(ui)?);
        let mut target = self.app.find(&cache)?;

        if self.format == Format::Container {
            ensure!(
                self.disk.is_empty() && self.boot == BootArgs::default(),
                "this image takes the flags of `run` as its arguments, so give them to the container"
            );
            global.require(ui, &[&tools::for_building(), tools::RUN].concat())?;
            container::with_qemu(&target.build(global, ui, &cache)?, &new)?;
            return files::rename(&new, &out);
        }

        require_volumes(&target.defaults().run.volumes, &self.disk, "--disk DEVICE")?;
        let extra = self.boot.files(target.is_image())?;
        let stub = (self.format == Format::Boot).then_some(firmware::STUB);
        global.require(ui, &[&target.tools(), stub.as_slice()].concat())?;
        let (mode, app, builder) = (target.mode, target.app()?, global.builder(&cache)?);
        let kernel = &mut app.manifest.kernel;
        kernel.keep.extend(
            self.boot.features().chain((!self.disk.is_empty()).then_some(Feature::Volumes)),
        );
        if !kernel.specialize || self.format == Format::Urunc {
            kernel.profiles.insert(KernelProfile::Hardware);
        }
        let contents = app.contents(builder.compile(app)?)?;
        let bundle = builder.bundle(&contents, mode).inspect(|it| report::build(ui, it))?;

        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let disks =
            self.disk.iter().map(|(device, it)| (bytes(device), bytes(it.as_path()))).collect();
        let boot = Boot {
            transport: ukl_vm::Transport::Console,
            names: ukl_vm::user_network::names(),
            disks,
            ..self.boot.boot(&bundle)
        };
        let (mut archive, mut initramfs) =
            (initramfs::pack(&media(&bundle), &extra, &boot)?, Vec::new());
        archive.rewind().and_then(|()| archive.read_to_end(&mut initramfs))?;
        let standalone =
            Standalone { bzimage: builder.bzimage(&bundle, &contents)?, bundle, initramfs };
        match self.format {
            Format::Urunc => container::for_urunc(standalone, &new),
            _ => firmware::write(&standalone, &new),
        }?;
        files::rename(&new, &out)
    }
}
