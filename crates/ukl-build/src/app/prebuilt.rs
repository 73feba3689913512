//! An executable of the host's that is already linked, and the libraries that go with it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_elf::scan::{self, Linkage};
use ukl_host::files;
use ukl_image::libraries::{Host, Resolver, is_library};
use ukl_image::{Alias, Data, FileCopy};

use crate::Program;

const REMEDY: &str = "; name it, or its folder, with --library";

/// An application that needs no compiling.
#[derive(Clone, Debug)]
pub struct Prebuilt {
    /// The executable.
    pub program: Program,
    /// The libraries that the user has named.
    named: Vec<PathBuf>,
}

/// The loader and the shared libraries of a [`Prebuilt`].
#[derive(Default)]
pub struct Libraries {
    /// Each file, under one of its names.
    pub files: Vec<Program>,
    /// Their other names. The loader would take a second copy for another library.
    pub aliases: Vec<Alias>,
}

impl Prebuilt {
    /// The executable at `path`. Each of `named` is a library that it loads, or a folder of them.
    /// One that is to run in a root has its libraries there.
    pub(super) fn open(path: &Path, named: &[PathBuf], has_root: bool) -> Result<Self> {
        let linkage = scan::executable(&files::read(path)?).with_context(|| {
            format!("cannot use {} as a C or C++ file, an executable or an image", path.display())
        })?;
        let name = path.file_name().unwrap_or_default();
        let guest_path = if has_root || (linkage == Linkage::Static && named.is_empty()) {
            name.into()
        } else {
            // It keeps its folder, from which it may look for libraries and data.
            fs::canonicalize(path)?.with_file_name(name)
        };

        let mut libraries = Vec::new();
        for path in named {
            libraries.extend(libraries_at(path)?);
        }
        Ok(Self { program: program(&guest_path, path)?, named: libraries })
    }

    /// Finds its libraries, for a guest whose `LD_LIBRARY_PATH` has the folders `library_path`.
    pub(crate) fn libraries(&self, library_path: Vec<PathBuf>) -> Result<Libraries> {
        let mut resolver = Resolver::new(&Host);
        resolver.library_path = library_path;
        resolver.remedy = REMEDY;
        self.named.iter().try_for_each(|library| resolver.offer(library))?;
        let data = files::read(&self.program.executable)?;
        resolver.add_needs_of(&self.program.guest_path(), &data)?;
        for library in &self.named {
            resolver.add(library)?;
            // A program may ask for the file that a link leads to.
            if library.is_symlink() {
                resolver.add(&fs::canonicalize(library)?)?;
            }
        }

        let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for FileCopy { host, guest } in resolver.found() {
            names.entry(fs::canonicalize(host)?).or_default().push(guest);
        }
        let mut libraries = Libraries::default();
        for (real, paths) in names {
            let first = paths.iter().find(|path| **path == real).unwrap_or(&paths[0]);
            libraries.files.push(program(first, &real)?);
            let others = paths.iter().filter(|path| *path != first);
            libraries
                .aliases
                .extend(others.map(|path| Alias { path: path.clone(), target: first.clone() }));
        }
        Ok(libraries)
    }
}

fn program(guest: &Path, host: &Path) -> Result<Program> {
    let name = guest.to_str().with_context(|| format!("{} is not UTF-8", guest.display()))?;
    Ok(Program { name: name.into(), executable: host.into() })
}

/// The file at `path`, or the libraries in it if it is a folder.
fn libraries_at(path: &Path) -> Result<Vec<PathBuf>> {
    let path = std::path::absolute(path)?;
    // Listing a file fails only if it is missing, and the error then names it.
    let listing = files::list(&path)?;
    if !path.is_dir() {
        return Ok(vec![path]);
    }
    // Such a name may be that of a script for the linker.
    let is_elf = |file: &PathBuf| Data::on_host(file.clone(), u64::MAX).is_elf().unwrap_or(true);
    Ok(listing
        .iter()
        .map(|name| path.join(name))
        .filter(|file| is_library(file) && is_elf(file))
        .collect())
}
