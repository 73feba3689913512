//! The files that a guest's kernel unpacks into its memory.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ukl_bundle::Bundle;
use ukl_image::{Additions, Content, Data, FileCopy, Node, Tree, program_files};
use ukl_protocol::{BOOT_PATH, Boot, OVERLAY_FILES, RootImage, TouchUp};

use crate::{Access, Plan, boot, memory};

/// What a plan adds to its bundle's files.
#[derive(Debug, Default)]
pub struct HostFiles(Additions);

/// A guest's files in memory, before the boot description is added.
pub struct Initramfs {
    tree: Tree,
    root: Vec<RootImage>,
    /// What the user should know about the files.
    pub warnings: Vec<String>,
}

impl HostFiles {
    /// Finds the programs, their libraries and the files that `plan` names, and checks that the
    /// guest can have them all.
    pub fn find(plan: &Plan) -> Result<Self> {
        let mut additions = Additions::default();
        for program in &plan.programs {
            additions.programs.extend(program_files(program)?);
        }
        for file in &plan.files {
            let guest = file.target.as_path().into();
            additions.files.push(FileCopy { host: file.source.clone(), guest });
        }
        for module in plan.experiment.kernel.iter().flat_map(|kernel| &kernel.modules) {
            additions
                .files
                .push(FileCopy { host: module.clone(), guest: boot::module_path(module) });
        }

        let mut alone = Tree::default();
        Additions { files: additions.files.clone(), ..Additions::default() }.add_to(&mut alone)?;
        if let Some(problem) = hidden_by_volume(&alone, plan) {
            bail!("{problem}; put it there with `volume copy-in`, or choose another path");
        }
        Ok(Self(additions))
    }

    /// The guest's whole root: that on disk, then the bundle's `own` files, then these.
    pub fn over(&self, root: &Tree, own: &Tree) -> Result<Tree> {
        let mut tree = root.clone();
        tree.graft(Path::new("/"), own)?;
        self.0.add_to(&mut tree)?;
        Ok(tree)
    }

    fn is_empty(&self) -> bool {
        self.0.programs.is_empty() && self.0.files.is_empty()
    }
}

impl Initramfs {
    /// Lists the files for `plan`, and reads none of them yet.
    pub fn new(plan: &Plan, bundle: &Bundle, host_files: &HostFiles) -> Result<Self> {
        let mut files = bundle.files()?;
        if !memory::has_room_for_companions(plan, bundle, &files) {
            bundle.companions.iter().try_for_each(|path| files.remove(path))?;
        }
        let images = bundle.root_images();
        // A volume is meant to hide the files of a container image, which format 1 keeps with these.
        let holds_image = bundle.defaults().is_image && images.is_empty();
        let warnings = Vec::from_iter(hidden_by_volume(&files, plan).filter(|_| !holds_image));
        if !host_files.is_empty() {
            let root = bundle.root_on_disk()?;
            files = host_files.over(&root, &files)?.changes_from(&root);
        }

        let mut initramfs = Self { tree: Tree::default(), root: Vec::new(), warnings };
        let top = if images.is_empty() { "/" } else { OVERLAY_FILES };
        initramfs.tree.graft(top.as_ref(), &files)?;
        initramfs.tree.insert("/init".as_ref(), Node::file(bundle.init()?, 0o755))?;
        for image in images {
            initramfs.add_image(plan, image)?;
        }
        Ok(initramfs)
    }

    /// An image is a disk after the volumes. An exported guest has to carry it.
    fn add_image(&mut self, plan: &Plan, image: PathBuf) -> Result<()> {
        if plan.access != Access::Exported {
            self.root.push(RootImage::Disk(plan.volumes.len() + self.root.len()));
            return Ok(());
        }
        let path = Path::new("/").join(image.file_name().context("an image has no name")?);
        let size = image.metadata()?.len();
        self.tree.insert(&path, Node::file(Data::on_host(image, size), 0o400))?;
        self.root.push(RootImage::File(path.as_os_str().as_bytes().to_vec()));
        Ok(())
    }

    /// The files so far.
    pub fn files(&self) -> &Tree {
        &self.tree
    }

    /// All the files, with the boot `description` among them.
    pub fn finish(mut self, mut description: Boot) -> Result<Tree> {
        description.root = self.root;
        description.touch_ups = self.tree.iter().filter_map(touch_up).collect();
        self.tree.insert(Path::new(BOOT_PATH), Node::file(description.to_json()?, 0o600))?;
        Ok(self.tree)
    }
}

/// What cpio would lose of a node, if anything.
fn touch_up((path, Node { meta, .. }): (&Path, &Node)) -> Option<TouchUp> {
    let fits = meta.time.nanos == 0 && u32::try_from(meta.time.seconds).is_ok();
    if fits && meta.attributes.is_empty() {
        return None;
    }
    let attributes =
        meta.attributes.iter().map(|(name, value)| (name.clone().into(), value.clone()));
    Some(TouchUp {
        path: path.as_os_str().as_bytes().to_vec(),
        seconds: meta.time.seconds,
        nanos: meta.time.nanos,
        attributes: attributes.collect(),
    })
}

/// Names the first file of `tree` that one of the plan's volumes is mounted over.
fn hidden_by_volume(tree: &Tree, plan: &Plan) -> Option<String> {
    plan.mounts().find_map(|mount| {
        let folder = mount.target.as_path();
        let (file, _) = tree.below(folder).find(|(_, node)| node.content != Content::Folder)?;
        Some(format!("the volume on {} hides {}", folder.display(), file.display()))
    })
}
