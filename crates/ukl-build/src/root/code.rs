//! The image that goes over a root for ring 0: its rewritten files, and the application's mark.

use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_bundle::Sites;
use ukl_bundle::file_name::CODE_IMAGE;
use ukl_elf::sites;
use ukl_host::{Key, files, interrupt, tools};
use ukl_image::{Content, Data, Node, Tree, squashfs};

use super::{Root, mark};
use crate::{Builder, recipe, rewrite};

/// The entry's [`Sites`].
const TOTALS: &str = "sites.json";

impl Builder<'_> {
    /// The image for `root` and the `kernel` entry, and what became of its sites. `application` is
    /// the program that any process with the right runs in ring 0, if the root has it.
    pub(crate) fn code_image(
        &self,
        root: &Root,
        application: Option<&Path>,
        kernel: &Path,
    ) -> Result<(PathBuf, Sites)> {
        let key = Key::default().with_name(root.dir()).with_name(kernel);
        let key = key.with_name(application.unwrap_or(Path::new("")));
        let entry =
            recipe::ROOT_CODE.entry(self.cache, key, "Rewriting system calls", |_, out| {
                tools::require(squashfs::TOOLS)?;
                let original = root.tree()?;
                let mut tree = original.clone();
                let paths = root.facts()?.with_sites;
                let totals = rewrite_files(&mut tree, &paths, rewrite::gate_of(kernel)?)?;
                if let Some(path) = application {
                    mark_application(&mut tree, path)?;
                }
                tree.changes_from(&original).write_squashfs(&out.join(CODE_IMAGE))?;
                files::write(&out.join(TOTALS), serde_json::to_vec(&totals)?)
            })?;
        let totals = serde_json::from_slice(&files::read(&entry.join(TOTALS))?)?;
        Ok((entry.join(CODE_IMAGE), totals))
    }
}

fn rewrite_files(tree: &mut Tree, paths: &[PathBuf], gate: u64) -> Result<Sites> {
    let mut totals = Sites::default();
    let mut done = HashMap::new();
    for path in paths {
        interrupt::check()?;
        let node = tree.get(path).context("a file of the root is missing")?.clone();
        let original = node.data().context("a file of the root is none")?;
        let data = match done.entry(original.identity()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(rewritten(original, gate, &mut totals)?),
        };
        tree.insert(path, Node { content: Content::File(data.clone()), meta: node.meta })?;
    }
    Ok(totals)
}

/// A root may hold any ELF file, such as a damaged one for a test. Such a file stays as it is.
fn rewritten(original: &Data, gate: u64, totals: &mut Sites) -> Result<Data> {
    match sites::rewrite(&original.read()?, gate) {
        Ok((bytes, sites)) if !sites.is_empty() => {
            rewrite::count(totals, &sites);
            Ok(bytes.into())
        }
        _ => Ok(original.clone()),
    }
}

/// It becomes a file of its own, since the program's other names are not the application.
fn mark_application(tree: &mut Tree, path: &Path) -> Result<()> {
    let meta = tree.find(path).context("the root's program is missing")?.meta.clone();
    let mut node = Node { content: Content::File(tree.read(path)?.into()), meta };
    mark(&mut node, ukl_sys::UKL_MARK_APPLICATION)?;
    tree.insert(path, node)
}
