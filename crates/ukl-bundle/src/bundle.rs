//! A bundle: a folder with `vmlinux` and all else that running it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ukl_host::{files, sha256_of_file};
use ukl_manifest::{Feature, KernelOption, Mode, Run};

use crate::{Defaults, KernelPart, Launch, versioned};

/// The names of the files in a bundle.
pub mod file_name {
    /// The [`Bundle`](super::Bundle), as JSON.
    pub const DESCRIPTION: &str = ukl_host::files::BUNDLE_MARKER;
    /// The kernel.
    pub const VMLINUX: &str = "vmlinux";
    /// The kernel's configuration.
    pub const CONFIG: &str = "config";
    /// The folder of the guest's files.
    pub const ROOT: &str = "root";
    /// A container image's files.
    pub const LAYER: &str = "layer.tar";
    /// The application, with its debug information.
    pub const DEBUG_EXECUTABLE: &str = "app.debug";
}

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
    /// The SHA-256 of each file, by its path in the bundle.
    pub sha256: BTreeMap<PathBuf, String>,
}

impl Bundle {
    /// The newest format that this release writes and reads.
    pub const VERSION: u32 = 1;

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
            sha256: BTreeMap::new(),
        }
    }

    /// Completes the bundle whose files are in `dir`: adds their hashes, and writes the description.
    pub fn write(mut self, dir: &Path) -> Result<()> {
        for name in files::list(dir)? {
            let hash = sha256_of_file(&dir.join(&name))?;
            self.sha256.insert(name, hash);
        }
        let json = serde_json::to_string_pretty(&self)?;
        files::write(&dir.join(file_name::DESCRIPTION), json + "\n")
    }

    /// Whether its init is from before quiet boots, statistics, snapshots and private networks.
    pub fn has_first_protocol(&self) -> bool {
        self.protocol == 0
    }

    /// Reads a bundle that a user kept, and checks that it is whole.
    pub fn open(dir: &Path) -> Result<Self> {
        let bundle = Self::read(dir)?;
        for (name, expected) in &bundle.sha256 {
            let path = dir.join(name);
            ensure!(
                sha256_of_file(&path)? == *expected,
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
            is_image: self.layer().is_some(),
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

    /// A container image's files, if it is one.
    pub fn layer(&self) -> Option<PathBuf> {
        let has_layer = self.sha256.contains_key(Path::new(file_name::LAYER));
        has_layer.then(|| self.dir.join(file_name::LAYER))
    }

    /// The kernel, with the application in it unless the mode is `linux`.
    pub fn vmlinux(&self) -> PathBuf {
        self.dir.join(file_name::VMLINUX)
    }

    /// The files of the guest's root, with init among them.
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
        let stranger = files::list(out)?.into_iter().find(|name| !ours.contains(name));
        if let Some(name) = stranger.or_else(|| files::skipped(out)) {
            bail!("{} holds {}, which is not part of a bundle", out.display(), name.display());
        }
        Ok(())
    }

    /// Copies the bundle's own files into the folder `out`, and none of a snapshot's.
    pub fn copy_files(&self, out: &Path) -> Result<()> {
        use file_name::{CONFIG, DEBUG_EXECUTABLE, DESCRIPTION, LAYER, ROOT, VMLINUX};
        for name in [DESCRIPTION, VMLINUX, CONFIG, ROOT, LAYER, DEBUG_EXECUTABLE] {
            if let Ok(source) = fs::canonicalize(self.dir.join(name)) {
                files::copy_tree(&source, &out.join(name))?;
            }
        }
        Ok(())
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
