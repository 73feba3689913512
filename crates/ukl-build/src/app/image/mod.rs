//! A container image as an application.

mod command;
mod settings;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_bundle::{ImageSettings, file_name};
use ukl_elf::scan::{self, Linkage};
use ukl_host::{Cache, Key, files};
use ukl_image::libraries::{Resolver, is_library};
use ukl_image::{Content, Image, Tree};
use ukl_manifest::{Manifest, Size};

use self::command::Start;
use super::{App, Choices, Prebuilt};
use crate::{Program, recipe};

/// The entry's [`Prebuilt`], with paths relative to the entry.
const DESCRIPTION: &str = "image.json";

/// The image at `path`.
pub fn open(path: &Path, choices: &Choices, cache: &Cache) -> Result<App> {
    let key = Key::default().with_name(path).with_metadata(&path.canonicalize()?)?;
    let key = key.with(format!("{choices:?}"));
    let entry = recipe::IMAGE.entry(cache, key, "Reading the image", |_, out| {
        let image = Image::open(path, choices.tag.as_deref())?;
        let prebuilt = split(image, choices.entrypoint.as_deref(), out)?;
        files::write(&out.join(DESCRIPTION), serde_json::to_vec(&prebuilt)?)
    })?;

    let mut prebuilt: Prebuilt = serde_json::from_slice(&files::read(&entry.join(DESCRIPTION))?)?;
    for program in prebuilt.libraries.iter_mut().chain([&mut prebuilt.program]) {
        program.executable = entry.join(&program.executable);
    }
    prebuilt.layer = prebuilt.layer.map(|layer| entry.join(layer));
    Ok(App { prebuilt: Some(prebuilt), ..App::new(entry, Manifest::default()) })
}

/// Splits the image into what runs in ring 0 and the rest, with paths relative to `out`.
fn split(image: Image, entrypoint: Option<&str>, out: &Path) -> Result<Prebuilt> {
    let Image { mut tree, config } = image;
    let mut settings = settings::read(&tree, &config)?;
    let Start { launch, application } = command::start(&tree, &config, &settings, entrypoint)?;
    settings.launch = launch;

    let path = ring0_path(&tree, &application)?;
    let data = tree.read(&path).context("its program is missing")?.clone();
    let mut bytes = data.len();
    let mut libraries = Vec::new();
    for library in find_libraries(&tree, &settings, &path, &data)? {
        let data = tree.read(&library).context("one of its libraries is missing")?;
        bytes += data.len();
        libraries.push(extract(&library, data, libraries.len(), out)?);
        tree.remove(&library)?;
    }
    let program = extract(&path, &data, libraries.len(), out)?;

    let layer = tree.to_tar()?;
    settings.memory = Some(memory_for(bytes + layer.len()));
    files::write(&out.join(file_name::LAYER), layer)?;
    Ok(Prebuilt { program, libraries, layer: Some(file_name::LAYER.into()), image: Some(settings) })
}

/// The one path by which `application` enters ring 0. A file may have several names in its
/// folder, as BusyBox does, and then only the one that was asked for counts.
fn ring0_path(tree: &Tree, application: &Path) -> Result<PathBuf> {
    let real = tree.resolve(application)?;
    let folder = tree.resolve(application.parent().unwrap_or(application))?;
    let alias = folder.join(application.file_name().unwrap_or_default());
    Ok(if alias.parent() == real.parent() { alias } else { real })
}

/// The real path of each library that the executable at `path` may load.
fn find_libraries(
    tree: &Tree,
    settings: &ImageSettings,
    path: &Path,
    data: &[u8],
) -> Result<BTreeSet<PathBuf>> {
    let linkage =
        scan::executable(data).with_context(|| format!("cannot use {}", path.display()))?;
    let mut resolver = Resolver::new(tree);
    if let Some(folders) = settings.env.get("LD_LIBRARY_PATH") {
        resolver.library_path.extend(env::split_paths(folders));
    }
    resolver.add_needs_of(path, data)?;

    let mut libraries = BTreeSet::new();
    for needed in resolver.found() {
        libraries.insert(tree.resolve(&needed.host)?);
    }
    if linkage != Linkage::Static {
        // It may load any of the others by name.
        for (other, node) in tree.iter() {
            if let Content::File(data) = &node.content
                && is_library(other)
                && scan::needs(data).is_ok()
            {
                libraries.insert(other.to_owned());
            }
        }
    }
    libraries.remove(path);
    Ok(libraries)
}

/// Writes the image's file `path` to `out`, under a `number` in place of its name.
fn extract(path: &Path, data: &[u8], number: usize, out: &Path) -> Result<Program> {
    let executable = PathBuf::from(number.to_string());
    files::write_executable(&out.join(&executable), data)?;
    Ok(Program { name: path.to_string_lossy().into(), executable })
}

/// The memory for a guest with this many `bytes` of files. It holds several copies as it boots.
fn memory_for(bytes: usize) -> Size {
    Size::mebibytes(256 + 3 * (bytes as u64).div_ceil(1 << 20))
}
