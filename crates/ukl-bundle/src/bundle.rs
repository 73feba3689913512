//! A bundle: a folder with `vmlinux` and all else that running it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ukl_host::{Cache, files, sha256_of_file};
use ukl_image::{Data, Links, Tree};
use ukl_manifest::{Feature, KernelOption, Mode, Run};
use walkdir::WalkDir;

use crate::{Defaults, KernelPart, Launch, file_name, guest_files, versioned};

/// What became of the `syscall` instructions in prebuilt files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sites {
    /// These now jump to the gate.
    pub rewritten: usize,
    /// These stay as they were.
    pub kept: usize,
}

/// A built application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    #[serde(skip)]
    dir: PathBuf,
    version: u32,
    /// The application's file name.
    pub name: String,
    /// Its path in the guest.
    pub path: String,
    /// The mode that it was linked for.
    pub mode: Mode,
    /// The kernel's release.
    pub linux: String,
    /// The versions of the other parts, and of the tools.
    pub versions: BTreeMap<String, String>,
    /// The SHA-256 of each kernel patch, by its name.
    pub patches: BTreeMap<String, String>,
    /// The optional fast paths that are on.
    pub options: BTreeSet<KernelOption>,
    /// The fast paths that are off, because they have not been reviewed for its kernel's release.
    #[serde(default)]
    pub unreviewed: BTreeSet<String>,
    /// If the kernel is specialised, why each optional part is in it.
    pub specialized: Option<BTreeMap<KernelPart, String>>,
    /// The outcome of rewriting.
    pub sites: Sites,
    /// The revision of the protocol that its init speaks.
    #[serde(default)]
    pub protocol: u32,
    /// How it starts.
    pub launch: Launch,
    /// Defaults for running it.
    pub run: Run,
    /// The guest's files that the application may load as it runs. A small guest goes without.
    #[serde(default)]
    pub companions: Vec<PathBuf>,
    /// The SHA-256 of each file, by its path in the bundle.
    pub sha256: BTreeMap<PathBuf, String>,
}

impl Bundle {
    /// The newest format that this release writes and reads.
    pub const VERSION: u32 = 2;

    /// Begins the description of a new bundle, for the application at `path` in the guest.
    pub fn new(path: &Path, mode: Mode, defaults: Defaults) -> Self {
        Self {
            dir: PathBuf::new(),
            version: Self::VERSION,
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            path: path.to_string_lossy().into(),
            mode,
            linux: String::new(),
            versions: BTreeMap::new(),
            patches: BTreeMap::new(),
            options: BTreeSet::new(),
            unreviewed: BTreeSet::new(),
            specialized: None,
            sites: Sites::default(),
            protocol: 0,
            launch: defaults.launch,
            run: defaults.run,
            companions: Vec::new(),
            sha256: BTreeMap::new(),
        }
    }

    /// Completes the bundle whose other files are in `dir`: stores those for the guest's `memory`,
    /// adds each hash that it lacks, and writes the description.
    pub fn write(mut self, dir: &Path, memory: &Tree, init: &Path) -> Result<()> {
        guest_files::write(memory, dir)?;
        files::copy(init, &dir.join(file_name::ROOT).join(file_name::INIT))?;
        for name in files_in(dir)? {
            if !self.sha256.contains_key(&name) {
                self.sha256.insert(name.clone(), sha256_of_file(&dir.join(name))?);
            }
        }
        let json = serde_json::to_string_pretty(&self)?;
        files::write(&dir.join(file_name::DESCRIPTION), json + "\n")
    }

    /// Whether its init is from before quiet boots, statistics, snapshots and private networks.
    pub fn has_first_protocol(&self) -> bool {
        self.protocol == 0
    }

    /// Whether its init knows roots on disk, set-ups, shared folders, terminals and copies.
    pub fn has_root_protocol(&self) -> bool {
        self.protocol >= 2
    }

    /// Reads a bundle that a user kept, and checks that it is whole.
    pub fn open(dir: &Path, cache: &Cache) -> Result<Self> {
        let bundle = Self::read(dir)?;
        for (name, expected) in &bundle.sha256 {
            let path = dir.join(name);
            ensure!(
                cache.has_digest(&path, expected, sha256_of_file)?,
                "{} is truncated or has changed since it was built",
                path.display()
            );
        }
        Ok(bundle)
    }

    /// Reads a bundle that this tool has just made or copied.
    pub fn read(dir: &Path) -> Result<Self> {
        let bundle = versioned::read(&dir.join(file_name::DESCRIPTION), Self::VERSION)?;
        Ok(Self { dir: dir.to_owned(), ..bundle })
    }

    /// The folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The application's own settings, as they were when it was built.
    pub fn defaults(&self) -> Defaults {
        Defaults {
            run: self.run.clone(),
            launch: self.launch.clone(),
            is_image: self.has(file_name::LAYER) || self.has(file_name::ROOT_IMAGE),
        }
    }

    /// Whether its kernel is specialised, and has left out what `feature` needs.
    pub fn lacks(&self, feature: Feature) -> bool {
        match (&self.specialized, KernelPart::providing(feature)) {
            (Some(kept), Some(part)) => !kept.contains_key(&part),
            _ => false,
        }
    }

    /// The kernel's configuration.
    pub fn config(&self) -> Result<String> {
        files::read_text(&self.dir.join(file_name::CONFIG))
    }

    /// The files for the guest's memory, less init. With a root on disk, they go over its files.
    pub fn files(&self) -> Result<Tree> {
        match self.version {
            1 => guest_files::read_format_1(&self.dir, self.has(file_name::LAYER)),
            _ => guest_files::read(&self.dir),
        }
    }

    /// The guest's first process.
    pub fn init(&self) -> Result<Data> {
        let path = self.root().join(file_name::INIT);
        let size =
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
        Ok(Data::on_host(path, size))
    }

    /// The images of its root on disk, the topmost first. It may have none.
    pub fn root_images(&self) -> Vec<PathBuf> {
        let names = [file_name::CODE_IMAGE, file_name::ROOT_IMAGE].into_iter();
        names.filter(|name| self.has(name)).map(|name| self.dir.join(name)).collect()
    }

    /// The files of that root, before any was changed for ring 0.
    pub fn root_on_disk(&self) -> Result<Tree> {
        if !self.has(file_name::ROOT_IMAGE) {
            return Ok(Tree::default());
        }
        let listing = guest_files::read_listing(&self.dir.join(file_name::ROOT_LISTING))?;
        listing.into_packed_tree(&self.dir.join(file_name::ROOT_IMAGE))
    }

    fn has(&self, name: &str) -> bool {
        self.sha256.contains_key(Path::new(name))
    }

    /// The kernel, with the application in it unless the mode is `linux`.
    pub fn vmlinux(&self) -> PathBuf {
        self.dir.join(file_name::VMLINUX)
    }

    /// The folder with the contents of the guest's files, init among them.
    pub fn root(&self) -> PathBuf {
        self.dir.join(file_name::ROOT)
    }

    /// The application, with its debug information.
    pub fn debug_executable(&self) -> PathBuf {
        self.dir.join(file_name::DEBUG_EXECUTABLE)
    }

    /// Fails unless `out` is free, an empty folder, or a bundle with nothing else in it.
    pub fn check_replaceable(out: &Path) -> Result<()> {
        if !out.exists() {
            return Ok(());
        }
        ensure!(out.is_dir(), "{} is not a folder", out.display());

        let mut ours = BTreeSet::new();
        if let Ok(old) = Self::read(out) {
            ours.extend(old.sha256.into_keys());
            ours.insert(file_name::DESCRIPTION.into());
        }
        if let Some(name) = files_in(out)?.into_iter().find(|name| !ours.contains(name)) {
            bail!("{} holds {}, which is not part of a bundle", out.display(), name.display());
        }
        Ok(())
    }

    /// Copies the bundle's own files into the folder `out`, and none of a snapshot's.
    pub fn copy_files(&self, out: &Path) -> Result<()> {
        self.copy_all_but(&[], out)
    }

    /// The same, for a copy that only ukl uses. It shares the large images where it can.
    pub fn share_files(&self, out: &Path) -> Result<()> {
        files::create_dir(out)?;
        let mut shared = self.root_images();
        shared.retain(|image| {
            fs::hard_link(image, out.join(image.file_name().unwrap_or_default())).is_ok()
        });
        self.copy_all_but(&shared, out)
    }

    fn copy_all_but(&self, left_out: &[PathBuf], out: &Path) -> Result<()> {
        let mut tree = Tree::default();
        for name in file_name::ALL {
            let path = self.dir.join(name);
            if path.exists() && !left_out.contains(&path) {
                tree.add(&path, name.as_ref(), Links::Follow)?;
            }
        }
        files::create_dir(out)?;
        tree.write_to(out)
    }

    /// Copies the bundle to `out`, which changes only once the copy is whole.
    pub fn copy_to(&self, out: &Path) -> Result<()> {
        Self::check_replaceable(out)?;
        let out = fs::canonicalize(out).or_else(|_| std::path::absolute(out))?;
        let parent = out.parent().context("the root folder cannot be a bundle")?;
        files::create_dir(parent)?;
        let staging = tempfile::TempDir::with_prefix_in(".ukl-", parent)
            .with_context(|| format!("cannot write in {}", parent.display()))?;
        self.copy_files(&staging.path().join("new"))?;
        if out.exists() {
            files::rename(&out, &staging.path().join("old"))?;
        }
        files::rename(&staging.path().join("new"), &out)
    }
}

/// Every file in `dir`, by its path there.
fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in WalkDir::new(dir) {
        let entry = entry?;
        if entry.path().is_file() {
            names.push(entry.path().strip_prefix(dir)?.to_owned());
        }
    }
    Ok(names)
}
