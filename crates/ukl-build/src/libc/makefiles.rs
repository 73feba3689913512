//! glibc's own build system, made to build only what a static link needs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::process::{isolated, make_jobs};
use ukl_host::{Job, files};

/// They lay out glibc's structures as Debian's options do, so that its objects can be mixed with ours.
const CONFIGURE: [&str; 7] = [
    "--prefix=/usr",
    "--sysconfdir=/etc",
    "--enable-stack-protector=strong",
    "--disable-crypt",
    "--disable-werror",
    "--without-selinux",
    "CFLAGS=-O2 -g1",
];

/// glibc does not build with `--disable-shared`, but make can be told to skip the shared half.
const STATIC_ONLY: [&str; 2] = ["object-suffixes=.o", "object-suffixes-for-libc=.o"];

/// make visits every folder. This one has no code, and Debian's tarballs lack it.
const NO_MANUAL: &str = "subdir := manual\ninclude ../Makeconfig\ninclude ../Rules\n";

/// Among the objects, the folder that [`TAKE_READY`] names.
const READY: &str = "ready";

/// Every folder's make reads this. An explicit rule wins over glibc's own, which are patterns.
const TAKE_READY: &str = "\
$(shell mkdir -p $(objpfx))
ready := $(notdir $(wildcard $(common-objpfx)ready/*.o))
$(addprefix $(objpfx),$(ready)): $(objpfx)%:
\t@ln -f $(common-objpfx)ready/$* $@
";

/// A configured build.
pub(super) struct GlibcBuild<'j> {
    job: &'j Job<'j>,
    tree: PathBuf,
    objects: PathBuf,
}

impl<'j> GlibcBuild<'j> {
    pub fn configure(job: &'j Job, tree: PathBuf, objects: PathBuf, triple: &str) -> Result<Self> {
        files::write(&tree.join("manual/Makefile"), NO_MANUAL)?;
        files::write(&objects.join("configparms"), TAKE_READY)?;
        let mut configure = isolated(tree.join("configure"));
        configure.args(CONFIGURE).args([format!("--build={triple}"), format!("--host={triple}")]);
        job.run(configure.current_dir(&objects))?;
        Ok(Self { job, tree, objects })
    }

    /// A member of libc.a that is put here is not compiled.
    pub fn ready_folder(&self) -> PathBuf {
        self.objects.join(READY)
    }

    /// Builds libc.a, and copies it to `lib`.
    pub fn install_libc(&self, lib: &Path) -> Result<()> {
        self.make("", &["+subdir_targets=libobjs", "libobjs"])?;
        // Another library may have a member with the same name.
        files::remove(&self.ready_folder())?;
        let archive = self.objects.join("libc.a");
        self.make("", &["--assume-old=subdir_lib", &archive.display().to_string()])?;
        files::copy(&archive, &lib.join("libc.a"))
    }

    /// Builds `products`, which are paths among the objects, and copies them to `lib`.
    pub fn install(&self, products: &[&str], lib: &Path) -> Result<()> {
        for product in products {
            let file = self.make_file(product)?;
            files::copy(&file, &lib.join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    /// Builds `product`, which is a path among the objects, and returns its whole path.
    pub fn make_file(&self, product: &str) -> Result<PathBuf> {
        let (subdir, _) = product.split_once('/').unwrap_or_default();
        let file = self.objects.join(product);
        self.make(subdir, &[&file.display().to_string()])?;
        Ok(file)
    }

    pub fn install_headers(&self, root: &Path) -> Result<()> {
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

/// Each compiler command is some 2 KiB of include paths, so the log gets only its file. The lines
/// that list files by the thousand in an instant are left out, as progress is measured in lines.
fn shorten(line: String) -> Option<String> {
    if let Some(args) = line.strip_prefix("gcc ") {
        return Some(format!("CC {}", args.split(' ').next().unwrap_or_default()));
    }
    let is_listing = ["a - ", "/usr/bin/install "].iter().any(|start| line.starts_with(start));
    (!is_listing).then_some(line)
}
