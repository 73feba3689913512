//! The guest's root, as a cpio archive in memory.

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use ukl_image::{Budget, Node, Tree};
use ukl_protocol::{BOOT_PATH, Boot};

/// What a guest boots from.
#[derive(Clone, Debug)]
pub struct Media {
    /// The kernel.
    pub kernel: PathBuf,
    /// Whether it is specialised, and so needs little memory of its own.
    pub small: bool,
    /// A container image's files, as one layer.
    pub layer: Option<PathBuf>,
    /// A folder whose files go over those, with init among them.
    pub root: PathBuf,
}

/// Packs the files of `media`, then `files` and `boot`.
pub fn pack(media: &Media, files: &[(PathBuf, PathBuf)], boot: &Boot) -> Result<File> {
    let mut tree = Tree::default();
    if let Some(layer) = &media.layer {
        let unreadable = || format!("cannot read {}", layer.display());
        let file = File::open(layer).with_context(unreadable)?;
        tree.apply(file, &mut Budget::default()).with_context(unreadable)?;
    }
    tree.add(&media.root, Path::new("/"))?;
    for (host, guest) in files {
        tree.add(host, guest)?;
    }
    tree.insert(Path::new(BOOT_PATH), Node::file(boot.to_json()?, 0o600))?;

    let archive = File::from(memfd_create("initramfs", MemfdFlags::CLOEXEC)?);
    tree.write_cpio(BufWriter::new(&archive))?;
    Ok(archive)
}
