//! An application's manifest: read from `ukl.toml` or `Cargo.toml`, or made up for a single file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ukl_host::files::{self, BUNDLE_MARKER};
use ukl_manifest::{Build, CaRoots, FILE_NAME, Manifest, Origin};

use super::{App, cargo, sources};

impl App {
    /// The application in `dir`. In a Cargo workspace, `package` chooses one.
    pub(super) fn from_folder(dir: PathBuf, package: Option<&str>) -> Result<Self> {
        let manifest_path = dir.join(FILE_NAME);
        if manifest_path.exists() {
            return Self::from_manifest(dir, &manifest_path);
        }
        ensure!(
            dir.ancestors().any(|folder| folder.join("Cargo.toml").exists()),
            "{} has no {FILE_NAME}, no Cargo.toml and no {BUNDLE_MARKER}",
            dir.display()
        );
        let Some(cargo_toml) = cargo::manifest_of(&dir, package)? else {
            return Ok(Self::new(dir, Manifest::default()));
        };

        let package_dir = cargo_toml.parent().unwrap_or(&dir).to_owned();
        let manifest_path = package_dir.join(FILE_NAME);
        let in_cargo_toml = Manifest::parse_cargo(&files::read(&cargo_toml)?)
            .with_context(|| format!("cannot use {}", cargo_toml.display()))?;
        match in_cargo_toml {
            Some(manifest) => Self::checked(package_dir, manifest, &cargo_toml),
            None if manifest_path.exists() => Self::from_manifest(package_dir, &manifest_path),
            None => Ok(Self::new(dir, Manifest::default())),
        }
    }

    /// The application that the manifest at `path` describes.
    pub(super) fn from_manifest(dir: PathBuf, path: &Path) -> Result<Self> {
        let manifest = Manifest::parse(&files::read(path)?)
            .with_context(|| format!("cannot use {}", path.display()))?;
        let cargo_toml = fs::read(dir.join("Cargo.toml")).unwrap_or_default();
        ensure!(
            !matches!(Manifest::parse_cargo(&cargo_toml), Ok(Some(_))),
            "both {} and [package.metadata.ukl] have settings; keep one of them",
            path.display()
        );
        Self::checked(dir, manifest, path)
    }

    /// One source file or one executable.
    pub(super) fn from_file(dir: PathBuf, path: &Path) -> Self {
        let mut manifest = Manifest::default();
        if sources::is_source(path) {
            manifest.name = path.file_stem().map(|stem| stem.to_string_lossy().into_owned());
            let sources = vec![path.to_owned()];
            manifest.build = Some(Build::Sources { sources, flags: vec![], link_flags: vec![] });
        } else {
            manifest.build = Some(Build::Executable { executable: path.into(), libraries: vec![] });
        }
        Self::new(dir, manifest)
    }

    /// Checks `manifest`, which is from the file `path`, and makes its host paths absolute.
    fn checked(dir: PathBuf, mut manifest: Manifest, path: &Path) -> Result<Self> {
        let shown = path.display();
        if manifest.build.is_none() {
            ensure!(
                (dir.join("Cargo.toml").exists() || !manifest.packages.is_empty())
                    && manifest.source.is_none(),
                "{shown} needs a [build] table, unless it is beside a Cargo.toml or has `packages`, and has no [source]"
            );
        }
        if manifest.source.is_some() || !manifest.dependencies.is_empty() {
            ensure!(
                matches!(manifest.build, Some(Build::Script { .. })),
                "{shown}: [source] and [[dependency]] need a `script` in [build]"
            );
        }
        for named in host_paths(&mut manifest) {
            *named = dir.join(&*named);
            ensure!(named.exists(), "{shown} names {}, which does not exist", named.display());
        }
        Ok(Self::new(dir, manifest))
    }
}

/// Every path in `manifest` that must exist on the host before the build.
fn host_paths(manifest: &mut Manifest) -> Vec<&mut PathBuf> {
    let mut paths = Vec::new();
    let of_dependencies = manifest.dependencies.iter_mut().map(|dependency| &mut dependency.source);
    let mut sources = Vec::from_iter(of_dependencies.chain(&mut manifest.source));
    while let Some(source) = sources.pop() {
        paths.extend(&mut source.patches);
        if let Origin::Path(path) = &mut source.origin {
            paths.push(path);
        }
        sources.extend(&mut source.others);
    }
    paths.extend(manifest.files.values_mut());
    paths.extend(&mut manifest.kernel.config);
    paths.extend(&mut manifest.kernel.sources);
    paths.extend(&mut manifest.kernel.learned);
    if let CaRoots::File(path) = &mut manifest.ca_roots {
        paths.push(path);
    }
    if let Some(Build::Executable { executable, libraries }) = &mut manifest.build {
        paths.extend(libraries);
        paths.push(executable);
    }
    paths
}
