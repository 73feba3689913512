//! What APP, on the command line, names.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ukl_bundle::Bundle;
use ukl_host::Cache;
use ukl_host::files::BUNDLE_MARKER;
use ukl_manifest::{Build, FILE_NAME};

use super::{App, Choices, Prebuilt, image};
use crate::{assets, checkout};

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
    let path = locate(app, cache)?;
    let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
    let dir = fs::canonicalize(dir)?;
    if path.join(BUNDLE_MARKER).exists() && !path.join(FILE_NAME).exists() {
        return Ok(Found::Bundle(Box::new(Bundle::open(&dir)?)));
    }

    let mut app = open(dir, &path, choices, cache)?;
    if let Some(Build::Executable { executable, libraries }) = &app.manifest.build {
        let libraries = [libraries.as_slice(), &choices.libraries].concat();
        app.prebuilt = Some(Prebuilt::from_host(executable, &libraries)?);
    } else {
        ensure!(choices.libraries.is_empty(), "--library is for a prebuilt executable");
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
        return image::open(path, choices, cache)
            .with_context(|| format!("cannot use the image {}", path.display()));
    }
    ensure!(
        choices.tag.is_none() && choices.entrypoint.is_none(),
        "--tag and --entrypoint are for container images, and {} is not one",
        path.display()
    );

    let file_name = path.file_name().unwrap_or_default();
    if path.is_dir() || file_name == FILE_NAME || file_name == "Cargo.toml" {
        App::from_folder(dir, choices.package.as_deref())
    } else if path.extension().is_some_and(|extension| extension == "toml") {
        App::from_manifest(dir, path)
    } else {
        Ok(App::from_file(dir, path))
    }
}
