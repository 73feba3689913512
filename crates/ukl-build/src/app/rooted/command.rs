//! The command that starts a root, and the application that it leads to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ukl_bundle::{ImageSettings, Launch};
use ukl_image::{Config, Node, Tree, interpreter_words};
use ukl_manifest::Workdir;

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// How an image starts.
pub struct Start {
    pub launch: Launch,
    /// The executable to run in ring 0.
    pub application: PathBuf,
}

/// Works out how the image starts. An `entrypoint` takes the place of its whole command.
pub fn start(
    tree: &Tree,
    config: &Config,
    settings: &ImageSettings,
    entrypoint: Option<&str>,
) -> Result<Start> {
    let mut launch = settings.launch.clone();
    if let Some(program) = entrypoint {
        launch.command.push(program.to_owned());
    } else {
        launch.command = config.entrypoint().clone().unwrap_or_default();
        launch.default_args = config.cmd().clone().unwrap_or_default();
    }
    if launch.command.is_empty() {
        ensure!(
            !launch.default_args.is_empty(),
            "it has no entrypoint or command; pass --entrypoint"
        );
        launch.command.push(launch.default_args.remove(0));
    }

    let programs = Programs { tree, settings };
    let first = programs.require(&launch.command[0])?;
    let first_arg = launch.command.get(1).or(launch.default_args.first());
    let application = programs.application(&first, first_arg.map(String::as_str))?;

    launch.launcher = application != first;
    launch.command[0] = first.to_string_lossy().into_owned();
    Ok(Start { launch, application })
}

/// The image's programs, as its own `PATH` and working directory find them.
struct Programs<'a> {
    tree: &'a Tree,
    settings: &'a ImageSettings,
}

impl Programs<'_> {
    /// The executable that running `program` leads to. A shell script is taken to start the
    /// program that its first argument names, and any other script is its interpreter's work.
    fn application(&self, program: &Path, first_arg: Option<&str>) -> Result<PathBuf> {
        let Some(interpreter) = self.interpreter(program) else { return Ok(program.to_owned()) };
        if interpreter.ends_with("sh")
            && let Some(started) = first_arg.and_then(|name| self.find(name))
        {
            return match self.interpreter(&started) {
                Some(interpreter) => self.require(&interpreter),
                None => Ok(started),
            };
        }
        self.require(&interpreter)
    }

    /// The program that a script's `#!` line names, directly or through `env`.
    fn interpreter(&self, path: &Path) -> Option<String> {
        interpreter_words(&self.tree.read(path).ok()?).pop()
    }

    fn require(&self, name: &str) -> Result<PathBuf> {
        self.find(name).with_context(|| format!("it has no program `{name}`"))
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        let workdir = self.settings.workdir.as_ref().map_or(Path::new("/"), Workdir::as_path);
        let search_path = self.settings.env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
        // An empty folder is the working directory.
        let folders = if name.contains('/') { "" } else { search_path };
        let mut candidates = folders.split(':').map(|folder| workdir.join(folder).join(name));
        candidates.find(|path| self.tree.find(path).and_then(Node::data).is_some())
    }
}
