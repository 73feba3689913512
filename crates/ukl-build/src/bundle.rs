//! Making a bundle: the last link, and the files round it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ukl_bundle::{Bundle, Sites, file_name};
use ukl_elf::{Executable, Settings, trailer};
use ukl_host::{Key, files, sha256_of_file, tools};
use ukl_manifest::{KernelOption, Mode};

use crate::{Builder, Contents, Program, link};

/// A file that is ready for the guest.
struct Linked<'c> {
    program: &'c Program,
    file: PathBuf,
    /// The same, with all its debug information.
    full: PathBuf,
}

impl Builder<'_> {
    /// Links `contents` for `mode`.
    pub fn bundle(&self, contents: &Contents, mode: Mode) -> Result<Bundle> {
        let path = contents.programs.first().context("there is nothing to link")?.guest_path();
        let (choice, reasons) = self.specialize(contents)?;
        let (kernel, init) = (self.kernel(&choice, mode.is_ring0())?, self.init()?);
        let (linked, sites) = self.link_all(contents, mode.is_ring0().then_some(&kernel))?;
        let mut bundle = Bundle::new(&path, mode, contents.defaults.clone());
        bundle.linux = files::read_text(&kernel.join("release"))?.trim().to_owned();
        bundle.options = choice.options;
        bundle.specialized = choice.specialize.then_some(reasons);
        bundle.sites = sites;

        let mut key =
            Key::default().with_name(&kernel).with_name(init).with(include_str!("bundle.rs"));
        key = key.with(serde_json::to_vec(&(&bundle, &contents.layer))?);
        key = linked.iter().fold(key, |key, it| key.with(&it.program.name).with_name(&it.file));
        for (guest, host) in &contents.files {
            key = key.with_name(guest.as_path()).with_content(&fs::canonicalize(host)?)?;
        }

        let title = format!("Linking vmlinux for {mode} mode");
        let dir = self.cache.entry("bundle", key, &title, |_, out| {
            files::copy(init, &out.join("root/init"))?;
            files::copy(&linked[0].full, &out.join("app.debug"))?;
            files::copy(&kernel.join("config"), &out.join("config"))?;
            contents
                .layer
                .iter()
                .try_for_each(|layer| files::copy(layer, &out.join(file_name::LAYER)))?;
            for (guest, host) in &contents.files {
                files::copy_tree(&fs::canonicalize(host)?, &in_root(out, guest.as_path()))?;
            }
            write_kernel(
                &kernel.join("vmlinux"),
                &linked,
                &bundle,
                !contents.libraries.is_empty(),
                out,
            )?;
            self.describe(&mut bundle, linked[0].file != linked[0].full)?;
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
        let (mut linked, mut finished) = (Vec::new(), Vec::new());
        for program @ Program { name, executable } in &contents.programs {
            let is_plain = !matches!(name.as_str(), "" | "." | "..") && !name.contains('/');
            let is_ours = trailer::decode(&files::read(executable)?).is_some();
            ensure!(is_plain || !is_ours, "`{name}` cannot be the application's name");
            if is_ours {
                let entry = self.link(
                    program,
                    kernel,
                    contents.kernel.options.contains(&KernelOption::Nss),
                )?;
                linked.push(Linked {
                    program,
                    file: entry.join(link::STRIPPED),
                    full: entry.join(link::FULL),
                });
            } else {
                finished.push(program);
            }
        }
        finished.extend(&contents.libraries);
        let (paths, sites) = self.rewrite(&finished, kernel)?;
        linked.extend(finished.into_iter().zip(paths).map(|(program, file)| Linked {
            program,
            full: file.clone(),
            file,
        }));
        Ok((linked, sites))
    }

    /// Records the versions and the patches.
    fn describe(&self, bundle: &mut Bundle, our_libc: bool) -> Result<()> {
        bundle.versions.insert("ukl".into(), env!("CARGO_PKG_VERSION").into());
        for tool in ["gcc", "ld", "rustc"] {
            bundle.versions.insert(tool.into(), tools::version(tool)?);
        }
        if our_libc {
            bundle
                .versions
                .insert("glibc".into(), format!("2.36, from source {}", self.glibc_source()?.id));
        }
        for patch in crate::kernel::patches(&self.assets)? {
            let name = patch.file_name().unwrap_or_default().to_string_lossy().into();
            bundle.patches.insert(name, sha256_of_file(&patch)?);
        }
        Ok(())
    }
}

fn in_root(out: &Path, guest: &Path) -> PathBuf {
    out.join("root").join(guest.strip_prefix("/").unwrap_or(guest))
}

/// Writes `vmlinux`. The baseline's executables are ordinary files, at the same paths.
fn write_kernel(
    vmlinux: &Path,
    linked: &[Linked],
    bundle: &Bundle,
    sealed: bool,
    out: &Path,
) -> Result<()> {
    let mode = match bundle.mode {
        Mode::Linux => {
            for Linked { program, file, .. } in linked {
                files::remove(&in_root(out, &program.guest_path()))?;
                files::copy(file, &in_root(out, &program.guest_path()))?;
            }
            return files::copy(vmlinux, &out.join("vmlinux"));
        }
        Mode::Base => ukl_sys::UKL_MODE_BASE,
        Mode::Bypass => ukl_sys::UKL_MODE_BYPASS,
        Mode::Shortcut => ukl_sys::UKL_MODE_SHORTCUT,
    };
    let ret = bundle.options.contains(&KernelOption::Ret);
    let options =
        u32::from(ret) * ukl_sys::UKL_OPTION_RET + u32::from(sealed) * ukl_sys::UKL_OPTION_SEALED;
    let settings = Settings { mode, options: options.into() };
    let data = linked.iter().map(|it| files::read(&it.file)).collect::<Result<Vec<_>>>()?;
    let executables: Vec<_> = linked
        .iter()
        .zip(&data)
        .map(|(it, data)| Executable { name: &it.program.name, data })
        .collect();
    let image = ukl_elf::embed(&files::read(vmlinux)?, &executables, settings)?;
    ukl_elf::verify_image(&image, &executables, settings)?;
    files::write(&out.join("vmlinux"), image)
}
