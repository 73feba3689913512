//! How a bundle stores the files that go into its guest's memory.
//!
//! `files.json` is their listing, and has the last word on all but their content. That is under
//! `root/`, where people can look at it.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::{Key, files};
use ukl_image::{Content, Data, Links, Listing, Meta, Node, Spool, Tree};

use crate::file_name::{INIT, LAYER, LISTING, ROOT, UNNAMED};

/// Leaves room for the bundle's own path, within Linux's limit.
const LONGEST_PATH: usize = 1024;

/// Stores `tree` in the new bundle at `dir`.
pub fn write(tree: &Tree, dir: &Path) -> Result<()> {
    let mut stored = Tree::default();
    for (path, node) in tree.iter() {
        // Whoever has the bundle must be able to read and remove it, and gains no rights from it.
        let needed = match node.content {
            Content::Folder if has_plain_name(path) => 0o700,
            Content::File(_) => 0o600,
            _ => continue,
        };
        let meta =
            Meta { mode: node.meta.mode & 0o777 | needed, time: node.meta.time, ..Meta::default() };
        stored.insert(&place_of(path), Node { content: node.content.clone(), meta })?;
    }
    stored.write_to(dir)?;
    files::write(&dir.join(LISTING), serde_json::to_vec(&Listing::of(tree))?)
}

/// The tree that [`write`] has stored in `dir`.
pub fn read(dir: &Path) -> Result<Tree> {
    read_listing(&dir.join(LISTING))?
        .into_tree(|path, size| Data::on_host(dir.join(place_of(path)), size))
}

/// The files of a bundle in format 1, less init. They are those of `root/`, over a layer if it has one.
pub fn read_format_1(dir: &Path, has_layer: bool) -> Result<Tree> {
    let mut tree = Tree::default();
    if has_layer {
        let layer = dir.join(LAYER);
        let unreadable = || format!("cannot read {}", layer.display());
        let mut spool = Spool::new_in(&std::env::temp_dir(), Spool::IMAGE_LIMIT)?;
        tree.apply(File::open(&layer).with_context(unreadable)?, &mut spool)
            .with_context(unreadable)?;
    }
    tree.add(&dir.join(ROOT), Path::new("/"), Links::Follow)?;
    tree.remove(&Path::new("/").join(INIT))?;

    // Nothing records their modes, and the folder may have come through an archive that drops them.
    for node in tree.nodes_mut() {
        if let Some(data) = node.data()
            && data.host_path().is_some()
            && node.meta.mode & 0o111 == 0
            && data.is_elf()?
        {
            node.meta.mode |= 0o111;
        }
    }
    Ok(tree)
}

pub fn read_listing(path: &Path) -> Result<Listing> {
    serde_json::from_slice(&files::read(path)?)
        .with_context(|| format!("{} is damaged", path.display()))
}

/// Where the content of the guest's `path` is, within the bundle.
fn place_of(path: &Path) -> PathBuf {
    if has_plain_name(path) {
        Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path))
    } else {
        Path::new(UNNAMED).join(Key::default().with_name(path).finish())
    }
}

/// `bundle.json` names each file of the bundle, in UTF-8.
fn has_plain_name(path: &Path) -> bool {
    path.to_str().is_some() && path.as_os_str().as_bytes().len() <= LONGEST_PATH
}
