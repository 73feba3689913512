//! Static libraries in place of the shared ones that a build system has found.
//!
//! CMake and Meson name `/usr/lib/libz.so` by its path, and leave out what that needs in turn, since
//! a shared library records it. An archive does not, so the shared one beside it is asked.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ukl_elf::scan;
use ukl_image::libraries::is_library;

use super::arguments::is_runtime;

const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];

/// The arguments of a link, with an archive for each shared library, and then those that they need.
pub fn substitute(args: &[OsString]) -> Result<Vec<OsString>> {
    let mut folders: Vec<_> =
        args.iter().filter_map(|arg| value_of(arg, "-L")).map(PathBuf::from).collect();
    folders.extend(std::env::split_paths(&std::env::var_os("LIBRARY_PATH").unwrap_or_default()));
    folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));

    let mut result = Vec::new();
    let mut used = Vec::new();
    for arg in args {
        used.extend(value_of(arg, "-l").and_then(OsStr::to_str).map(String::from));
        let path = Path::new(arg);
        let is_archive = path.extension().is_some_and(|extension| extension == "a");
        let is_input =
            !arg.as_bytes().starts_with(b"-") && (is_library(path) || is_archive) && path.is_file();
        let Some(name) = short_name(path).filter(|_| is_input) else {
            result.push(arg.clone());
            continue;
        };

        let folder = path.parent().unwrap_or(path);
        if is_runtime(&name) && SYSTEM_FOLDERS.iter().any(|system| is_same(folder, system.as_ref()))
        {
            // It is part of the host's glibc, and the target has its own.
            result.push(format!("-l{name}").into());
            continue;
        }
        let archive =
            if is_archive { path.to_owned() } else { folder.join(format!("lib{name}.a")) };
        ensure!(
            archive.is_file(),
            "ukl links statically, so {} needs {} beside it. Install or build that, or else build \
             the program as usual and run the executable",
            path.display(),
            archive.display()
        );
        result.push(archive.into());
        folders.push(folder.to_owned());
        used.push(name);
    }

    let mut needed = Needed { folders, visited: Vec::new(), archives: Vec::new() };
    used.iter().for_each(|name| needed.visit(name));
    result.extend(needed.archives.into_iter().rev().map(OsString::from));
    Ok(result)
}

/// The archives that other libraries need, each after all that it needs itself.
struct Needed {
    folders: Vec<PathBuf>,
    visited: Vec<String>,
    archives: Vec<PathBuf>,
}

impl Needed {
    fn visit(&mut self, name: &str) {
        if is_runtime(name) || self.visited.iter().any(|visited| visited == name) {
            return;
        }
        self.visited.push(name.to_owned());
        let shared =
            self.archive(name).and_then(|archive| fs::read(archive.with_extension("so")).ok());
        let needs = shared.and_then(|data| scan::needs(&data).ok()).unwrap_or_default();
        for other in needs.libraries.iter().filter_map(|soname| short_name(soname.as_ref())) {
            self.visit(&other);
            self.archives.extend(self.archive(&other).filter(|_| !is_runtime(&other)));
        }
    }

    fn archive(&self, name: &str) -> Option<PathBuf> {
        let mut candidates = self.folders.iter().map(|folder| folder.join(format!("lib{name}.a")));
        candidates.find(|archive| archive.is_file())
    }
}

/// What `-l` calls the library: `z` for `libz.so.1`.
fn short_name(library: &Path) -> Option<String> {
    let name = library.file_name()?.to_str()?.strip_prefix("lib")?;
    let stem = name.strip_suffix(".a").or_else(|| Some(name.rsplit_once(".so")?.0))?;
    Some(stem.to_owned())
}

fn value_of<'a>(arg: &'a OsStr, option: &str) -> Option<&'a OsStr> {
    arg.as_bytes().strip_prefix(option.as_bytes()).map(OsStr::from_bytes)
}

fn is_same(first: &Path, second: &Path) -> bool {
    fs::canonicalize(first)
        .is_ok_and(|first| fs::canonicalize(second).is_ok_and(|second| first == second))
}
