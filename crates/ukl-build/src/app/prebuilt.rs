//! An executable that is already linked.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_bundle::ImageSettings;
use ukl_elf::scan::{self, Linkage};
use ukl_host::files;
use ukl_image::FileCopy;
use ukl_image::libraries::{Host, Resolver, is_library};

use crate::Program;

/// The files of an application that needs no compiling.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prebuilt {
    /// The executable.
    pub program: Program,
    /// Its loader and shared libraries.
    pub libraries: Vec<Program>,
    /// A container image's other files.
    pub layer: Option<PathBuf>,
    /// A container image's configuration.
    pub image: Option<ImageSettings>,
}

impl Prebuilt {
    /// An executable of the host's, with what it needs and the `extra` libraries.
    pub(super) fn from_host(path: &Path, extra: &[PathBuf]) -> Result<Self> {
        let data = files::read(path)?;
        let linkage = scan::executable(&data).with_context(|| {
            format!("cannot use {} as a C or C++ file, an executable or an image", path.display())
        })?;
        let name = path.file_name().unwrap_or_default();
        if linkage == Linkage::Static && extra.is_empty() {
            return Ok(Self { program: program(name.as_ref(), path)?, ..Self::default() });
        }

        // It keeps its folder, from which it may look for libraries and data.
        let guest_path = fs::canonicalize(path)?.with_file_name(name);
        let mut resolver = Resolver::new(&Host);
        resolver.add_needs_of(&guest_path, &data)?;
        for named in extra {
            for library in libraries_at(named)? {
                resolver.add(&library)?;
            }
        }

        let mut libraries = Vec::new();
        for FileCopy { host, guest } in resolver.found() {
            libraries.push(program(&guest, &host)?);
        }
        Ok(Self { program: program(&guest_path, path)?, libraries, ..Self::default() })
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
    Ok(listing.iter().map(|name| path.join(name)).filter(|file| is_library(file)).collect())
}
