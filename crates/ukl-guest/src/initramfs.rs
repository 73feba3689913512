//! The guest's root, as a cpio archive.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use ukl_bundle::Bundle;
use ukl_image::{Budget, FileCopy, Node, Tree, program_files};
use ukl_protocol::{BOOT_PATH, Boot};

use crate::{Plan, boot};

/// What a plan adds to its bundle's files. Each is known to exist.
#[derive(Debug)]
pub struct HostFiles(Vec<FileCopy>);

impl HostFiles {
    /// Finds the programs, their libraries and the files that `plan` names.
    pub fn find(plan: &Plan) -> Result<Self> {
        let mut copies = Vec::new();
        for program in &plan.programs {
            copies.extend(program_files(program)?);
        }
        for file in &plan.files {
            let host = file.source.clone();
            host.metadata().with_context(|| format!("cannot read {}", host.display()))?;
            copies.push(FileCopy { host, guest: file.target.as_path().into() });
        }
        for module in plan.experiment.kernel.iter().flat_map(|kernel| &kernel.modules) {
            copies.push(FileCopy { host: module.clone(), guest: boot::module_path(module) });
        }
        Ok(Self(copies))
    }
}

/// The archive's files. Each of these goes over those before it: a container image's files, the
/// bundle's, the host's, and the boot `description`.
pub fn tree(description: &Boot, bundle: &Bundle, host_files: &HostFiles) -> Result<Tree> {
    let mut tree = Tree::default();
    if let Some(layer) = bundle.layer() {
        let unreadable = || format!("cannot read {}", layer.display());
        let file = File::open(&layer).with_context(unreadable)?;
        tree.apply(file, &mut Budget::default()).with_context(unreadable)?;
    }
    tree.add(&bundle.root(), Path::new("/"))?;
    for file in &host_files.0 {
        tree.add(&file.host, &file.guest)?;
    }
    tree.insert(Path::new(BOOT_PATH), Node::file(description.to_json()?, 0o600))?;
    Ok(tree)
}
