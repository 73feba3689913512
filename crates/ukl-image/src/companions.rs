//! What a program of the host's loads as it runs, which none of its headers names: locales, glibc's
//! and OpenSSL's modules, and an interpreter's own library.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use ukl_host::files;

use crate::FileCopy;
use crate::libraries::{Host, Resolver, is_library};

const LOCALES: &str = "/usr/lib/locale";

/// Where hosts have glibc's character sets. The first is also where the glibc target looks.
const CHARACTER_SETS: [&str; 3] =
    ["/usr/lib64/gconv", "/usr/lib/x86_64-linux-gnu/gconv", "/usr/lib/gconv"];

const INDEX: &str = "gconv-modules.cache";

/// Where a glibc that has that first folder looks for libraries.
const TARGET_LIBRARIES: &str = "/usr/lib64";

/// The modules that an /etc/nsswitch.conf of the user's is likely to name.
const NAME_SERVICES: [&str; 3] = ["libnss_files.so.2", "libnss_dns.so.2", "libnss_compat.so.2"];

/// A file whose name begins with the first word has paths compiled into it. It loads from those
/// that hold the second.
const COMPILED_IN: [(&str, &str); 6] = [
    ("libcrypto.so", "ossl-modules"),
    ("libcrypto.so", "engines-"),
    ("perl", "perl"),
    ("libperl.so", "perl"),
    ("libruby", "ruby"),
    ("libnode.so", "nodejs"),
];

/// The parts of Python's library that running a program does not need.
const PYTHON_EXTRAS: [&str; 4] = ["config-", "idlelib", "site-packages", "test"];

/// An executable, or one of its libraries.
pub struct Code<'a> {
    /// Its path on the host.
    pub path: &'a Path,
    /// Its content.
    pub data: &'a [u8],
}

/// The files and folders that `code` may load, with the libraries that those need in turn.
pub fn find(code: &[Code]) -> Vec<FileCopy> {
    let mut copies = glibc_data(code);
    let mut paths = BTreeSet::new();
    for file in code {
        paths.extend(file.name_services());
        paths.extend(file.compiled_in_paths());
        paths.extend(file.python_library());
        paths.extend(file.java_home());
    }
    copies.extend(paths.iter().filter(|path| path.exists()).map(|path| FileCopy::in_place(path)));

    let mut resolver = Resolver::new(&Host);
    let modules = copies.iter().flat_map(|copy| files::walk(&copy.host).flatten());
    for module in modules.filter(|entry| is_library(entry.path())) {
        // A module that lacks a library on the host too fails only if it is loaded.
        let _ = resolver.add(module.path());
    }
    let is_new =
        |library: &FileCopy| !copies.iter().any(|copy| library.host.starts_with(&copy.host));
    let mut libraries: Vec<_> = resolver.found().filter(is_new).collect();
    if copies.iter().any(|copy| copy.guest.starts_with(CHARACTER_SETS[0])) {
        for library in &mut libraries {
            library.guest =
                Path::new(TARGET_LIBRARIES).join(library.guest.file_name().unwrap_or_default());
        }
    }
    [copies, libraries].concat()
}

/// The C.UTF-8 locale and the character sets, each if some file asks glibc for it.
fn glibc_data(code: &[Code]) -> Vec<FileCopy> {
    let users: Vec<_> = code.iter().filter(|file| !file.is_named("libc.so")).collect();
    let is_mentioned = |text: &str| users.iter().any(|file| file.mentions(text));

    let mut copies = Vec::new();
    // A static executable may have no symbols, but then has glibc's own path.
    if ["setlocale", "newlocale", LOCALES].into_iter().any(is_mentioned) {
        let locale = Path::new(LOCALES).join("C.utf8");
        copies.extend(locale.exists().then(|| FileCopy::in_place(&locale)));
    }
    if is_mentioned("iconv_open")
        && let Some(host) = CHARACTER_SETS.into_iter().find(|folder| Path::new(folder).exists())
    {
        copies.push(FileCopy::in_place(host.as_ref()));
        // The index names the modules by the host's paths, and is all that another glibc needs.
        let index = Path::new(host).join(INDEX);
        if index.exists() && !code.iter().any(|file| file.mentions(host)) {
            copies.push(FileCopy { host: index, guest: Path::new(CHARACTER_SETS[0]).join(INDEX) });
        }
    }
    copies
}

impl Code<'_> {
    fn is_named(&self, start: &str) -> bool {
        self.path.file_name().is_some_and(|name| name.as_bytes().starts_with(start.as_bytes()))
    }

    /// Whether a string in it, such as a symbol's name, ends with `text`.
    fn mentions(&self, text: &str) -> bool {
        memmem::find(self.data, format!("{text}\0").as_bytes()).is_some()
    }

    fn name_services(&self) -> Vec<PathBuf> {
        if !self.is_named("libc.so.6") {
            return Vec::new();
        }
        NAME_SERVICES.iter().map(|name| self.path.with_file_name(name)).collect()
    }

    fn compiled_in_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (_, word) in COMPILED_IN.into_iter().filter(|(start, _)| self.is_named(start)) {
            for start in memmem::find_iter(self.data, b"\0/") {
                let text =
                    self.data[start + 1..].split(|&byte| byte == 0).next().unwrap_or_default();
                let path = Path::new(OsStr::from_bytes(text));
                let is_of_library = path
                    .iter()
                    .any(|part| ["lib", "lib64", "share"].iter().any(|name| part == *name));
                if is_of_library && memmem::find(text, word.as_bytes()).is_some() {
                    paths.push(path.to_owned());
                }
            }
        }
        paths
    }

    /// Python is PREFIX/bin/NAME, and its library is PREFIX/lib/NAME.
    fn python_library(&self) -> Vec<PathBuf> {
        let library = || {
            let real = fs::canonicalize(self.path).ok().filter(|_| self.is_named("python"))?;
            let prefix = real.parent()?.parent()?;
            let name = real.file_name()?;
            let mut folders = ["lib", "lib64"].into_iter().map(|lib| prefix.join(lib).join(name));
            fs::read_dir(folders.find(|folder| folder.join("os.py").exists())?).ok()
        };
        let is_needed = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            !PYTHON_EXTRAS.iter().any(|extra| name.as_bytes().starts_with(extra.as_bytes()))
        };
        library()
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_needed)
            .map(|entry| entry.path())
            .collect()
    }

    /// Java's launcher is linked with HOME/lib/libjli.so.
    fn java_home(&self) -> Vec<PathBuf> {
        let real = fs::canonicalize(self.path).ok().filter(|_| self.is_named("libjli.so"));
        let home = real.as_deref().and_then(|real| real.parent()?.parent());
        home.map(|home| ["conf", "lib", "release"].map(|name| home.join(name)).into())
            .unwrap_or_default()
    }
}
