//! The command that starts a root, and the application that it leads to.
//!
//! The first process runs in ring 0 whatever it execs. So which program is the application matters
//! only if a launcher forks, and a wrong guess costs only speed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_bundle::{ImageSettings, Launch};
use ukl_image::{Config, Node, Tree, interpreter_words};
use ukl_manifest::Workdir;

pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Programs that only run the command in their arguments.
const WRAPPERS: [&str; 10] = [
    "catatonit",
    "docker-init",
    "dumb-init",
    "env",
    "gosu",
    "runuser",
    "setpriv",
    "su-exec",
    "tini",
    "tini-static",
];
const SHELL: &str = "/bin/sh";
const SHELLS: [&str; 4] = ["ash", "bash", "dash", "sh"];

/// How many scripts are followed, one to the next.
const MAX_DEPTH: usize = 8;

/// How a root starts.
pub struct Start {
    pub launch: Launch,
    /// The executable that the command leads to.
    pub application: PathBuf,
}

/// Works out how the root starts. An `entrypoint` takes the place of its whole command.
pub fn start(
    tree: &Tree,
    config: &Config,
    settings: &ImageSettings,
    entrypoint: Option<&str>,
) -> Result<Start> {
    let mut launch = settings.launch.clone();
    let programs = Programs { tree, settings };
    match entrypoint {
        Some("") => {}
        Some(program) => launch.command.push(program.to_owned()),
        None => {
            launch.command = config.process.entrypoint().clone().unwrap_or_default();
            launch.default_args = config.process.cmd().clone().unwrap_or_default();
        }
    }
    if launch.command.is_empty() {
        if launch.default_args.is_empty() {
            programs.find(SHELL).context("it has no entrypoint or command; pass --entrypoint")?;
            launch.default_args.push(SHELL.into());
        }
        launch.command.push(launch.default_args.remove(0));
        launch.is_replaceable = true;
    }

    let name = &launch.command[0];
    if name.contains('/')
        && programs.find(name).is_none()
        && let Some(application) = programs.find(SHELL)
    {
        // It may come with a volume or a shared folder.
        return Ok(Start { launch, application });
    }
    let first = programs.require(name)?;
    let executable = programs.executable_of(&first)?;
    let words: Vec<_> =
        launch.command.iter().chain(&launch.default_args).map(String::as_str).collect();
    let application = programs.server(&words, MAX_DEPTH).unwrap_or(executable);

    launch.launcher = application != first;
    launch.command[0] = first.to_string_lossy().into_owned();
    Ok(Start { launch, application })
}

/// The root's programs, as its own `PATH` and working directory find them.
struct Programs<'a> {
    tree: &'a Tree,
    settings: &'a ImageSettings,
}

impl Programs<'_> {
    /// The executable that the command `words` seems to end in, unless that is only a shell.
    fn server(&self, words: &[&str], depth: usize) -> Option<PathBuf> {
        let depth = depth.checked_sub(1)?;
        let (first, args) = words.split_first()?;
        let program = self.find(first)?;
        if is_one_of(&program, &WRAPPERS) {
            // Its own arguments come first, and a user's name may be a program's too.
            let has_user = is_one_of(&program, &["gosu", "su-exec"]);
            return (usize::from(has_user)..args.len())
                .find_map(|skipped| self.server(&args[skipped..], depth));
        }
        if is_one_of(&program, &SHELLS) {
            return match args {
                [option, script, ..] if option.starts_with('-') && option.ends_with('c') => {
                    self.last_server(script.split([';', '&', '|', '\n']), depth)
                }
                _ => self.server(args, depth),
            };
        }
        // Erlang's launcher is an executable, which execs the machine.
        if let Some(machine) = self.erlang_machine().filter(|_| program.ends_with("erl")) {
            return Some(machine);
        }

        let executable = self.executable_of(&program).ok()?;
        if !is_one_of(&executable, &SHELLS) {
            return Some(executable);
        }
        // An entrypoint's script runs its arguments, and any other script ends with an `exec`.
        self.server(args, depth).or_else(|| {
            let text = String::from_utf8_lossy(&self.tree.read(&program).ok()?).into_owned();
            self.last_server(
                text.lines().filter(|line| line.trim_start().starts_with("exec ")),
                depth,
            )
        })
    }

    /// That of the last of the shell's `commands` that has one.
    fn last_server<'c>(
        &self,
        commands: impl DoubleEndedIterator<Item = &'c str>,
        depth: usize,
    ) -> Option<PathBuf> {
        commands.rev().find_map(|command| {
            let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
            let words: Vec<_> =
                words.skip_while(|word| *word == "exec" || word.contains('=')).collect();
            self.server(&words, depth)
        })
    }

    fn erlang_machine(&self) -> Option<PathBuf> {
        let libraries = self.tree.resolve(&self.find("erl")?).ok()?.parent()?.parent()?.to_owned();
        let mut files = self.tree.below(&libraries).map(|(path, _)| path);
        files.find(|path| path.ends_with("bin/beam.smp")).map(Path::to_owned)
    }

    /// The program itself, or a script's interpreter.
    fn executable_of(&self, program: &Path) -> Result<PathBuf> {
        match interpreter_words(&self.tree.read(program)?).pop() {
            Some(interpreter) => self.require(&interpreter),
            None => Ok(program.to_owned()),
        }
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
        candidates.find(|path| is_program(self.tree, path))
    }
}

/// Whether `path` leads to a file that can be executed.
pub fn is_program(tree: &Tree, path: &Path) -> bool {
    let is_executable = |node: &Node| node.data().is_some() && node.meta.mode & 0o111 != 0;
    tree.find(path).is_some_and(is_executable)
}

fn is_one_of(program: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| program.ends_with(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_is_found_behind_each_kind_of_launcher() {
        let mut tree = Tree::default();
        let scripts = [
            ("/bin/entry", "#!/bin/sh\nexec \"$@\""),
            ("/bin/wrapped", "#!/usr/bin/env sh\n  exec gosu other server \"$@\" &\nwait"),
            ("/bin/broker", "#!/bin/sh\nexec erl -s"),
            ("/bin/endless", "#!/bin/sh\nexec endless"),
            ("/bin/web.py", "#!/usr/bin/env python"),
        ];
        let executables = "/bin/sh /bin/tini /bin/gosu /bin/server /bin/other /bin/python \
                           /erlang/bin/erl /erlang/erts-1/bin/beam.smp";
        for (path, text) in executables.split(' ').map(|path| (path, "")).chain(scripts) {
            tree.insert(path.as_ref(), Node::file(Vec::from(text), 0o755)).unwrap();
        }
        tree.insert("/bin/erl".as_ref(), Node::link("/erlang/bin/erl")).unwrap();
        let programs = Programs { tree: &tree, settings: &ImageSettings::default() };

        for (words, server) in [
            (&["server", "other"][..], Some("/bin/server")),
            (&["entry", "server"], Some("/bin/server")),
            (&["tini", "-g", "--", "entry", "wrapped"], Some("/bin/server")),
            (&["/bin/sh", "-ec", "other && A=b exec server -x; true"], Some("/bin/server")),
            (&["entry", "web.py"], Some("/bin/python")),
            (&["entry", "broker"], Some("/erlang/erts-1/bin/beam.smp")),
            (&["entry"], None),
            (&["endless"], None),
        ] {
            assert_eq!(programs.server(words, MAX_DEPTH), server.map(PathBuf::from), "{words:?}");
        }
    }
}
