//! Finding a dynamic executable's loader and libraries as the loader would, without running it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Component, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ukl_elf::scan::{self, Linkage, Needs};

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

/// Where musl's loader looks besides.
const MUSL_FOLDER: &str = "/usr/local/lib";

/// The library that unwinds stacks for glibc.
const UNWINDER: &str = "libgcc_s.so.1";

/// Where a library goes if only the loader's configuration leads to it, as a guest has none.
const FALLBACK_FOLDER: &str = "/usr/lib";

/// A file or folder of the host's, and its place in a guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCopy {
    /// Its path on the host, or in whichever [`Root`] was searched.
    pub host: PathBuf,
    /// Its path in the guest.
    pub guest: PathBuf,
}

impl FileCopy {
    /// One that has the same path in the guest.
    pub fn in_place(path: &Path) -> Self {
        Self { host: path.to_owned(), guest: path.to_owned() }
    }

    /// A folder that a guest's loader would not look in, so its libraries go to one that it does.
    fn out_of_the_way(folder: &Path) -> Self {
        let is_default = DEFAULT_FOLDERS.iter().any(|default| folder == *default);
        let guest = if is_default { folder } else { Path::new(FALLBACK_FOLDER) };
        Self { host: folder.to_owned(), guest: guest.to_owned() }
    }

    /// The file `name` in this folder.
    fn join(&self, name: &str) -> Self {
        Self { host: self.host.join(name), guest: self.guest.join(name) }
    }
}

/// A file system to look in.
pub trait Root {
    /// The content of the file at `path`.
    fn read(&self, path: &Path) -> Option<Vec<u8>>;

    /// The files of `folder`.
    fn list(&self, folder: &Path) -> Vec<PathBuf>;

    /// The folders that the environment adds to every search there.
    fn library_path(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// This machine's own files.
pub struct Host;

impl Root for Host {
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        fs::read(path).ok()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let names = ukl_host::files::list(folder).unwrap_or_default();
        names.iter().map(|name| folder.join(name)).collect()
    }

    fn library_path(&self) -> Vec<PathBuf> {
        let folders = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        env::split_paths(&folders).filter_map(|folder| std::path::absolute(folder).ok()).collect()
    }
}

impl Root for Tree {
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        Tree::read(self, path).ok()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        Tree::list(self, folder)
    }
}

/// Whether this is the name of a shared library.
pub fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|last: char| last == '.' || last.is_ascii_digit());
    stem.ends_with(".so")
}

/// The file that the host's loader would take for the library `name`, which may be a path.
pub fn find_on_host(name: &str) -> Option<PathBuf> {
    let resolver = Resolver::new(&Host);
    resolver.search(name, &resolver.search_order(&[], &[])).map(|(library, _)| library.host)
}

/// The libraries found so far, and where to look for more.
pub struct Resolver<'r> {
    root: &'r dyn Root,
    /// Folders to try before the loader's own, as the guest's `LD_LIBRARY_PATH` names them.
    pub library_path: Vec<PathBuf>,
    /// What to tell a user whose library is missing.
    pub remedy: &'static str,
    /// The libraries that the user has named, by their sonames.
    offered: BTreeMap<String, PathBuf>,
    /// The folders of those, in which any library may find another.
    offered_folders: Vec<FileCopy>,
    /// The folders of the loader's configuration, and then its default ones.
    system_folders: Vec<FileCopy>,
    /// The folders that any file so far has asked for. They are the last resort, for a library
    /// that is loaded by name, from we do not know where.
    requested_folders: Vec<FileCopy>,
    /// musl's loader passes `DT_RUNPATH` on to a file's libraries, as glibc's does only `DT_RPATH`.
    is_musl: bool,
    /// The names that need no search, because a file so far answers to them.
    names: BTreeSet<String>,
    /// Each file's path in the root, by its path in the guest.
    found: BTreeMap<PathBuf, PathBuf>,
}

/// A file whose own libraries have not been looked for yet.
struct Pending {
    file: FileCopy,
    needs: Needs,
    /// The folders that the files which led to it pass on.
    inherited: Vec<FileCopy>,
}

impl<'r> Resolver<'r> {
    /// One that looks in `root`, and has found nothing yet.
    pub fn new(root: &'r dyn Root) -> Self {
        Self {
            root,
            library_path: Vec::new(),
            remedy: "",
            offered: BTreeMap::new(),
            offered_folders: Vec::new(),
            system_folders: system_folders(root),
            requested_folders: Vec::new(),
            is_musl: false,
            names: BTreeSet::new(),
            found: BTreeMap::new(),
        }
    }

    /// Each file, with its place in a guest that has no loader configuration.
    pub fn found(self) -> impl Iterator<Item = FileCopy> {
        self.found.into_iter().map(|(guest, host)| FileCopy { host, guest })
    }

    /// Makes the library at `path`, and those beside it, the last resort of every later search.
    pub fn offer(&mut self, path: &Path) -> Result<()> {
        self.offered.extend(self.needs_of(path)?.soname.map(|soname| (soname, path.to_owned())));
        let folder = FileCopy::out_of_the_way(path.parent().unwrap_or(path));
        if !self.offered_folders.contains(&folder) {
            self.offered_folders.push(folder);
        }
        Ok(())
    }

    /// Adds the library at `path`, and what it needs. A program may ask for it by its soname too,
    /// and with no folder if it is where the root's loader looks.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        let needs = self.needs_of(path)?;
        let own_folder = path.parent().unwrap_or(path);
        let searched =
            self.search_order(&[], &[]).into_iter().find(|folder| folder.host == own_folder);
        for folder in searched.into_iter().chain([FileCopy::in_place(own_folder)]) {
            for name in
                path.file_name().into_iter().chain(needs.soname.as_deref().map(AsRef::as_ref))
            {
                self.record(&FileCopy { host: path.to_owned(), guest: folder.guest.join(name) });
            }
        }
        self.add_libraries_of(&FileCopy::in_place(path), needs)
    }

    fn needs_of(&self, path: &Path) -> Result<Needs> {
        let shown = path.display();
        let data = self.root.read(path).with_context(|| format!("cannot read {shown}"))?;
        scan::needs(&data).with_context(|| format!("cannot use {shown}"))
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
            self.needs_of(loader.as_ref()).with_context(missing)?;
            self.record(&FileCopy::in_place(loader.as_ref()));
            self.names.extend(loader.rsplit('/').next().map(String::from));
            // musl's loader is its C library too.
            self.is_musl = loader.contains("ld-musl");
            if self.is_musl {
                self.names.extend(["libc.so", "libc.musl-x86_64.so.1"].map(Into::into));
            }
        }
        let unusable = || format!("cannot use {}", executable.host.display());
        self.add_libraries_of(executable, scan::needs(data).with_context(unusable)?)?;
        // glibc loads this by name, to unwind a thread that ends early. A root may lack it.
        if self.names.contains("libc.so.6")
            && !self.names.contains(UNWINDER)
            && let Some((unwinder, _)) = self.search(UNWINDER, &self.search_order(&[], &[]))
        {
            self.record(&unwinder);
        }
        Ok(())
    }

    /// Goes breadth first, as the loader does. The first file to be found for a name then serves
    /// all that need that name.
    fn add_libraries_of(&mut self, file: &FileCopy, needs: Needs) -> Result<()> {
        let mut queue =
            VecDeque::from([Pending { file: file.clone(), needs, inherited: Vec::new() }]);
        while let Some(Pending { file, needs, inherited }) = queue.pop_front() {
            let own = requested_folders(&file, &needs);
            self.requested_folders.extend(own.iter().cloned());
            let (order, passed_on) = if needs.is_runpath && !self.is_musl {
                (self.search_order(&[], &own), inherited)
            } else {
                let chain = [own, inherited].concat();
                (self.search_order(&chain, &[]), chain)
            };

            for name in &needs.libraries {
                if self.names.contains(name) {
                    continue;
                }
                let missing = || {
                    let (user, remedy) = (file.host.display(), self.remedy);
                    format!("{user} needs the library {name}, which is missing{remedy}")
                };
                let (library, its_needs) = self.search(name, &order).with_context(missing)?;
                self.names.insert(name.clone());
                self.record(&library);
                queue.push_back(Pending {
                    file: library,
                    needs: its_needs,
                    inherited: passed_on.clone(),
                });
            }
        }
        Ok(())
    }

    fn record(&mut self, library: &FileCopy) {
        self.found.insert(without_parent_parts(&library.guest), library.host.clone());
    }

    /// The first library called `name` in `folders`, or else among those that are offered, and what
    /// it needs.
    fn search(&self, name: &str, folders: &[FileCopy]) -> Option<(FileCopy, Needs)> {
        let guest = Path::new(FALLBACK_FOLDER).join(name);
        let by_soname = self.offered.get(name).map(|host| FileCopy { host: host.clone(), guest });
        let by_name = folders.iter().chain(&self.offered_folders).map(|folder| folder.join(name));
        // The loader passes over a file that is for another machine.
        let mut candidates = by_name.chain(by_soname);
        candidates.find_map(|library| Some((library.clone(), self.needs_of(&library.host).ok()?)))
    }

    fn search_order(&self, rpath: &[FileCopy], runpath: &[FileCopy]) -> Vec<FileCopy> {
        let mut library_path: Vec<_> =
            self.library_path.iter().map(|folder| FileCopy::in_place(folder)).collect();
        library_path
            .extend(self.root.library_path().iter().map(|folder| FileCopy::out_of_the_way(folder)));
        [rpath, &library_path, runpath, &self.system_folders, &self.requested_folders].concat()
    }
}

/// The absolute folders in which `file` asks for its libraries to be looked for.
fn requested_folders(file: &FileCopy, needs: &Needs) -> Vec<FileCopy> {
    let folders = needs.folders.iter().map(|folder| FileCopy {
        host: expand_origin(folder, &file.host),
        guest: expand_origin(folder, &file.guest),
    });
    folders.filter(|folder| folder.host.is_absolute()).collect()
}

/// The folders that the configuration of glibc's loader or musl's names in `root`, and then those
/// that they search without any.
fn system_folders(root: &dyn Root) -> Vec<FileCopy> {
    let mut lists = root.list("/etc/ld.so.conf.d".as_ref());
    lists.extend(["/etc/ld.so.conf", "/etc/ld-musl-x86_64.path"].map(Into::into));

    let mut names = Vec::new();
    for data in lists.iter().filter_map(|list| root.read(list)) {
        let text = String::from_utf8_lossy(&data);
        let folders = text.split([':', '\n']).filter(|item| item.starts_with('/'));
        names.extend(folders.map(|folder| folder.trim().to_owned()));
    }
    names.extend(DEFAULT_FOLDERS.map(String::from));
    names.push(MUSL_FOLDER.into());
    names.iter().map(|name| FileCopy::out_of_the_way(name.as_ref())).collect()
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
