//! The files that a guest's kernel unpacks into its memory.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ukl_bundle::Bundle;
use ukl_image::{Additions, Content, Data, FileCopy, Meta, Node, Tree, program_files};
use ukl_protocol::{BOOT_PATH, Boot, OVERLAY_FILES, RootImage, TouchUp};

use crate::secrets::Secrets;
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

        let host_files = Self(additions);
        host_files.check_visible(&Tree::default(), &Secrets::default(), plan)?;
        Ok(host_files)
    }

    /// Refuses a file or a secret that a mount would hide. Paths follow the links of `root`.
    fn check_visible(&self, root: &Tree, secrets: &Secrets, plan: &Plan) -> Result<()> {
        let mut whole = root.clone();
        Additions { files: self.0.files.clone(), ..Additions::default() }.add_to(&mut whole)?;
        secrets.add_to(&mut whole)?;
        if let Some(problem) = hidden_by_volume(&whole.changes_from(root), &whole, plan) {
            bail!(
                "{problem}; choose another path, or put it there; for a volume, use `volume copy-in`"
            );
        }
        Ok(())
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
    pub fn new(
        plan: &Plan,
        bundle: &Bundle,
        host_files: &HostFiles,
        secrets: &Secrets,
    ) -> Result<Self> {
        let mut files = bundle.files()?;
        if !memory::has_room_for_companions(plan, bundle, &files) {
            bundle.companions.iter().try_for_each(|path| files.remove(path))?;
        }
        let images = bundle.root_images();
        let defaults = bundle.defaults();
        // A root's own files become a new volume's first.
        let mut warnings =
            Vec::from_iter(hidden_by_volume(&files, &files, plan).filter(|_| !defaults.is_image));
        let is_kept = |folder: &&String| {
            plan.mounts().any(|mount| Path::new(folder).starts_with(mount.target.as_path()))
        };
        for folder in defaults.launch.volumes.iter().filter(|folder| !is_kept(folder)) {
            warnings.push(format!(
                "the image keeps data in {folder}, which is lost at the end without --volume"
            ));
        }
        if !host_files.is_empty() || !secrets.is_empty() {
            let root = bundle.root_on_disk()?;
            if defaults.is_image {
                host_files.check_visible(&root, secrets, plan)?;
            }
            let mut whole = host_files.over(&root, &files)?;
            secrets.add_to(&mut whole)?;
            files = whole.changes_from(&root);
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
    (!fits || !meta.attributes.is_empty()).then(|| details_of(path, meta))
}

/// The time and the attributes of `meta`, as init takes them for the file at `path`.
pub fn details_of(path: &Path, meta: &Meta) -> TouchUp {
    let attributes =
        meta.attributes.iter().map(|(name, value)| (name.clone().into(), value.clone()));
    TouchUp {
        path: path.as_os_str().as_bytes().to_vec(),
        seconds: meta.time.seconds,
        nanos: meta.time.nanos,
        attributes: attributes.collect(),
    }
}

/// Names the first of `files`, a part of `whole`, that one of the plan's volumes is mounted over.
fn hidden_by_volume(files: &Tree, whole: &Tree, plan: &Plan) -> Option<String> {
    plan.mounts().find_map(|mount| {
        let folder = mount.target.as_path();
        let real = whole.resolve(folder).ok()?;
        let (file, _) = files.below(&real).find(|(_, node)| node.content != Content::Folder)?;
        let kind = if plan.volumes.contains(mount) { "volume" } else { "shared folder" };
        Some(format!("the {kind} on {} hides {}", folder.display(), file.display()))
    })
}
