//! Linux: patched, configured and compiled. An application has no part in it, unless it brings
//! kernel code of its own.

pub mod compiler;
mod config;
mod debian;
mod function;
mod lean;
mod packed;
mod reviewed;
mod specialize;
mod tree;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ukl_host::process::{isolated, make_jobs};
use ukl_host::{Event, Job, Key, files, sha256_of_file};
use ukl_manifest::Kernel;

use self::compiler::Compiler;
use self::config::Config;
pub use self::debian::DebianKernel;
pub use self::reviewed::{REVIEWED_HEADER, REVIEWED_LIST, Review, ReviewedList, Unreviewed};
pub(crate) use self::specialize::kept_parts;
use self::tree::Tree;
pub use self::tree::{APP_FOLDER, NEW_FILES, apply_patch, patches};
use crate::sources::Fetched;
use crate::{Builder, recipe};

/// The file in a kernel's entry that holds its [`Review::warning`], if it has one.
const UNREVIEWED: &str = "unreviewed";

/// The file there that names each shortcut that is off, on a line of its own.
pub(crate) const SHORTCUTS_OFF: &str = "shortcuts-off";

/// A configured kernel in the lasting tree, which is locked while this lives.
struct Kbuild {
    tree: Tree,
    objects: PathBuf,
    /// There is none if the user has changed the configuration. Kbuild then runs plain gcc.
    compiler: Option<Compiler>,
    _lock: File,
}

impl Kbuild {
    fn make(&self) -> Command {
        let mut make = isolated("make");
        make.arg("-C").arg(&self.tree.path).arg(format!("O={}", self.objects.display()));
        make.args(["KBUILD_BUILD_USER=ukl", "KBUILD_BUILD_HOST=ukl", "KBUILD_BUILD_VERSION=1"]);
        make.arg("KBUILD_BUILD_TIMESTAMP=@0").arg(make_jobs());
        // gcc reuses small blocks by the thousand, and malloc would keep only seven of each size.
        make.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=4096");
        make.args(self.compiler.iter().map(Compiler::make_variable));
        make
    }

    /// Builds `vmlinux`, and returns the compiler's warnings.
    fn build(&self, job: &Job) -> Result<String> {
        let mut warnings = String::new();
        job.run_reading(self.make().arg("vmlinux"), |line| {
            if line.contains("warning:") {
                warnings += &format!("{line}\n");
            }
            Some(line)
        })?;
        Ok(warnings)
    }
}

impl Builder<'_> {
    /// Runs `work` on the patched source, which it must not change.
    pub fn with_kernel_tree(&self, work: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let reviewed = self.reviewed_list()?;
        let source = self.linux_source()?;
        let (dir, _lock) = self.linux_workspace(&source)?;
        let patch = |job: &Job| tree::prepare(job, &source, &self.assets, &reviewed, &dir, &[]);
        let patched = self.cache.stage("patch", "Patching Linux", patch)?;
        work(&patched.path)
    }

    /// Compares the source of Linux with `reviewed`. The patches need not apply to it.
    pub fn review_linux(&self, reviewed: &ReviewedList) -> Result<Review> {
        let source = self.linux_source()?;
        let (dir, _lock) = self.linux_workspace(&source)?;
        self.cache.stage("review", "Hashing Linux's functions", |job| {
            tree::unpack(job, &source, &dir)?;
            tree::review(reviewed, &dir)
        })
    }

    /// The entry with `vmlinux`, its `config`, its `release`, and the build's `warnings`.
    /// To make it, Kbuild runs this executable, which must pass [`compiler::ARGUMENT`] on.
    pub fn kernel(&self, choice: &Kernel, ring0: bool) -> Result<PathBuf> {
        self.check_bindings()?;
        let config = self.config(choice, ring0)?;
        let key = self.compiler.clone().with(config.to_string()).with(self.linux_source()?.id);
        let key = tree::add_changes(key, app_sources(choice, ring0))?;
        let key = key.with(self.reviewed_list()?.text());

        let name = if choice.debug { "the debug kernel" } else { "Linux" };
        let variant = if ring0 { "with UKL" } else { "without UKL" };
        let title = format!("Building {name} {variant}");
        let entry = recipe::KERNEL.entry(self.cache, key, &title, |job, out| {
            let kbuild = self.configure(job, choice, ring0)?;
            let warnings = kbuild.build(job)?;

            let objects = &kbuild.objects;
            files::write(&out.join("warnings"), warnings)?;
            if let Some(warning) = kbuild.tree.review.warning().filter(|_| ring0) {
                files::write(&out.join(UNREVIEWED), warning)?;
            }
            let off = kbuild.tree.review.unreviewed.iter().filter(|_| ring0);
            let off: String = off.map(|found| format!("{}\n", found.shortcut)).collect();
            files::write(&out.join(SHORTCUTS_OFF), off)?;
            files::copy(&objects.join(".config"), &out.join("config"))?;
            files::copy(&objects.join("include/config/kernel.release"), &out.join("release"))?;
            files::copy(&objects.join("vmlinux"), &out.join("vmlinux"))
        })?;
        self.warn_of_unreviewed(&entry)?;
        Ok(entry)
    }

    /// Says which shortcuts are off in the kernel `entry`, whether it is new or cached. One command
    /// can ask for many kernels, and is told once.
    fn warn_of_unreviewed(&self, entry: &Path) -> Result<()> {
        let path = entry.join(UNREVIEWED);
        if path.exists() && self.warned_of_unreviewed.set(()).is_ok() {
            self.cache.progress().event(Event::Note(&files::read_text(&path)?));
        }
        Ok(())
    }

    /// The user's list, or else ours.
    fn reviewed_list(&self) -> Result<ReviewedList> {
        let ours = self.assets.join(REVIEWED_LIST);
        ReviewedList::read(self.origins.reviewed.as_ref().unwrap_or(&ours))
    }

    fn linux_workspace(&self, source: &Fetched) -> Result<(PathBuf, File)> {
        self.cache.workspace(&format!("linux-{}", source.id), "Building Linux")
    }

    fn configure(&self, job: &Job, choice: &Kernel, ring0: bool) -> Result<Kbuild> {
        let source = self.linux_source()?;
        let (work, lock) = self.linux_workspace(&source)?;
        let reviewed = self.reviewed_list()?;
        let app_sources = app_sources(choice, ring0);
        let tree = tree::prepare(job, &source, &self.assets, &reviewed, &work, app_sources)?;
        let is_usual = choice.config.is_empty() && choice.profiles.is_empty();
        if !is_usual {
            lean::fill_in(job, &source, &tree.path)?;
        }
        let objects = work.join(objects_folder(choice));
        let compiler = is_usual.then(|| Compiler::new(&objects)).transpose()?;
        let kbuild = Kbuild { tree, objects, compiler, _lock: lock };

        let config = self.config(choice, ring0)?;
        let wanted = kbuild.objects.join("wanted.config");
        files::write(&wanted, config.to_string())?;
        let all_config = format!("KCONFIG_ALLCONFIG={}", wanted.display());
        job.run(kbuild.make().args([&all_config, "allnoconfig"]))?;
        config.check(&files::read_text(&kbuild.objects.join(".config"))?)?;
        Ok(kbuild)
    }

    /// Our fragments, then the user's.
    fn config(&self, choice: &Kernel, ring0: bool) -> Result<Config> {
        let mut names = vec!["base".to_owned()];
        if choice.debug {
            names.push("debug".into());
        }
        if ring0 {
            names.push("ukl".into());
        }
        names.extend(choice.profiles.iter().map(ToString::to_string));

        let folder = self.assets.join("kernel/config");
        let ours = names.iter().map(|name| folder.join(format!("{name}.config")));
        Config::merge(ours.chain(choice.config.iter().cloned()))
    }

    /// The tool and `ukl-shortcuts` know the kernel by the bindings, so those must be current.
    fn check_bindings(&self) -> Result<()> {
        let header = "kernel/include/uapi/linux/ukl.h";
        ensure!(
            sha256_of_file(&self.assets.join(header))? == ukl_sys::HEADER_SHA256,
            "{header} does not match the bindings in ukl-sys: run `cargo xtask codegen`"
        );
        Ok(())
    }
}

/// The folder for the objects of this configuration. Few files depend on CONFIG_UKL, so the
/// baseline shares its folder with ring 0.
fn objects_folder(choice: &Kernel) -> String {
    let mut key = Key::default();
    for fragment in &choice.config {
        key = key.with_name(fragment);
    }
    for profile in &choice.profiles {
        key = key.with(profile.to_string());
    }
    format!("objects-{}", key.with([choice.debug.into()]).finish())
}

/// The baseline has no use for the application's kernel code.
fn app_sources(choice: &Kernel, ring0: bool) -> &[PathBuf] {
    if ring0 { &choice.sources } else { &[] }
}
