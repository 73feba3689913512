//! Taking members of libc.a from Debian's build must give the library that compiling them would.

use std::collections::BTreeSet;
use std::path::Path;

use ukl_build::{Builder, Libc, Origins};
use ukl_host::{Cache, Silent};

use crate::support::*;

/// Prints each member's name, and a hash of its code, data and relocations.
const DESCRIBE: &str = r#"
ar x "$ARCHIVE"
strip --strip-debug --remove-section .comment *.o
for member in *.o; do echo $member $(objdump -sr $member | sha256sum); done
"#;

/// Only what we compile has line tables.
const COUNT_COMPILED: &str = r#"objdump -h "$ARCHIVE" | grep -c ' .debug_line '"#;

/// Runs `script` on the libc.a in `entry`.
fn inspect(script: &str, entry: &Path) -> String {
    shell(Folder::new().path(), script).env("ARCHIVE", entry.join("lib/libc.a")).succeeds()
}

#[test]
fn each_member_is_what_compiling_it_gives() {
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
        let mixed = usual.libc(libc).unwrap();
        let count: u32 = inspect(COUNT_COMPILED, mixed).trim().parse().unwrap();
        assert!(count < 500, "{count} members of {libc:?} were compiled");

        let [mixed, compiled] =
            [mixed, whole.libc(libc).unwrap()].map(|entry| inspect(DESCRIBE, entry));
        let [mixed, compiled] = [&mixed, &compiled].map(|text| BTreeSet::from_iter(text.lines()));
        let differing = Vec::from_iter(mixed.symmetric_difference(&compiled));
        assert!(mixed.len() > 2000 && differing.is_empty(), "{libc:?}: {differing:#?}");
    }
}
