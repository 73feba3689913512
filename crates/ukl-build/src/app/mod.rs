//! The application, and compiling it to an executable with one relocatable object in its trailer.

mod cargo;
mod find;
mod manifest;
mod prebuilt;
mod rooted;
mod script;
mod sources;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ukl_manifest::{Build, Feature, Manifest};

pub use self::cargo::Harness;
pub use self::find::{Found, find};
pub use self::prebuilt::Prebuilt;
pub use self::rooted::Rooted;
pub use crate::program::Program;
use crate::{Builder, Root};

/// What the command line says of APP, before it is opened.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// The package of a Cargo workspace.
    pub package: Option<String>,
    /// Libraries that an executable loads by itself, or folders of them.
    pub libraries: Vec<PathBuf>,
    /// Whether to ask the registry again for an image that is here already.
    pub pull: bool,
    /// One image of several.
    pub tag: Option<String>,
    /// A program of the image or the packages, to run in place of their own.
    pub entrypoint: Option<String>,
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
    /// Its executable, if that is the host's and needs no compiling.
    pub prebuilt: Option<Prebuilt>,
    /// The guest's root on disk, and what that gives the application.
    pub root: Option<(Root, Rooted)>,
    /// `LD_LIBRARY_PATH` in the guest that will run it, if that is known.
    pub library_path: Option<OsString>,
    /// What the guest that will run it needs of a specialised kernel.
    pub needs: BTreeSet<Feature>,
}

impl App {
    fn new(dir: PathBuf, manifest: Manifest) -> Self {
        Self {
            dir,
            manifest,
            cargo_flags: Vec::new(),
            prebuilt: None,
            root: None,
            library_path: None,
            needs: BTreeSet::new(),
        }
    }

    /// Its executable, if it needs no compiling.
    pub fn ready_program(&self) -> Option<&Program> {
        let of_host = self.prebuilt.as_ref().map(|prebuilt| &prebuilt.program);
        of_host.or_else(|| self.root.as_ref()?.1.code.first())
    }

    /// The name that the manifest gives, or else the last part of `path`.
    fn name_or(&self, path: &Path) -> String {
        match &self.manifest.name {
            Some(name) => name.clone(),
            None => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}

impl Builder<'_> {
    /// Compiles an application. One result serves every mode.
    pub fn compile(&self, app: &App) -> Result<Program> {
        if let Some(program) = app.ready_program() {
            return Ok(program.clone());
        }
        let program = match &app.manifest.build {
            Some(Build::Sources { sources, flags, link_flags }) => {
                let executable = self.compile_sources(&app.dir, sources, flags, link_flags)?;
                Program { name: app.name_or(&app.dir), executable }
            }
            Some(Build::Script { script, output }) => {
                let name = app.name_or(output);
                let executable = self.compile_script(app, &name, script, output)?;
                Program { name, executable }
            }
            _ => {
                let executable = self.compile_cargo(app)?;
                Program { name: app.name_or(&executable), executable }
            }
        };
        ensure!(
            program.load()?.trailer().is_some(),
            "{} was not linked by $CC or $CXX, or was stripped afterwards",
            program.name
        );
        Ok(program)
    }
}
