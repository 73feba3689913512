//! Making a bundle: the last link, and the files round it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ukl_bundle::{Bundle, Sites, file_name};
use ukl_elf::{Executable, Settings};
use ukl_host::{Key, files, sha256_of_file, tools};
use ukl_manifest::{KernelOption, Mode};

use crate::memory::Memory;
use crate::{Builder, Contents, Gate, Libc, Program, kernel, libc, link, recipe, side_by_side};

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
        let mut memory = Memory::of(contents)?;
        let kept_parts = kernel::kept_parts(contents)?;
        let choice = self.specialize(&contents.kernel, kept_parts.as_ref())?;
        let (kernel, init) =
            side_by_side(|| self.kernel(&choice, mode.is_ring0()), || self.init())?;
        let ring0_kernel = mode.is_ring0().then_some(kernel.as_path());
        let (linked, mut sites) = self.link_all(contents, ring0_kernel)?;
        if !mode.is_ring0() {
            // The baseline's executables are ordinary files, at the paths that the other modes give them.
            for Linked { program, file, .. } in &linked {
                memory.add_executable(file, &program.guest_path())?;
            }
        }
        let images = self.root_images(contents, ring0_kernel, &mut sites)?;

        let mut bundle = Bundle::new(&application.guest_path(), mode, contents.defaults.clone());
        bundle.linux = files::read_text(&kernel.join("release"))?.trim().to_owned();
        bundle.options = choice.options;
        let shortcuts_off = files::read_text(&kernel.join(kernel::SHORTCUTS_OFF))?;
        bundle.unreviewed = shortcuts_off.lines().map(String::from).collect();
        bundle.specialized = kept_parts;
        bundle.sites = sites;
        bundle.protocol = ukl_protocol::REVISION;
        bundle.companions = memory.companions();
        if let Some(root) = &contents.root {
            bundle.sha256.insert(file_name::ROOT_IMAGE.into(), root.facts()?.sha256);
        }

        let debug_executable = linked.first().map_or(&application.executable, |first| &first.full);
        let key = Key::default().with_name(&kernel).with_name(init).with(self.rustc_version()?);
        let key = memory.add_to(key.with(serde_json::to_vec(&bundle)?))?;
        let key = add_code(key.with_name(debug_executable), contents, &linked, &images);
        let title = format!("Linking vmlinux for {mode} mode");
        let dir = recipe::BUNDLE.entry(self.cache, key, &title, |_, out| {
            files::copy(debug_executable, &out.join(file_name::DEBUG_EXECUTABLE))?;
            files::copy(&kernel.join("config"), &out.join(file_name::CONFIG))?;
            for image in &images {
                fs::hard_link(image, out.join(image.file_name().unwrap_or_default()))?;
            }

            let plain_vmlinux = kernel.join("vmlinux");
            let vmlinux = out.join(file_name::VMLINUX);
            match image_settings(contents, mode) {
                Some(settings) => files::write(
                    &vmlinux,
                    embed(&plain_vmlinux, &linked, debug_executable, settings)?,
                )?,
                None => files::copy(&plain_vmlinux, &vmlinux)?,
            }

            self.record_versions(
                &mut bundle,
                linked.first().is_some_and(|first| first.has_our_libc),
            )?;
            bundle.write(out, &memory.tree(), init)
        })?;
        Bundle::read(&dir)
    }

    /// The files of the root on disk, if there is one. Its sites are added to `totals`.
    fn root_images(
        &self,
        contents: &Contents,
        kernel: Option<&Path>,
        totals: &mut Sites,
    ) -> Result<Vec<PathBuf>> {
        let Some(root) = &contents.root else { return Ok(Vec::new()) };
        let mut images = [file_name::ROOT_IMAGE, file_name::ROOT_LISTING]
            .map(|name| root.dir().join(name))
            .to_vec();
        if let Some(kernel) = kernel {
            let application =
                contents.programs.first().filter(|_| contents.is_in_root).map(Program::guest_path);
            let (image, sites) = self.code_image(root, application.as_deref(), kernel)?;
            images.push(image);
            totals.rewritten += sites.rewritten;
            totals.kept += sites.kept;
        }
        Ok(images)
    }

    /// Links what the wrappers compiled, and rewrites the rest. A root's files are left to its images.
    fn link_all<'c>(
        &self,
        contents: &'c Contents,
        kernel: Option<&Path>,
    ) -> Result<(Vec<Linked<'c>>, Sites)> {
        if contents.is_in_root {
            return Ok((Vec::new(), Sites::default()));
        }
        let has_nss = contents.kernel.options.contains(&KernelOption::Nss);
        let gate = if has_nss { Gate::NoStackSwitch } else { Gate::Usual };
        // Only a tool in the guest would read the symbols there, and they take memory.
        let is_bare = contents.is_bare();
        let mut linked = Vec::new();
        let mut prebuilt = Vec::new();
        for program in &contents.programs {
            let loaded = program.load()?;
            if loaded.trailer().is_none() {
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
    fn record_versions(&self, bundle: &mut Bundle, has_our_libc: bool) -> Result<()> {
        let mode = bundle.mode;
        let versions = &mut bundle.versions;
        versions.insert("ukl".into(), env!("CARGO_PKG_VERSION").into());
        versions.insert("rustc".into(), self.rustc_version()?.into());
        for tool in ["gcc", "ld"] {
            versions.insert(tool.into(), tools::version(tool)?);
        }
        if has_our_libc {
            let source = self.glibc_source()?;
            let series = files::read_text(&self.libc(Libc::of(mode))?.join(libc::SERIES))?;
            versions.insert("glibc".into(), format!("{series}, from source {}", source.id));
        }
        for patch in kernel::patches(&self.assets)? {
            let name = patch.file_name().unwrap_or_default().to_string_lossy().into();
            bundle.patches.insert(name, sha256_of_file(&patch)?);
        }
        Ok(())
    }
}

/// Adds the guest's executables and images to a bundle's key.
fn add_code(mut key: Key, contents: &Contents, linked: &[Linked], images: &[PathBuf]) -> Key {
    // `linked` does not say which files are libraries, and the image's settings depend on that.
    key = key.with(contents.libraries.len().to_le_bytes());
    for Linked { program, file, .. } in linked {
        key = key.with(&program.name).with_name(file);
    }
    images.iter().fold(key, |key, image| key.with_name(image))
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
    // In a root, the main process may run any program.
    if !contents.libraries.is_empty() || contents.root.is_some() {
        options |= ukl_sys::UKL_OPTION_SEALED;
    }
    Some(Settings { mode, options: options.into() })
}

/// The kernel at `vmlinux`, with the `linked` files inside it, and the symbols of `application`.
fn embed(
    vmlinux: &Path,
    linked: &[Linked],
    application: &Path,
    settings: Settings,
) -> Result<Vec<u8>> {
    let contents =
        linked.iter().map(|linked| files::read(&linked.file)).collect::<Result<Vec<_>>>()?;
    let mut executables = Vec::new();
    for (Linked { program, .. }, data) in linked.iter().zip(&contents) {
        executables.push(Executable { name: &program.name, data });
    }
    let application = files::read(application)?;
    let image = ukl_elf::embed(&files::read(vmlinux)?, &executables, &application, settings)?;
    ukl_elf::verify_image(&image, &executables, settings)?;
    Ok(image)
}
