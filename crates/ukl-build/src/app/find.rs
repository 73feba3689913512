//! What APP, on the command line, names.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use ukl_bundle::Bundle;
use ukl_host::Cache;
use ukl_host::files::BUNDLE_MARKER;
use ukl_manifest::{Build, FILE_NAME, Manifest};

use super::rooted::{self, Choice};
use super::{App, Choices, Prebuilt};
use crate::root::dockerfile;
use crate::root::registry::Reference;
use crate::{Root, assets, checkout};

/// How APP begins if it is a list of Debian's packages.
const PACKAGES: &str = "deb:";

/// How it begins if it is an image in a registry.
const REGISTRY: &str = "docker://";

/// What APP turned out to be.
#[derive(Debug)]
pub enum Found {
    /// Something to build.
    App(Box<App>),
    /// The output of an earlier build.
    Bundle(Box<Bundle>),
}

/// Works out what APP names. A bare name means the bundled example, if there is one.
pub fn find(app: &OsStr, choices: &Choices, cache: &Cache) -> Result<Found> {
    if let Some(name) = app.to_string_lossy().strip_prefix(REGISTRY) {
        ensure!(
            choices.tag.is_none(),
            "write the tag in the image's name, as in {REGISTRY}NAME:TAG"
        );
        let root = Root::of_registry(Reference(name), choices.pull, cache);
        let app = root.and_then(|root| from_image(root, choices, cache));
        return complete(
            app.with_context(|| format!("cannot use the image {name}"))?,
            choices,
            cache,
        );
    }
    ensure!(!choices.pull, "--pull is for an image in a registry");
    if let Some(list) = app.to_string_lossy().strip_prefix(PACKAGES)
        && !Path::new(app).exists()
    {
        let mut manifest = Manifest::default();
        manifest.packages =
            list.split(',').map(str::parse).collect::<Result<_, _>>().map_err(Error::msg)?;
        return complete(App::new(PathBuf::new(), manifest), choices, cache);
    }

    let path = locate(app, cache)?;
    let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let dir = fs::canonicalize(dir)?;
    if path.join(BUNDLE_MARKER).exists() && !path.join(FILE_NAME).exists() {
        return Ok(Found::Bundle(Box::new(Bundle::open(&dir, cache)?)));
    }

    complete(open(dir, &path, choices, cache)?, choices, cache)
}

/// Finds the packages and the executable that the manifest of `app` names.
fn complete(mut app: App, choices: &Choices, cache: &Cache) -> Result<Found> {
    let entrypoint = choices.entrypoint.as_deref().or(app.manifest.entrypoint.as_deref());
    let packages = &app.manifest.packages;
    if app.root.is_none() {
        ensure!(choices.tag.is_none(), "--tag is for container images");
        let has_packages = !packages.is_empty();
        ensure!(
            entrypoint.is_none() || has_packages,
            "--entrypoint is for container images and packages"
        );
    }
    let has_root = app.root.is_some() || !packages.is_empty();

    if let Some(Build::Executable { executable, libraries }) = &app.manifest.build {
        let libraries = [libraries.as_slice(), &choices.libraries].concat();
        ensure!(
            libraries.is_empty() || !has_root,
            "with `packages`, put other libraries in [files]"
        );
        app.prebuilt = Some(Prebuilt::open(executable, &libraries, has_root)?);
    } else {
        ensure!(choices.libraries.is_empty(), "--library is for a prebuilt executable");
    }

    if let Some(first) = packages.first() {
        let is_project = !app.dir.as_os_str().is_empty() && app.dir.join("Cargo.toml").exists();
        let is_built = app.manifest.build.is_some() || is_project;
        let choice = if is_built && entrypoint.is_none() {
            Choice::Nothing
        } else {
            Choice::OfPackage(first, entrypoint)
        };
        let root = Root::of_packages(packages, cache)?;
        let rooted =
            rooted::open(&root, choice, cache).with_context(|| format!("cannot run {first}"))?;
        if !rooted.code.is_empty() {
            app.prebuilt = None;
        }
        app.root = Some((root, rooted));
    }
    Ok(Found::App(Box::new(app)))
}

/// The absolute path of APP, which exists.
fn locate(app: &OsStr, cache: &Cache) -> Result<PathBuf> {
    let examples = assets::examples();
    let path = if examples.iter().any(|name| app == *name) {
        checkout::unpack(cache)?.join("examples").join(app)
    } else {
        std::path::absolute(app)?
    };
    if let Err(error) = fs::metadata(&path) {
        let examples = examples.join(", ");
        bail!("cannot open {}: {error}. The bundled examples are {examples}", app.display());
    }
    Ok(path)
}

/// The application at `path`, which is the folder `dir` or a file in it.
fn open(dir: PathBuf, path: &Path, choices: &Choices, cache: &Cache) -> Result<App> {
    if ukl_image::is_image(path) {
        let root = Root::of_image(path, choices.tag.as_deref(), cache);
        let app = root.and_then(|root| from_image(root, choices, cache));
        return app.with_context(|| format!("cannot use the image {}", path.display()));
    }
    if let Some(file) = dockerfile::at(path) {
        let root = Root::of_dockerfile(&dir.join(file.file_name().unwrap_or_default()), cache);
        let app = root.and_then(|root| from_image(root, choices, cache));
        return app.with_context(|| format!("cannot use {}", file.display()));
    }

    let file_name = path.file_name().unwrap_or_default();
    if path.is_dir() || file_name == FILE_NAME || file_name == "Cargo.toml" {
        App::from_folder(dir, choices.package.as_deref())
    } else if path.extension().is_some_and(|extension| extension == "toml") {
        App::from_manifest(dir, path)
    } else {
        Ok(App::from_file(dir, path))
    }
}

fn from_image(root: Root, choices: &Choices, cache: &Cache) -> Result<App> {
    let rooted = rooted::open(&root, Choice::OfImage(choices.entrypoint.as_deref()), cache)?;
    Ok(App { root: Some((root, rooted)), ..App::new(PathBuf::new(), Manifest::default()) })
}
