//! An executable that is already linked.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_bundle::ImageSettings;
use ukl_elf::scan::{self, Linkage};
use ukl_host::files;
use ukl_image::libraries::{Host, Resolver, is_library};

use crate::Program;

/// What the command line says of APP, before it is opened.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// The package of a Cargo workspace.
    pub package: Option<String>,
    /// Libraries that an executable loads by itself, or folders of them.
    pub libraries: Vec<PathBuf>,
    /// One image of several.
    pub tag: Option<String>,
    /// A program in the image, to run in place of its own command.
    pub entrypoint: Option<String>,
}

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
        let program = |guest: &Path, executable| -> Result<_> {
            let name =
                guest.to_str().with_context(|| format!("{} is not UTF-8", guest.display()))?;
            Ok(Program { name: name.into(), executable })
        };
        if linkage == Linkage::Static && extra.is_empty() {
            return Ok(Self { program: program(name.as_ref(), path.into())?, ..Self::default() });
        }

        // It keeps its folder, from which it may look for libraries and data.
        let guest = fs::canonicalize(path)?.with_file_name(name);
        let mut resolver = Resolver::new(&Host);
        resolver.add_needs_of(&guest, &data)?;
        for named in extra {
            let named = std::path::absolute(named)?;
            let listing = files::list(&named)?.into_iter().map(|it| named.join(it));
            let inside = listing.filter(|it| is_library(it));
            for library in if named.is_dir() { inside.collect() } else { vec![named.clone()] } {
                resolver.add(&library)?;
            }
        }
        let libraries = resolver.found().map(|file| program(&file.guest, file.host));
        let libraries = libraries.collect::<Result<_>>()?;
        Ok(Self { program: program(&guest, path.into())?, libraries, ..Self::default() })
    }
}
