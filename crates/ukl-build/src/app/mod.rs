//! The application: what APP names, and compiling it to one relocatable object.

mod cargo;
mod image;
mod prebuilt;
mod script;
mod sources;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ukl_host::Cache;
use ukl_host::files::{self, BUNDLE_MARKER};
use ukl_manifest::{Build, CaRoots, FILE_NAME, Feature, Manifest, Origin, Source};

pub use self::cargo::Harness;
pub use self::prebuilt::{Choices, Prebuilt};
use crate::{Builder, Bundle, assets};

/// What APP turned out to be.
#[derive(Debug)]
pub enum Found {
    /// Something to build.
    App(Box<App>),
    /// The output of an earlier build.
    Bundle(Box<Bundle>),
}

/// An application that is ready to build.
#[derive(Clone, Debug)]
pub struct App {
    /// Its folder.
    pub dir: PathBuf,
    /// Its manifest, with every host path made absolute. One is made up if it has none.
    pub manifest: Manifest,
    /// Flags such as `--offline`, if it is a Cargo project.
    pub cargo_flags: Vec<String>,
    /// Its files, if it needs no compiling.
    pub prebuilt: Option<Prebuilt>,
    /// What the guest that will run it needs of a specialised kernel.
    pub needs: BTreeSet<Feature>,
}

/// A compiled application.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its absolute path in the guest, or its name in `/ukl`.
    pub name: String,
    /// An executable. If the wrappers linked it, it is linked again from its trailer.
    pub executable: PathBuf,
}

impl Program {
    /// Its path in the guest.
    pub fn guest_path(&self) -> PathBuf {
        Path::new("/ukl").join(&self.name)
    }
}

/// Works out what APP names. A bare name means the bundled example, if there is one.
pub fn find(app: &OsStr, choices: &Choices, cache: &Cache) -> Result<Found> {
    let examples = assets::examples();
    let path = match examples.iter().find(|name| app == **name) {
        Some(name) => assets::unpack(cache)?.join("examples").join(name),
        None => std::path::absolute(app)?,
    };
    if let Err(error) = fs::metadata(&path) {
        bail!(
            "cannot open {}: {error}. The bundled examples are {}",
            app.display(),
            examples.join(", ")
        );
    }

    let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let dir = fs::canonicalize(dir)?;
    let named = |name: &str| path.file_name().is_some_and(|it| it == name);
    if path.join(BUNDLE_MARKER).exists() && !path.join(FILE_NAME).exists() {
        return Ok(Found::Bundle(Box::new(Bundle::open(&dir)?)));
    }
    let is_image = ukl_image::is_image(&path);
    ensure!(
        is_image || (choices.tag.is_none() && choices.entrypoint.is_none()),
        "--tag and --entrypoint are for container images, and {} is not one",
        path.display()
    );
    let mut app = if is_image {
        image::open(&path, choices, cache)
            .with_context(|| format!("cannot use the image {}", path.display()))?
    } else if path.is_dir() || named(FILE_NAME) || named("Cargo.toml") {
        App::from_folder(dir, choices.package.as_deref())?
    } else if path.extension().is_some_and(|it| it == "toml") {
        App::from_manifest(dir, &path)?
    } else {
        App::from_file(dir, path)
    };
    if let Some(Build::Executable { executable, libraries }) = &app.manifest.build {
        let libraries = [&libraries[..], &choices.libraries].concat();
        app.prebuilt = Some(Prebuilt::from_host(executable, &libraries)?);
    } else {
        ensure!(choices.libraries.is_empty(), "--library is for a prebuilt executable");
    }
    Ok(Found::App(Box::new(app)))
}

impl App {
    fn new(dir: PathBuf, manifest: Manifest) -> Self {
        Self { dir, manifest, cargo_flags: Vec::new(), prebuilt: None, needs: BTreeSet::new() }
    }

    fn from_folder(dir: PathBuf, package: Option<&str>) -> Result<Self> {
        let manifest = dir.join(FILE_NAME);
        if manifest.exists() {
            return Self::from_manifest(dir, &manifest);
        }
        ensure!(
            dir.ancestors().any(|dir| dir.join("Cargo.toml").exists()),
            "{} has no {FILE_NAME}, no Cargo.toml and no {BUNDLE_MARKER}",
            dir.display()
        );
        let Some(path) = cargo::manifest_of(&dir, package)? else {
            return Ok(Self::new(dir, Manifest::default()));
        };
        let own = path.with_file_name(FILE_NAME);
        let folder = path.parent().unwrap_or(&dir).to_owned();
        let settings = Manifest::parse_cargo(&files::read(&path)?);
        match settings.with_context(|| format!("cannot use {}", path.display()))? {
            Some(manifest) => Self::checked(folder, manifest, &path),
            None if own.exists() => Self::from_manifest(folder, &own),
            None => Ok(Self::new(dir, Manifest::default())),
        }
    }

    fn from_manifest(dir: PathBuf, path: &Path) -> Result<Self> {
        let manifest = Manifest::parse(&files::read(path)?)
            .with_context(|| format!("cannot use {}", path.display()))?;
        let cargo = fs::read(dir.join("Cargo.toml")).unwrap_or_default();
        ensure!(
            !matches!(Manifest::parse_cargo(&cargo), Ok(Some(_))),
            "both {} and [package.metadata.ukl] have settings; keep one of them",
            path.display()
        );
        Self::checked(dir, manifest, path)
    }

    /// Makes the host paths of `manifest`, which is from the file `path`, absolute.
    fn checked(dir: PathBuf, mut manifest: Manifest, path: &Path) -> Result<Self> {
        if manifest.build.is_none() {
            ensure!(
                dir.join("Cargo.toml").exists() && manifest.source.is_none(),
                "{} needs a [build] table, unless it is beside a Cargo.toml and has no [source]",
                path.display()
            );
        }
        ensure!(
            matches!(manifest.build, Some(Build::Script { .. }))
                || (manifest.source.is_none() && manifest.dependencies.is_empty()),
            "{}: [source] and [[dependency]] need a `script` in [build]",
            path.display()
        );

        let sources =
            manifest.dependencies.iter_mut().map(|it| &mut it.source).chain(&mut manifest.source);
        let source_paths = sources.flat_map(|Source { origin, patches, .. }| {
            patches.iter_mut().chain(if let Origin::Path(path) = origin {
                Some(path)
            } else {
                None
            })
        });
        let kernel_paths = manifest.kernel.config.iter_mut().chain(&mut manifest.kernel.sources);
        let mut paths: Vec<_> =
            source_paths.chain(manifest.files.values_mut()).chain(kernel_paths).collect();
        if let CaRoots::File(path) = &mut manifest.ca_roots {
            paths.push(path);
        }
        if let Some(Build::Executable { executable, libraries }) = &mut manifest.build {
            paths.extend(libraries.iter_mut().chain([executable]));
        }
        for host_path in paths {
            *host_path = dir.join(&*host_path);
            ensure!(
                host_path.exists(),
                "{} names {}, which does not exist",
                path.display(),
                host_path.display()
            );
        }
        Ok(Self::new(dir, manifest))
    }

    fn from_file(dir: PathBuf, path: PathBuf) -> Self {
        let mut manifest = Manifest::default();
        manifest.build = Some(if sources::is_source(&path) {
            manifest.name = path.file_stem().map(|it| it.to_string_lossy().into_owned());
            Build::Sources { sources: vec![path], flags: vec![], link_flags: vec![] }
        } else {
            Build::Executable { executable: path, libraries: vec![] }
        });
        Self::new(dir, manifest)
    }
}

impl Builder<'_> {
    /// Compiles an application. One result serves every mode.
    pub fn compile(&self, app: &App) -> Result<Program> {
        let base_name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let name = |default: &Path| app.manifest.name.clone().unwrap_or_else(|| base_name(default));
        let (name, executable) = match (&app.prebuilt, &app.manifest.build) {
            (Some(prebuilt), _) => return Ok(prebuilt.program.clone()),
            (None, Some(Build::Sources { sources, flags, link_flags })) => {
                (name(&app.dir), self.compile_sources(&app.dir, sources, flags, link_flags)?)
            }
            (None, Some(Build::Script { script, output })) => {
                (name(output), self.compile_script(app, &name(output), script, output)?)
            }
            (None, _) => self.compile_cargo(app).map(|path| (name(&path), path))?,
        };
        ensure!(
            ukl_elf::trailer::decode(&files::read(&executable)?).is_some(),
            "{name} was not linked by $CC or $CXX, or was stripped afterwards"
        );
        Ok(Program { name, executable })
    }
}
