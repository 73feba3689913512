//! `volume`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use ukl_bundle::volume;
use ukl_host::tools;
use ukl_manifest::Size;

use crate::flags::values::owner;
use crate::{Global, Ui};

#[derive(Debug, Subcommand)]
pub enum Volume {
    /// Make an empty ext4 image, for `run --volume`
    Create {
        /// The file to make, which must not exist
        image: PathBuf,
        /// Its size, such as 1G. It takes space on the host only as it fills
        #[arg(long)]
        size: Size,
    },
    /// Make a volume larger
    Grow {
        image: PathBuf,
        /// Its new size
        #[arg(long)]
        size: Size,
    },
    /// Copy a file or folder to a new path in a volume
    CopyIn {
        image: PathBuf,
        host_path: PathBuf,
        volume_path: PathBuf,
        /// The numbers of the user and the group that own the copy
        #[arg(long, value_name = "UID:GID", default_value = "0:0", value_parser = owner)]
        owner: (u32, u32),
    },
    /// Copy a file or folder of a volume to a new path on the host
    CopyOut { image: PathBuf, volume_path: PathBuf, host_path: PathBuf },
}

impl Volume {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, tools::VOLUME)?;
        match self {
            Self::Create { image, size } => volume::create(&image, size),
            Self::Grow { image, size } => volume::grow(&image, size),
            Self::CopyIn { image, host_path, volume_path, owner } => {
                volume::copy_in(&image, &host_path, &volume_path, owner)
            }
            Self::CopyOut { image, volume_path, host_path } => {
                volume::copy_out(&image, &volume_path, &host_path)
            }
        }
    }
}
