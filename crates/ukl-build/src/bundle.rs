//! Making a bundle: the last link, and the files round it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ukl_bundle::{Bundle, Sites, file_name};
use ukl_elf::{Executable, Settings};
use ukl_host::{Key, files, sha256_of_file, tools};
use ukl_manifest::{Feature, KernelOption, Mode};

use crate::{Builder, Contents, Gate, Program, kernel, link, recipe};

/// A file that is ready for the guest.
struct Linked<'c> {
    program: &'c Program,
    file: PathBuf,
    /// The same, with all its debug information.
    full: PathBuf,
    /// Whether we linked it with our glibc. A prebuilt file brings its own C library.
    has_our_libc: bool,
}

impl Builder<'_> {
    /// Links `contents` for `mode`.
    pub fn bundle(&self, contents: &Contents, mode: Mode) -> Result<Bundle> {
        let application = contents.programs.first().context("there is nothing to link")?;
        let kept_parts = kernel::kept_parts(contents)?;
        let choice = self.specialize(&contents.kernel, kept_parts.as_ref())?;
        let kernel = self.kernel(&choice, mode.is_ring0())?;
        let init = self.init()?;
        let (linked, sites) = self.link_all(contents, mode.is_ring0().then_some(&kernel))?;

        let mut bundle = Bundle::new(&application.guest_path(), mode, contents.defaults.clone());
        bundle.linux = files::read_text(&kernel.join("release"))?.trim().to_owned();
        bundle.options = choice.options;
        let shortcuts_off = files::read_text(&kernel.join(kernel::SHORTCUTS_OFF))?;
        bundle.unreviewed = shortcuts_off.lines().map(String::from).collect();
        bundle.specialized = kept_parts;
        bundle.sites = sites;
        bundle.protocol = ukl_protocol::REVISION;

        let key = Key::default().with_name(&kernel).with_name(init).with(self.rustc_version()?);
        let key = add_contents(key.with(serde_json::to_vec(&bundle)?), contents, &linked)?;
        let title = format!("Linking vmlinux for {mode} mode");
        let dir = recipe::BUNDLE.entry(self.cache, key, &title, |_, out| {
            let root = out.join(file_name::ROOT);
            files::copy(init, &root.join("init"))?;
            files::copy(&linked[0].full, &out.join(file_name::DEBUG_EXECUTABLE))?;
            files::copy(&kernel.join("config"), &out.join(file_name::CONFIG))?;
            if let Some(layer) = &contents.layer {
                files::copy(layer, &out.join(file_name::LAYER))?;
            }
            for (guest, host) in &contents.files {
                files::copy_tree(&fs::canonicalize(host)?, &under(&root, guest.as_path()))?;
            }

            let plain_vmlinux = kernel.join("vmlinux");
            let vmlinux = out.join(file_name::VMLINUX);
            if let Some(settings) = image_settings(contents, mode) {
                files::write(&vmlinux, embed(&plain_vmlinux, &linked, settings)?)?;
            } else {
                files::copy(&plain_vmlinux, &vmlinux)?;
                copy_to_root(&linked, &root)?;
            }

            self.record_versions(&mut bundle, &linked[0])?;
            bundle.write(out)
        })?;
        Bundle::read(&dir)
    }

    /// Links what the wrappers compiled, and rewrites the rest.
    fn link_all<'c>(
        &self,
        contents: &'c Contents,
        kernel: Option<&Path>,
    ) -> Result<(Vec<Linked<'c>>, Sites)> {
        let has_nss = contents.kernel.options.contains(&KernelOption::Nss);
        let gate = if has_nss { Gate::NoStackSwitch } else { Gate::Usual };
        // Only a tool in the guest would read the symbols there, and they take memory.
        let is_bare =
            contents.kernel.specialize && !contents.features.contains(&Feature::Neighbours);
        let mut linked = Vec::new();
        let mut prebuilt = Vec::new();
        for program in &contents.programs {
            let loaded = program.load()?;
            if loaded.object().is_none() {
                prebuilt.push(loaded);
                continue;
            }
            let name = program.name.as_str();
            let is_file_name = !matches!(name, "" | "." | "..") && !name.contains('/');
            ensure!(is_file_name, "`{name}` cannot be the application's name");

            let entry = self.link_loaded(&loaded, kernel, gate)?;
            let file = entry.join(if is_bare { link::BARE } else { link::STRIPPED });
            let full = entry.join(link::FULL);
            linked.push(Linked { program, file, full, has_our_libc: true });
        }
        for library in &contents.libraries {
            prebuilt.push(library.load()?);
        }

        let rewritten = self.rewrite(&prebuilt, kernel)?;
        for (loaded, file) in prebuilt.iter().zip(rewritten.files) {
            let full = file.clone();
            linked.push(Linked { program: loaded.program, file, full, has_our_libc: false });
        }
        Ok((linked, rewritten.sites))
    }

    /// Records the versions of the tools and of glibc, and the kernel's patches.
    fn record_versions(&self, bundle: &mut Bundle, application: &Linked) -> Result<()> {
        let versions = &mut bundle.versions;
        versions.insert("ukl".into(), env!("CARGO_PKG_VERSION").into());
        versions.insert("rustc".into(), self.rustc_version()?.into());
        for tool in ["gcc", "ld"] {
            versions.insert(tool.into(), tools::version(tool)?);
        }
        if application.has_our_libc {
            let source = self.glibc_source()?;
            versions.insert("glibc".into(), format!("2.36, from source {}", source.id));
        }
        for patch in kernel::patches(&self.assets)? {
            let name = patch.file_name().unwrap_or_default().to_string_lossy().into();
            bundle.patches.insert(name, sha256_of_file(&patch)?);
        }
        Ok(())
    }
}

/// Adds the guest's files to a bundle's key.
fn add_contents(mut key: Key, contents: &Contents, linked: &[Linked]) -> Result<Key> {
    // `linked` does not say which files are libraries, and the image's settings depend on that.
    key = key.with(contents.libraries.len().to_le_bytes());
    key = key.with_name(contents.layer.as_deref().unwrap_or(Path::new("")));
    for Linked { program, file, .. } in linked {
        key = key.with(&program.name).with_name(file);
    }
    for (guest, host) in &contents.files {
        key = key.with_name(guest.as_path()).with_content(&fs::canonicalize(host)?)?;
    }
    Ok(key)
}

/// What the kernel is told about the application inside it. The baseline has none inside it.
fn image_settings(contents: &Contents, mode: Mode) -> Option<Settings> {
    let mode = match mode {
        Mode::Linux => return None,
        Mode::Base => ukl_sys::UKL_MODE_BASE,
        Mode::Bypass => ukl_sys::UKL_MODE_BYPASS,
        Mode::Shortcut => ukl_sys::UKL_MODE_SHORTCUT,
    };
    let mut options = 0;
    if contents.kernel.options.contains(&KernelOption::Ret) {
        options |= ukl_sys::UKL_OPTION_RET;
    }
    // A dynamic application finds its libraries by path, which another process could redirect.
    if !contents.libraries.is_empty() {
        options |= ukl_sys::UKL_OPTION_SEALED;
    }
    Some(Settings { mode, options: options.into() })
}

/// The kernel at `vmlinux`, with the `linked` files inside it.
fn embed(vmlinux: &Path, linked: &[Linked], settings: Settings) -> Result<Vec<u8>> {
    let contents =
        linked.iter().map(|linked| files::read(&linked.file)).collect::<Result<Vec<_>>>()?;
    let mut executables = Vec::new();
    for (Linked { program, .. }, data) in linked.iter().zip(&contents) {
        executables.push(Executable { name: &program.name, data });
    }
    let application = files::read(&linked[0].full)?;
    let image = ukl_elf::embed(&files::read(vmlinux)?, &executables, &application, settings)?;
    ukl_elf::verify_image(&image, &executables, settings)?;
    Ok(image)
}

/// The baseline's executables are ordinary files, at the paths that the other modes give them.
fn copy_to_root(linked: &[Linked], root: &Path) -> Result<()> {
    for Linked { program, file, .. } in linked {
        let path = under(root, &program.guest_path());
        files::remove(&path)?;
        files::copy(file, &path)?;
    }
    Ok(())
}

/// Where a bundle's `root` folder keeps the guest's file `guest`.
fn under(root: &Path, guest: &Path) -> PathBuf {
    root.join(guest.strip_prefix("/").unwrap_or(guest))
}
