//! Finding a dynamic executable's loader and libraries as the loader would, without running it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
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

/// Where a library goes if only the loader's configuration leads to it, as a guest has none.
const FALLBACK_FOLDER: &str = "/usr/lib";

/// A file or folder of the host's, and its place in a guest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileCopy {
    /// Its path on the host, or in whichever [`Root`] was searched.
    pub host: PathBuf,
    /// Its path in the guest.
    pub guest: PathBuf,
}

impl FileCopy {
    /// One that has the same path in the guest.
    fn in_place(path: &Path) -> Self {
        Self { host: path.to_owned(), guest: path.to_owned() }
    }

    /// The file `name` in this folder.
    fn join(&self, name: &str) -> Self {
        Self { host: self.host.join(name), guest: self.guest.join(name) }
    }
}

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
        let names = ukl_host::files::list(folder).unwrap_or_default();
        names.iter().map(|name| folder.join(name)).collect()
    }
}

impl Root for Tree {
    fn read(&self, path: &Path) -> Option<Arc<Vec<u8>>> {
        Tree::read(self, path).cloned()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let paths = self.iter().map(|(path, _)| path);
        paths.filter(|path| path.parent() == Some(folder)).map(Path::to_owned).collect()
    }
}

/// Whether this is the name of a shared library.
pub fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|last: char| last == '.' || last.is_ascii_digit());
    stem.ends_with(".so")
}

/// The libraries found so far, and where to look for more.
pub struct Resolver<'r> {
    root: &'r dyn Root,
    /// The folders that the files so far ask for, in `DT_RPATH` or `DT_RUNPATH`, the latest first.
    run_paths: Vec<FileCopy>,
    /// Folders to try before the loader's own, as `LD_LIBRARY_PATH` names them.
    pub first: Vec<PathBuf>,
    /// Folders that only the loader's configuration names.
    configured: Vec<PathBuf>,
    /// The names that need no search, because a file so far answers to them.
    names: BTreeSet<String>,
    /// Each file's path in the root, by its path in the guest.
    found: BTreeMap<PathBuf, PathBuf>,
}

impl<'r> Resolver<'r> {
    /// One that looks in `root`, and has found nothing yet.
    pub fn new(root: &'r dyn Root) -> Self {
        Self {
            root,
            run_paths: Vec::new(),
            first: Vec::new(),
            configured: configured_folders(root),
            names: BTreeSet::new(),
            found: BTreeMap::new(),
        }
    }

    /// Each file, with its place in a guest that has no loader configuration.
    pub fn found(self) -> impl Iterator<Item = FileCopy> {
        self.found.into_iter().map(|(guest, host)| FileCopy { host, guest })
    }

    /// Adds the library at `path`, and what it needs.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let data =
            self.root.read(path).with_context(|| format!("cannot read {}", path.display()))?;
        self.add_library(&FileCopy::in_place(path), &data)
    }

    /// Adds the loader and the libraries of the executable at `path`.
    pub fn add_needs_of(&mut self, path: &Path, data: &[u8]) -> Result<()> {
        self.add_needs_of_copy(&FileCopy::in_place(path), data)
    }

    /// Like [`Resolver::add_needs_of`], for an executable that has another path in the guest.
    /// The libraries that it finds from its own folder move with it.
    pub(crate) fn add_needs_of_copy(&mut self, executable: &FileCopy, data: &[u8]) -> Result<()> {
        if let Linkage::Dynamic(loader) = scan::executable(data)? {
            let missing = || format!("{} needs the loader {loader}", executable.host.display());
            self.add(loader.as_ref()).with_context(missing)?;
            // musl's loader is its C library too.
            if loader.contains("ld-musl") {
                self.names.extend(["libc.so", "libc.musl-x86_64.so.1"].map(Into::into));
            }
        }
        self.add_libraries_of(executable, data)?;
        // glibc loads this by name, to unwind a thread that ends early. A root may lack it.
        if self.names.contains("libc.so.6") {
            self.search("libgcc_s.so.1")?;
        }
        Ok(())
    }

    fn add_library(&mut self, library: &FileCopy, data: &[u8]) -> Result<()> {
        if let Some(name) = library.host.file_name() {
            self.names.insert(name.to_string_lossy().into_owned());
        }
        let earlier = self.found.insert(without_parent_parts(&library.guest), library.host.clone());
        if earlier.is_none() {
            self.add_libraries_of(library, data)?;
        }
        Ok(())
    }

    fn add_libraries_of(&mut self, file: &FileCopy, data: &[u8]) -> Result<()> {
        let shown = file.host.display();
        let needs = scan::needs(data).with_context(|| format!("cannot use {shown}"))?;
        let run_paths = needs.folders.iter().map(|folder| FileCopy {
            host: expand_origin(folder, &file.host),
            guest: expand_origin(folder, &file.guest),
        });
        self.run_paths.splice(..0, run_paths.filter(|folder| folder.host.is_absolute()));

        for name in needs.libraries {
            ensure!(self.search(&name)?, "{shown} needs the library {name}, which is missing");
        }
        Ok(())
    }

    /// Adds the library `name` unless it is there already, and says whether there is one.
    fn search(&mut self, name: &str) -> Result<bool> {
        if self.names.contains(name) {
            return Ok(true);
        }
        for folder in self.search_order() {
            let library = folder.join(name);
            // The loader passes over a file that is for another machine.
            if let Some(data) = self.root.read(&library.host)
                && scan::needs(&data).is_ok()
            {
                self.add_library(&library, &data)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn search_order(&self) -> Vec<FileCopy> {
        let mut folders = self.run_paths.clone();
        folders.extend(self.first.iter().map(|folder| FileCopy::in_place(folder)));
        folders.extend(DEFAULT_FOLDERS.map(|folder| FileCopy::in_place(folder.as_ref())));
        for folder in &self.configured {
            folders.push(FileCopy { host: folder.clone(), guest: FALLBACK_FOLDER.into() });
        }
        folders
    }
}

/// The folders that the configuration of glibc's loader or musl's names in `root`.
fn configured_folders(root: &dyn Root) -> Vec<PathBuf> {
    let mut lists = root.list("/etc/ld.so.conf.d".as_ref());
    lists.extend(["/etc/ld.so.conf", "/etc/ld-musl-x86_64.path"].map(Into::into));

    let mut folders = vec![PathBuf::from("/usr/local/lib")];
    for data in lists.iter().filter_map(|list| root.read(list)) {
        for item in String::from_utf8_lossy(&data).split([':', '\n']) {
            if item.starts_with('/') {
                folders.push(item.trim().into());
            }
        }
    }
    folders
}

/// `folder`, with `$ORIGIN` standing for the folder that `file` is in.
fn expand_origin(folder: &str, file: &Path) -> PathBuf {
    let origin = file.parent().unwrap_or(file).to_string_lossy();
    folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into()
}

/// Without `..`, which in a guest with no links is the same path.
fn without_parent_parts(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
