//! glibc's static libraries and headers, with or without the overlay.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::cache::Scratch;
use ukl_host::process::{isolated, make_jobs};
use ukl_host::{Job, files};
use ukl_manifest::Mode;

use crate::sources::{Fetched, NotInApt, unpack_deb, upstream};
use crate::{Builder, assets, memo, recipe};

/// Which glibc. Both come from one source, with one set of flags.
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

const CONFIGURE: [&str; 8] = [
    "--prefix=/usr",
    "--sysconfdir=/etc",
    "--enable-kernel=6.1",
    "--disable-crypt",
    "--disable-nscd",
    "--disable-werror",
    "--without-selinux",
    "CFLAGS=-O2 -g1",
];

/// glibc does not build with `--disable-shared`, but make can be told to skip the shared half.
const STATIC_ONLY: [&str; 2] = ["object-suffixes=.o", "object-suffixes-for-libc=.o"];

/// What is kept besides libc.a, by its path in the build folder.
const PRODUCTS: [&str; 4] = ["csu/crt1.o", "csu/crti.o", "csu/crtn.o", "resolv/libresolv.a"];

/// These are as much work as libc.a, and make no system call, so the overlay has no part in them.
const MATH: [&str; 2] = ["math/libm.a", "mathvec/libmvec.a"];

/// Libraries that are now part of libc, but that build systems still ask for.
pub(crate) const MERGED: [&str; 5] = ["anl", "dl", "pthread", "rt", "util"];

/// The file in an entry that has its series, such as `2.36`.
pub(crate) const SERIES: &str = "series";

/// make visits every folder. This one has no code, and Debian's tarballs lack it.
const NO_MANUAL: &str = "subdir := manual\ninclude ../Makeconfig\ninclude ../Rules\n";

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
        let package = self.package_built_from(&source)?;
        key = key.with([package.is_some().into()]);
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
            files::write(&tree.join("manual/Makefile"), NO_MANUAL)?;

            let build = GlibcBuild { job, tree, objects: work.path().join("objects") };
            build.configure(libc.triple())?;
            let lib = out.join("lib");
            build.install_libraries(&lib)?;
            match &package {
                Some(package) => take_math(job, package, &series, work.path(), &lib)?,
                None => build.install(&MATH, &lib)?,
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

/// glibc's own build system, at work.
struct GlibcBuild<'j> {
    job: &'j Job<'j>,
    tree: PathBuf,
    objects: PathBuf,
}

impl GlibcBuild<'_> {
    fn configure(&self, triple: &str) -> Result<()> {
        files::create_dir(&self.objects)?;
        let mut configure = isolated(self.tree.join("configure"));
        configure.args(CONFIGURE).args([format!("--build={triple}"), format!("--host={triple}")]);
        self.job.run(configure.current_dir(&self.objects))
    }

    fn install_libraries(&self, lib: &Path) -> Result<()> {
        self.make("", &["+subdir_targets=libobjs", "libobjs"])?;
        self.make("", &["--assume-old=subdir_lib", &self.target("libc.a")])?;
        files::copy(&self.objects.join("libc.a"), &lib.join("libc.a"))?;
        for name in MERGED {
            files::write(&lib.join(format!("lib{name}.a")), EMPTY_ARCHIVE)?;
        }
        self.install(&PRODUCTS, lib)
    }

    fn install(&self, products: &[&str], lib: &Path) -> Result<()> {
        for product in products {
            let (subdir, name) = product.split_once('/').unwrap_or_default();
            self.make(subdir, &[&self.target(product)])?;
            files::copy(&self.objects.join(product), &lib.join(name))?;
        }
        Ok(())
    }

    fn target(&self, product: &str) -> String {
        self.objects.join(product).display().to_string()
    }

    fn install_headers(&self, root: &Path) -> Result<()> {
        self.make("", &["install-headers", &format!("install_root={}", root.display())])?;
        // Only a full install writes this list of functions that always fail.
        files::write(&root.join("usr/include/gnu/stubs.h"), "")
    }

    /// Runs make in `subdir` of the source, or at its top if that is empty.
    fn make(&self, subdir: &str, args: &[&str]) -> Result<()> {
        let mut make = isolated("make");
        make.args(["-r", &make_jobs(), "-C"]).arg(self.tree.join(subdir));
        make.arg(format!("objdir={}", self.objects.display())).args(STATIC_ONLY);
        if !subdir.is_empty() {
            make.args([&format!("subdir={subdir}"), "..=../"]);
        }
        self.job.run_reading(make.args(args), shorten)
    }
}

/// Copies the math libraries of Debian's `package` to `lib`.
fn take_math(job: &Job, package: &Path, series: &str, work: &Path, lib: &Path) -> Result<()> {
    let unpacked = work.join("package");
    unpack_deb(job, package, &unpacked)?;
    let built = unpacked.join("usr/lib/x86_64-linux-gnu");
    // Its libm.a is a linker script that names these two.
    files::copy(&built.join(format!("libm-{series}.a")), &lib.join("libm.a"))?;
    files::copy(&built.join("libmvec.a"), &lib.join("libmvec.a"))
}

/// Each compiler command is some 2 KiB of include paths, so the log gets only its file. The lines
/// that list files by the thousand in an instant are left out, as progress is measured in lines.
fn shorten(line: String) -> Option<String> {
    if let Some(args) = line.strip_prefix("gcc ") {
        return Some(format!("CC {}", args.split(' ').next().unwrap_or_default()));
    }
    let is_listing = ["a - ", "/usr/bin/install "].iter().any(|start| line.starts_with(start));
    (!is_listing).then_some(line)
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
