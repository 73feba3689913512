//! Taking members of libc.a from Debian's build must give the library that compiling them would.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use ukl_build::{Builder, Libc, Origins};
use ukl_host::{Cache, Silent};

use crate::support::*;

/// These hold the name of a system folder or of the release, which Debian's build sets.
const WITH_NAMES: [&str; 7] = [
    "dl-close.o",
    "dl-deps.o",
    "dl-load.o",
    "gconv_cache.o",
    "gconv_conf.o",
    "sysconf.o",
    "version.o",
];

/// The members of the libc.a in `entry`, by name.
fn members(entry: &Path) -> BTreeMap<String, Vec<u8>> {
    let folder = Folder::new();
    Command::new("ar").arg("x").arg(entry.join("lib/libc.a")).current_dir(folder.path()).succeeds();
    let files = fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
    let named = files.map(|file| (file.file_name().into_string().unwrap(), file.path()));
    named.map(|(name, path)| (name, fs::read(path).unwrap())).collect()
}

/// Only what we compile has line tables, and those name the folder of the build.
fn is_compiled_here(object: &[u8]) -> bool {
    text(object).contains("/work/source")
}

#[test]
fn each_member_that_is_taken_has_the_code_that_compiling_it_gives() {
    let cache = Cache::open(&Silent).unwrap();
    let usual = Builder::new(&cache, Origins { glibc: None, ..origins() }).unwrap();

    // A source that the user names is compiled whole.
    let folder = Folder::new();
    let tree = folder.join("glibc");
    let source = usual.glibc_source().unwrap();
    cache.stage("test", "Unpacking glibc", |job| source.unpack(job, &tree)).unwrap();
    let glibc = Some(tree.to_str().unwrap().parse().unwrap());
    let whole = Builder::new(&cache, Origins { glibc, ..origins() }).unwrap();

    for libc in [Libc::Ukl, Libc::Stock] {
        let mixed = members(usual.libc(libc).unwrap());
        let compiled = members(whole.libc(libc).unwrap());
        assert!(mixed.keys().eq(compiled.keys()));

        let taken = Vec::from_iter(mixed.iter().filter(|(_, object)| !is_compiled_here(object)));
        assert!(taken.len() > 1500, "{} of {} were taken", taken.len(), mixed.len());
        let code = |object| ukl_elf::objects::code(object).unwrap();
        let differing =
            taken.iter().filter(|(name, object)| code(object) != code(&compiled[*name]));
        let mut names = Vec::from_iter(differing.map(|(name, _)| name.as_str()));
        names.retain(|name| !WITH_NAMES.contains(name));
        assert_eq!(names, [""; 0], "{libc:?}");
    }
}
