//! What each kind of cache entry depends on in the tool itself.
//!
//! A stage puts its inputs in an entry's key. Its [`Recipe`] adds the code that turns those inputs
//! into the result, so that a changed tool is never served what an older one made. An entry that
//! names another in its key depends on that one's recipe too.
//!
//! The slow stages run other people's tools, and their recipes name only the files that drive
//! those. A stage that our own Rust code carries out names whole crates, and `Cargo.lock` for the
//! versions of their libraries.

use std::path::{Path, PathBuf};

use anyhow::Result;
use include_dir::{Dir, include_dir};
use ukl_host::{Cache, Job, Key};

use crate::assets;

/// How one kind of cache entry is made.
pub struct Recipe {
    /// The cache's name for the entries. `clean` chooses by it.
    pub kind: &'static str,
    /// Source files and folders, each as its crate's name and then its path under `src`.
    code: &'static [&'static str],
    /// The beginnings of the paths of [`assets`].
    assets: &'static [&'static str],
}

/// What any stage's own code relies on: how files are copied, and what a command's environment is.
const SHARED_CODE: [&str; 2] = ["ukl-host/files.rs", "ukl-host/process.rs"];

/// The versions of the libraries.
const LOCK_FILE: &str = "Cargo.lock";

/// The layout of what the kernel and the tool share, which ukl-elf writes.
const BINDINGS: &str = "crates/ukl-sys/";

/// A package as apt served it. No change to the tool may take a newer version in its place.
pub const APT_PACKAGE: Recipe = Recipe { kind: "apt", code: &[], assets: &[] };

// The key of each of these three is a hash of the one file that it holds, whatever code made that.
pub const DOWNLOAD: Recipe = Recipe { kind: "download", code: &[], assets: &[] };
pub const FRAGMENT: Recipe = Recipe { kind: "fragment", code: &[], assets: &[] };
pub const RUNTIME: Recipe = Recipe { kind: "runtime", code: &[], assets: &[] };

pub const CHECKOUT: Recipe =
    Recipe { kind: "assets", code: &["ukl-build/checkout.rs"], assets: &[""] };

pub const DEBIAN_KERNEL: Recipe = Recipe {
    kind: "debian-kernel",
    code: &["ukl-build/kernel/debian.rs", "ukl-build/sources/unpack.rs"],
    assets: &[],
};

pub const PACKAGES: Recipe = Recipe {
    kind: "packages",
    code: &["ukl-build/sources/packages.rs", "ukl-build/sources/unpack.rs"],
    assets: &[],
};

pub const KERNEL: Recipe = Recipe {
    kind: "kernel",
    code: &[
        "ukl-build/kernel/compiler.rs",
        "ukl-build/kernel/function.rs",
        "ukl-build/kernel/lean.rs",
        "ukl-build/kernel/mod.rs",
        "ukl-build/kernel/reviewed.rs",
        "ukl-build/kernel/tree.rs",
        "ukl-build/sources/unpack.rs",
    ],
    assets: &[],
};

pub const GLIBC: Recipe = Recipe {
    kind: "glibc",
    code: &["ukl-build/libc", "ukl-build/sources/unpack.rs", "ukl-elf/objects.rs"],
    assets: &[],
};

pub const GUEST_CRATE: Recipe = Recipe {
    kind: "guest",
    code: &["ukl-build/guest.rs", "ukl-build/checkout.rs"],
    assets: &["Cargo.toml", LOCK_FILE],
};

/// Whatever the wrappers compile depends on this too, through the toolchain's `key`.
pub const TOOLCHAIN: Recipe =
    Recipe { kind: "toolchain", code: &["ukl-build/toolchain", "ukl-elf/trailer.rs"], assets: &[] };

pub const OBJECT: Recipe =
    Recipe { kind: "object", code: &["ukl-build/app/sources.rs"], assets: &[] };

pub const APP_FROM_OBJECTS: Recipe =
    Recipe { kind: "app", code: &["ukl-build/app/sources.rs"], assets: &[] };

pub const APP_FROM_SCRIPT: Recipe = Recipe {
    kind: "app",
    code: &["ukl-build/app/script.rs", "ukl-build/sources/unpack.rs"],
    assets: &[],
};

/// It holds packages as apt served them, so a new library does not make it again.
pub const PACKAGE_ROOT: Recipe = Recipe {
    kind: "root",
    code: &[
        "ukl-build/root/mod.rs",
        "ukl-build/root/packages.rs",
        "ukl-build/root/tmpfiles.rs",
        "ukl-elf/sites/screen.rs",
        "ukl-image/archive.rs",
        "ukl-image/config.rs",
        "ukl-image/layer.rs",
        "ukl-image/listing.rs",
        "ukl-image/node.rs",
        "ukl-image/squashfs.rs",
    ],
    assets: &[],
};

pub const IMAGE_ROOT: Recipe = Recipe {
    kind: "image",
    code: &["ukl-build/root", "ukl-elf/sites/screen.rs", "ukl-image"],
    assets: &[LOCK_FILE, BINDINGS],
};

pub const START: Recipe = Recipe {
    kind: "image",
    code: &[
        "ukl-build/app/rooted",
        "ukl-build/program.rs",
        "ukl-bundle",
        "ukl-elf",
        "ukl-image",
        "ukl-manifest",
    ],
    assets: &[LOCK_FILE],
};

pub const ROOT_CODE: Recipe = Recipe {
    kind: "executable",
    code: &["ukl-build/rewrite.rs", "ukl-build/root", "ukl-bundle", "ukl-elf", "ukl-image"],
    assets: &[LOCK_FILE, BINDINGS],
};

pub const LINKED: Recipe =
    Recipe { kind: "executable", code: &["ukl-build/link.rs", "ukl-elf"], assets: &[LOCK_FILE] };

pub const REWRITTEN: Recipe = Recipe {
    kind: "executable",
    code: &["ukl-build/rewrite.rs", "ukl-bundle", "ukl-elf"],
    assets: &[LOCK_FILE, BINDINGS],
};

pub const BUNDLE: Recipe = Recipe {
    kind: "bundle",
    code: &[
        "ukl-build/bundle.rs",
        "ukl-build/memory.rs",
        "ukl-build/program.rs",
        "ukl-bundle",
        "ukl-elf",
        "ukl-image",
        "ukl-manifest",
    ],
    assets: &[LOCK_FILE, BINDINGS],
};

pub const BZIMAGE: Recipe = Recipe {
    kind: "bzimage",
    code: &["ukl-build/kernel/packed.rs", "ukl-elf"],
    assets: &[LOCK_FILE],
};

impl Recipe {
    /// The entry for `inputs`, which `make` fills if it is missing.
    pub fn entry(
        &self,
        cache: &Cache,
        inputs: Key,
        title: &str,
        make: impl FnOnce(&Job, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        cache.entry(self.kind, self.add_to(inputs), title, make)
    }

    /// Adds the code and the assets.
    pub fn add_to(&self, mut key: Key) -> Key {
        for file in source_files() {
            if self.covers(&file.path) {
                key = key.with_name(&file.path).with(file.text);
            }
        }
        for prefix in self.assets {
            key = assets::add_to(key, prefix);
        }
        key
    }

    fn covers(&self, path: &Path) -> bool {
        // A recipe with no code of its own keeps its key, whatever changes in the tool.
        let shared: &[&str] = if self.code.is_empty() { &[] } else { &SHARED_CODE };
        self.code.iter().chain(shared).any(|named| path.starts_with(named))
    }
}

/// A file of the tool's own source.
struct SourceFile {
    /// As [`Recipe::code`] names it.
    path: PathBuf,
    text: &'static [u8],
}

/// Every file that a recipe can name, in order of path.
fn source_files() -> Vec<SourceFile> {
    static OWN_SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src");
    let crates = [
        ("ukl-build", &OWN_SOURCES),
        ("ukl-bundle", &ukl_bundle::SOURCES),
        ("ukl-elf", &ukl_elf::SOURCES),
        ("ukl-host", &ukl_host::SOURCES),
        ("ukl-image", &ukl_image::SOURCES),
        ("ukl-manifest", &ukl_manifest::SOURCES),
    ];

    let mut files = Vec::new();
    for (name, root) in crates {
        let mut folders = vec![root];
        while let Some(folder) = folders.pop() {
            folders.extend(folder.dirs());
            for file in folder.files() {
                let path = Path::new(name).join(file.path());
                files.push(SourceFile { path, text: file.contents() });
            }
        }
    }
    files.sort_by(|left, right| left.path.cmp(&right.path));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Recipe; 22] = [
        APT_PACKAGE,
        DOWNLOAD,
        FRAGMENT,
        RUNTIME,
        CHECKOUT,
        DEBIAN_KERNEL,
        PACKAGES,
        KERNEL,
        GLIBC,
        GUEST_CRATE,
        TOOLCHAIN,
        OBJECT,
        APP_FROM_OBJECTS,
        APP_FROM_SCRIPT,
        PACKAGE_ROOT,
        IMAGE_ROOT,
        START,
        ROOT_CODE,
        LINKED,
        REWRITTEN,
        BUNDLE,
        BZIMAGE,
    ];

    /// These only choose the inputs of a stage, which are in its key, or make no entry.
    const IN_NO_RECIPE: [&str; 16] = [
        "app/cargo.rs",
        "app/find.rs",
        "app/manifest.rs",
        "app/mod.rs",
        "app/prebuilt.rs",
        "assets.rs",
        "calls.rs",
        "contents.rs",
        "kernel/config.rs",
        "kernel/specialize.rs",
        "lib.rs",
        "recipe.rs",
        "sources/apt.rs",
        "sources/apt_sources.rs",
        "sources/mod.rs",
        "sources/upstream.rs",
    ];

    #[test]
    fn every_source_file_is_in_a_recipe_or_shapes_no_entry() {
        for file in source_files() {
            let Ok(name) = file.path.strip_prefix("ukl-build") else { continue };
            let is_covered = ALL.iter().any(|recipe| recipe.covers(&file.path));
            let is_exempt = IN_NO_RECIPE.iter().any(|exempt| name == *exempt);
            assert!(is_covered != is_exempt, "put {name:?} in a recipe, or else in IN_NO_RECIPE");
        }
    }

    #[test]
    fn every_name_in_a_recipe_exists() {
        let files = source_files();
        for recipe in ALL {
            for named in recipe.code.iter().chain(&SHARED_CODE) {
                assert!(files.iter().any(|file| file.path.starts_with(named)), "{named}");
            }
            for prefix in recipe.assets {
                assert!(assets::under(prefix).next().is_some(), "{prefix}");
            }
        }
    }

    #[test]
    fn whatever_rewrites_or_embeds_an_executable_depends_on_all_of_ukl_elf() {
        for recipe in [LINKED, REWRITTEN, ROOT_CODE, BUNDLE] {
            for file in ["ukl-elf/scan.rs", "ukl-elf/sites/mod.rs", "ukl-elf/embed.rs"] {
                assert!(source_files().iter().any(|source| source.path == *file), "{file}");
                assert!(recipe.covers(file.as_ref()), "{} lacks {file}", recipe.kind);
            }
        }
    }

    #[test]
    fn no_entry_is_made_without_a_recipe() {
        // The cache's own tests make entries too.
        for file in source_files().iter().filter(|file| file.path != *"ukl-host/cache/tests.rs") {
            let code: String = String::from_utf8_lossy(file.text).split_whitespace().collect();
            let makes_entry = code.contains("cache.entry(") || code.contains("cache().entry(");
            assert_eq!(makes_entry, file.path == *"ukl-build/recipe.rs", "{:?}", file.path);
        }
    }

    #[test]
    fn a_new_library_rebuilds_no_slow_stage() {
        let slow = [
            APT_PACKAGE,
            PACKAGE_ROOT,
            DOWNLOAD,
            KERNEL,
            GLIBC,
            TOOLCHAIN,
            OBJECT,
            APP_FROM_SCRIPT,
        ];
        for recipe in slow {
            let has_lock_file = recipe.assets.iter().any(|prefix| LOCK_FILE.starts_with(prefix));
            assert!(!has_lock_file, "{}", recipe.kind);
        }
    }

    #[test]
    fn a_pinned_package_keeps_its_key_in_every_release() {
        let inputs = Key::default().with("glibc-source");
        assert_eq!(APT_PACKAGE.add_to(inputs.clone()).finish(), inputs.finish());
    }
}
