//! An application that is a program of its root: a container image's, or one from Debian's packages.

mod command;
mod packages;
mod settings;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_bundle::ImageSettings;
use ukl_elf::scan;
use ukl_host::{Cache, Key, files};
use ukl_image::Tree;
use ukl_image::libraries::Resolver;
use ukl_manifest::Package;

use self::command::Start;
use crate::root::Root;
use crate::{Program, recipe};

/// The entry's [`Rooted`], with paths relative to the entry.
const DESCRIPTION: &str = "start.json";

/// What a root gives an application.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rooted {
    /// How to run it.
    pub settings: ImageSettings,
    /// Copies of its executable, and then of the libraries that this is linked with. There are none
    /// if the application comes from elsewhere.
    pub code: Vec<Program>,
}

/// Which program of a root to run.
#[derive(Clone, Copy, Debug)]
pub enum Choice<'a> {
    /// This one, or else the one that the container image names.
    OfImage(Option<&'a str>),
    /// This one, or else the one that the package is for.
    OfPackage(&'a Package, Option<&'a str>),
    /// None: the packages are only the surroundings of an application.
    Nothing,
}

/// Works out how `root` starts.
pub fn open(root: &Root, choice: Choice, cache: &Cache) -> Result<Rooted> {
    let key = Key::default().with_name(root.dir()).with(format!("{choice:?}"));
    let entry = recipe::START.entry(cache, key, "Finding the application", |_, out| {
        files::write(&out.join(DESCRIPTION), serde_json::to_vec(&describe(root, choice, out)?)?)
    })?;

    let mut rooted: Rooted = serde_json::from_slice(&files::read(&entry.join(DESCRIPTION))?)?;
    for program in &mut rooted.code {
        program.executable = entry.join(&program.executable);
    }
    Ok(rooted)
}

fn describe(root: &Root, choice: Choice, out: &Path) -> Result<Rooted> {
    let tree = root.tree()?;
    let config = root.facts()?.config;
    let (mut settings, entrypoint) = match choice {
        Choice::OfImage(entrypoint) => {
            (settings::read(&tree, &config)?, entrypoint.map(String::from))
        }
        Choice::OfPackage(package, entrypoint) => {
            let (settings, program) = packages::start(&tree, package, entrypoint)?;
            (settings, Some(program))
        }
        Choice::Nothing => {
            return Ok(Rooted { settings: packages::settings(&tree), code: Vec::new() });
        }
    };
    let Start { launch, application } =
        command::start(&tree, &config, &settings, entrypoint.as_deref())?;
    settings.launch = launch;

    let path = ring0_path(&tree, &application)?;
    let mut code = vec![extract(&tree, &path, 0, out)?];
    for library in find_libraries(&tree, &settings, &path)? {
        code.push(extract(&tree, &library, code.len(), out)?);
    }
    Ok(Rooted { settings, code })
}

/// The one path by which `application` enters ring 0. A file may have several names in its
/// folder, as BusyBox does, and then only the one that was asked for counts.
fn ring0_path(tree: &Tree, application: &Path) -> Result<PathBuf> {
    let real = tree.resolve(application)?;
    let alias = tree.place(application)?;
    Ok(if alias.parent() == real.parent() { alias } else { real })
}

/// The real path of each library that the executable at `path` is linked with.
fn find_libraries(tree: &Tree, settings: &ImageSettings, path: &Path) -> Result<BTreeSet<PathBuf>> {
    let data = tree.read(path)?;
    scan::executable(&data).with_context(|| format!("cannot use {}", path.display()))?;
    let mut resolver = Resolver::new(tree);
    if let Some(folders) = settings.env.get("LD_LIBRARY_PATH") {
        resolver.library_path.extend(env::split_paths(folders));
    }
    resolver.add_needs_of(path, &data)?;
    resolver.found().map(|needed| tree.resolve(&needed.host)).collect()
}

/// Writes the root's file `path` to `out`, under a `number` in place of its name.
fn extract(tree: &Tree, path: &Path, number: usize, out: &Path) -> Result<Program> {
    let executable = PathBuf::from(number.to_string());
    files::write_executable(&out.join(&executable), tree.read(path)?)?;
    Ok(Program { name: path.to_string_lossy().into(), executable })
}
