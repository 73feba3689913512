//! A root on disk: the files of a container image or of Debian's packages, as a read-only image.
//!
//! One entry serves every program, mode and kernel. What ring 0 needs changed goes in a second,
//! small image, which `code.rs` makes.

mod code;
pub(crate) mod dockerfile;
pub(crate) mod packages;
pub(crate) mod registry;
mod tmpfiles;

use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_bundle::file_name::{ROOT_IMAGE, ROOT_LISTING};
use ukl_elf::sites::may_have_sites;
use ukl_host::{Cache, Key, files, interrupt, sha256_of_file, tools};
use ukl_image::{Config, Image, Listing, Node, Tree, squashfs};

use crate::recipe;

/// The entry's [`Facts`].
const FACTS: &str = "facts.json";

/// Init writes these, as a container engine does, whatever the root had.
const NETWORK_FILES: [&str; 3] = ["/etc/hostname", "/etc/hosts", "/etc/resolv.conf"];

/// A root's entry in the cache.
#[derive(Clone, Debug)]
pub struct Root {
    dir: PathBuf,
}

/// What was found out while the root was made.
#[derive(Serialize, Deserialize)]
pub(crate) struct Facts {
    /// A container image's configuration.
    pub config: Config,
    /// The files that seem to make system calls themselves, by every name.
    pub with_sites: Vec<PathBuf>,
    /// That of the image.
    pub sha256: String,
}

impl Root {
    /// That of the container image at `path`. `tag` chooses among several.
    pub(crate) fn of_image(path: &Path, tag: Option<&str>, cache: &Cache) -> Result<Self> {
        let key = Key::default().with_name(path).with_metadata(&path.canonicalize()?)?;
        let key = key.with(format!("{tag:?}"));
        let dir = recipe::IMAGE_ROOT.entry(cache, key, "Reading the image", |_, out| {
            let Image { tree, config } = Image::open(path, tag, out)?;
            write(tree, config, out)
        })?;
        Ok(Self { dir })
    }

    /// Its entry.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Its files, whose contents stay in the image.
    pub(crate) fn tree(&self) -> Result<Tree> {
        let listing: Listing = serde_json::from_slice(&files::read(&self.dir.join(ROOT_LISTING))?)?;
        listing.into_packed_tree(&self.dir.join(ROOT_IMAGE))
    }

    pub(crate) fn facts(&self) -> Result<Facts> {
        Ok(serde_json::from_slice(&files::read(&self.dir.join(FACTS))?)?)
    }
}

/// Fills the new entry `out`.
fn write(mut tree: Tree, config: Config, out: &Path) -> Result<()> {
    tools::require(squashfs::TOOLS)?;
    for path in NETWORK_FILES {
        tree.remove(path.as_ref())?;
    }
    let with_sites = mark_code(&mut tree)?;

    let image = out.join(ROOT_IMAGE);
    tree.write_squashfs(&image)?;
    files::write(&out.join(ROOT_LISTING), serde_json::to_vec(&Listing::of(&tree))?)?;
    let facts = Facts { config, with_sites, sha256: sha256_of_file(&image)? };
    files::write(&out.join(FACTS), serde_json::to_vec(&facts)?)
}

/// Marks each program and library for the kernel, and returns those that have sites.
fn mark_code(tree: &mut Tree) -> Result<Vec<PathBuf>> {
    let mut has_sites = HashMap::new();
    for node in tree.nodes_mut() {
        interrupt::check()?;
        let Some(data) = node.data().cloned() else { continue };
        if !data.is_elf()? {
            continue;
        }
        mark(node, ukl_sys::UKL_MARK_CODE)?;
        if let Entry::Vacant(place) = has_sites.entry(data.identity()) {
            place.insert(may_have_sites(&data.read()?));
        }
    }

    let is_chosen = |node: &Node| {
        node.data().is_some_and(|data| has_sites.get(&data.identity()) == Some(&true))
    };
    let chosen = tree.iter().filter(|(path, node)| is_chosen(node) && path.to_str().is_some());
    Ok(chosen.map(|(path, _)| path.to_owned()).collect())
}

fn mark(node: &mut Node, mark: u8) -> Result<()> {
    let name = ukl_sys::UKL_MARK_NAME.strip_suffix(b"\0").context("the mark's name has no end")?;
    node.meta.attributes.insert(String::from_utf8(name.to_vec())?, vec![mark]);
    Ok(())
}
