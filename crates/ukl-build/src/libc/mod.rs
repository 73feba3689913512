//! glibc's static libraries and headers, with or without the overlay.

mod makefiles;
mod package;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::cache::Scratch;
use ukl_host::files;
use ukl_manifest::Mode;

use self::makefiles::GlibcBuild;
use self::package::Package;
use crate::sources::{Fetched, NotInApt, upstream};
use crate::{Builder, assets, memo, recipe};

/// Which glibc. Both come from one source, and differ only in the overlay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Libc {
    /// Plain `syscall`, for the baseline.
    Stock,
    /// Calls through the gate.
    Ukl,
}

impl Libc {
    /// The one that `mode` is linked with.
    pub fn of(mode: Mode) -> Self {
        if mode.is_ring0() { Self::Ukl } else { Self::Stock }
    }

    /// The system that it is configured for. configure uses the overlay only for the vendor `ukl`.
    fn triple(self) -> &'static str {
        match self {
            Self::Stock => "x86_64-pc-linux-gnu",
            Self::Ukl => "x86_64-ukl-linux-gnu",
        }
    }
}

const OVERLAY: &str = "glibc-target/sysdeps";

/// What is kept besides libc.a, by its path in the build folder.
const PRODUCTS: [&str; 4] = ["csu/crt1.o", "csu/crti.o", "csu/crtn.o", "resolv/libresolv.a"];

/// These are as much work as libc.a, and make no system call, so the overlay has no part in them.
const MATH: [&str; 2] = ["math/libm.a", "mathvec/libmvec.a"];

/// Members of libc.a whose code depends on how the structures that all share are laid out: those
/// of the loader, threads, streams and saved contexts, and the name service's.
const WITNESSES: [&str; 6] = [
    "elf/dl-object.o",
    "elf/dl-tls.o",
    "libio/iofopen.o",
    "nptl/pthread_setspecific.o",
    "nss/nss_database.o",
    "setjmp/setjmp.o",
];

/// Libraries that are now part of libc, but that build systems still ask for.
pub(crate) const MERGED: [&str; 5] = ["anl", "dl", "pthread", "rt", "util"];

/// The file in an entry that has its series, such as `2.36`.
pub(crate) const SERIES: &str = "series";

const EMPTY_ARCHIVE: &str = "!<arch>\n";

impl Builder<'_> {
    /// The entry with `lib` and `usr/include`.
    pub fn libc(&self, libc: Libc) -> Result<&Path> {
        let known = match libc {
            Libc::Stock => &self.stock_libc,
            Libc::Ukl => &self.ukl_libc,
        };
        Ok(memo(known, || self.build_libc(libc))?)
    }

    /// Refuses a source that is not a supported glibc, without building it.
    pub fn check_glibc_source(&self) -> Result<()> {
        let source = self.glibc_source()?;
        let (work, _lock) = self.cache.workspace("glibc-check", "Checking glibc")?;
        let scratch = Scratch::new(work.join("unpacked"))?;
        let tree = scratch.path().join("source");
        self.cache.stage("check", "Checking glibc", |job| source.unpack(job, &tree))?;
        series_of(&tree).map(drop)
    }

    fn build_libc(&self, libc: Libc) -> Result<PathBuf> {
        let source = self.glibc_source()?;
        let overlay = self.assets.join(OVERLAY);
        let mut key = self.compiler.clone().with(&source.id).with(libc.triple());
        let deb = self.package_built_from(&source)?;
        key = key.with([deb.is_some().into()]);
        if libc == Libc::Ukl {
            key = assets::add_to(key, OVERLAY);
        }

        let title = format!("Building glibc for {}", libc.triple());
        recipe::GLIBC.entry(self.cache, key, &title, |job, out| {
            let work = Scratch::new(out.join("work"))?;
            let tree = work.path().join("source");
            source.unpack(job, &tree)?;
            let series = series_of(&tree)?;
            files::write(&out.join(SERIES), &series)?;
            files::copy_tree(&overlay, &tree.join("sysdeps"))?;

            let build =
                GlibcBuild::configure(job, tree, work.path().join("objects"), libc.triple())?;
            let lib = out.join("lib");
            if let Some(deb) = &deb {
                let package = Package::unpack(job, deb, &work.path().join("package"))?;
                package.copy_math(&series, &lib)?;
                if is_compiled_alike(&build, &package)? {
                    package.copy_members(&build.ready_folder())?;
                }
            }
            build.install_libc(&lib)?;
            build.install(&PRODUCTS, &lib)?;
            if deb.is_none() {
                build.install(&MATH, &lib)?;
            }
            for name in MERGED {
                files::write(&lib.join(format!("lib{name}.a")), EMPTY_ARCHIVE)?;
            }
            build.install_headers(out)
        })
    }

    /// Debian's own build of `source`, if apt has it. The math libraries read libc's private data,
    /// so no other version will do.
    fn package_built_from(&self, source: &Fetched) -> Result<Option<PathBuf>> {
        let Some(version) = source.package_version() else { return Ok(None) };
        match self.deb_from_apt(&format!("libc6-dev={version}")) {
            Err(error) if error.is::<NotInApt>() => Ok(None),
            package => package.map(Some),
        }
    }
}

/// Whether the objects of `package` can be mixed with those of `build`. Another compiler, or another
/// distribution's options, give other code for the [`WITNESSES`].
fn is_compiled_alike(build: &GlibcBuild, package: &Package) -> Result<bool> {
    // This folder generates headers that the witnesses include.
    build.make_file("csu/crt1.o")?;
    for witness in WITNESSES {
        let object = build.make_file(witness)?;
        let is_same = package.has_same_code(&object)?;
        // It was compiled out of glibc's order, so it must not get into libc.a.
        files::remove(&object)?;
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}

/// It is an error if that is not supported.
fn series_of(tree: &Path) -> Result<String> {
    let header = files::read_text(&tree.join("version.h")).unwrap_or_default();
    let version = header.lines().find_map(|line| line.strip_prefix("#define VERSION "));
    let version = version.context("the source is not glibc")?;
    let series = Vec::from_iter(version.trim_matches('"').split('.').take(2)).join(".");
    upstream::glibc(&series)?;
    Ok(series)
}
