//! Finding a dynamic executable's loader and libraries as the loader would, without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ukl_elf::scan::{self, Linkage};

use crate::Tree;

/// Where loaders look with no configuration.
const DEFAULT_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// A file system to look in.
pub trait Root {
    /// The content of the file at `path`.
    fn read(&self, path: &Path) -> Option<Arc<Vec<u8>>>;

    /// The files of `folder`.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;
}

/// This machine's own files.
pub struct Host;

impl Root for Host {
    fn read(&self, path: &Path) -> Option<Arc<Vec<u8>>> {
        fs::read(path).ok().map(Arc::new)
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        ukl_host::files::list(folder).into_iter().flatten().map(|it| folder.join(it)).collect()
    }
}

impl Root for Tree {
    fn read(&self, path: &Path) -> Option<Arc<Vec<u8>>> {
        Tree::read(self, path).cloned()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        self.iter().filter(|(it, _)| it.parent() == Some(folder)).map(|(it, _)| it.into()).collect()
    }
}

/// Whether this is the name of a shared library.
pub fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    stem.ends_with(".so")
}

/// The libraries found so far, and where to look for more.
pub struct Resolver<'r> {
    root: &'r dyn Root,
    /// Folders to try first, as `LD_LIBRARY_PATH` and each `DT_RPATH` so far name them.
    pub first: Vec<PathBuf>,
    /// Folders that only the loader's configuration names.
    configured: Vec<PathBuf>,
    names: BTreeSet<String>,
    found: BTreeMap<PathBuf, PathBuf>,
}

impl<'r> Resolver<'r> {
    /// One that looks in `root`, and has found nothing yet.
    pub fn new(root: &'r dyn Root) -> Self {
        let mut lists = root.list("/etc/ld.so.conf.d".as_ref());
        lists.extend(["/etc/ld.so.conf", "/etc/ld-musl-x86_64.path"].map(Into::into));
        let mut configured = vec![PathBuf::from("/usr/local/lib")];
        for text in lists.iter().filter_map(|list| root.read(list)) {
            let text = String::from_utf8_lossy(&text);
            let folders = text.split([':', '\n']).filter(|it| it.starts_with('/'));
            configured.extend(folders.map(|it| it.trim().into()));
        }
        Self { root, first: vec![], configured, names: BTreeSet::new(), found: BTreeMap::new() }
    }

    /// Each file's path in a guest that has no loader configuration, and its path in the root.
    pub fn found(self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        self.found.into_iter()
    }

    /// Adds the library at `path`, and what it needs.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let data =
            self.root.read(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.place(plain(path), path, &data)
    }

    fn place(&mut self, guest: PathBuf, path: &Path, data: &[u8]) -> Result<()> {
        self.names.extend(path.file_name().map(|it| it.to_string_lossy().into_owned()));
        match self.found.insert(guest, path.to_owned()) {
            None => self.add_libraries_of(path, data),
            Some(_) => Ok(()),
        }
    }

    /// Adds the loader and the libraries of the executable at `path`.
    pub fn add_needs_of(&mut self, path: &Path, data: &[u8]) -> Result<()> {
        if let Linkage::Dynamic(loader) = scan::executable(data)? {
            let missing = || format!("{} needs the loader {loader}", path.display());
            self.add(loader.as_ref()).with_context(missing)?;
            // musl's loader is its C library too.
            if loader.contains("ld-musl") {
                self.names.extend(["libc.so", "libc.musl-x86_64.so.1"].map(Into::into));
            }
        }
        self.add_libraries_of(path, data)?;
        // glibc loads this by name, to unwind a thread that ends early.
        if self.names.contains("libc.so.6") {
            let _ = self.search("libgcc_s.so.1")?;
        }
        Ok(())
    }

    fn add_libraries_of(&mut self, path: &Path, data: &[u8]) -> Result<()> {
        let needs = scan::needs(data).with_context(|| format!("cannot use {}", path.display()))?;
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let expand =
            |it: &String| it.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into();
        self.first
            .splice(..0, needs.folders.iter().map(expand).filter(|it: &PathBuf| it.is_absolute()));
        for name in needs.libraries {
            let lacking =
                || format!("{} needs the library {name}, which is missing", path.display());
            self.search(&name)?.with_context(lacking)?;
        }
        Ok(())
    }

    fn search(&mut self, name: &str) -> Result<Option<()>> {
        if self.names.contains(name) {
            return Ok(Some(()));
        }
        let defaults =
            self.first.iter().map(PathBuf::as_path).chain(DEFAULT_FOLDERS.map(Path::new));
        let in_place = defaults.map(|folder| (plain(&folder.join(name)), folder.join(name)));
        let moved =
            self.configured.iter().map(|it| (Path::new("/usr/lib").join(name), it.join(name)));
        let usable = |(guest, path): (PathBuf, PathBuf)| {
            let data = self.root.read(&path).filter(|data| scan::needs(data).is_ok())?;
            Some((guest, path, data))
        };
        let found = in_place.chain(moved).find_map(usable);
        found.map(|(guest, path, data)| self.place(guest, &path, &data)).transpose()
    }
}

/// Without `..`, which in a guest with no links is the same path.
fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, part| {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
        plain
    })
}
