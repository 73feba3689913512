//! An application's own build system.
//!
//! It runs on a copy in the cache. The user's folder stays clean, and make never sees a path
//! with a space in it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use ukl_host::cache::Scratch;
use ukl_host::files;
use ukl_host::process::{isolated, make_jobs};
use ukl_manifest::{Origin, Source};

use super::App;
use crate::sources::{Fetched, apply_patch};
use crate::toolchain::Toolchain;
use crate::{Builder, recipe};

/// The build of one dependency, or of the application.
struct Step {
    source: Fetched,
    patches: Vec<PathBuf>,
    script: String,
}

impl Builder<'_> {
    /// Builds the application's dependencies, then the application.
    pub(super) fn compile_script(
        &self,
        app: &App,
        name: &str,
        script: &[String],
        output: &Path,
    ) -> Result<PathBuf> {
        let mut steps = Vec::new();
        for dependency in &app.manifest.dependencies {
            steps.push(self.step(&dependency.source, &dependency.script)?);
        }
        let own_folder = Source::from(Origin::Path(app.dir.clone()));
        steps.push(self.step(app.manifest.source.as_ref().unwrap_or(&own_folder), script)?);

        let toolchain = self.toolchain()?;
        let mut key = toolchain.key.clone().with_name(output);
        for step in &steps {
            key = key.with(&step.source.id).with(&step.script);
            for patch in &step.patches {
                key = key.with_content(patch)?;
            }
        }

        let title = format!("Building {name}");
        let entry = recipe::APP_FROM_SCRIPT.entry(self.cache, key, &title, |job, out| {
            let work = Scratch::new(out.join("work"))?;
            let tree = work.path().join("source");
            let prefix = work.path().join("prefix");
            for step in &steps {
                files::remove(&tree)?;
                step.source.unpack(job, &tree)?;
                for patch in &step.patches {
                    apply_patch(job, &tree, patch)?;
                }
                job.run(
                    shell(&toolchain, &prefix)?.args(["-ec", &step.script]).current_dir(&tree),
                )?;
            }
            ensure!(
                tree.join(output).is_file(),
                "the script did not make its `output`, {}. The log is {}",
                output.display(),
                job.log_path().display()
            );
            files::copy(&tree.join(output), &out.join("app"))
        })?;
        Ok(entry.join("app"))
    }

    fn step(&self, source: &Source, script: &[String]) -> Result<Step> {
        let (source, chosen) = self.choose_source(source)?;
        Ok(Step { source, patches: chosen.patches.clone(), script: script.join("\n") })
    }
}

/// A shell that has our compilers, and finds what earlier steps installed in `prefix`.
fn shell(toolchain: &Toolchain, prefix: &Path) -> Result<Command> {
    let pkg_config = env::join_paths([prefix.join("lib/pkgconfig"), toolchain.pkg_config_dir()])?;
    let mut shell = isolated("sh");
    shell.env("CC", toolchain.cc()).env("CXX", toolchain.cxx()).env("MAKEFLAGS", make_jobs());
    shell.env("UKL_PREFIX", prefix).env("PKG_CONFIG_PATH", pkg_config);
    shell.env("CPATH", prefix.join("include")).env("LIBRARY_PATH", prefix.join("lib"));
    shell.env("CMAKE_PREFIX_PATH", prefix);
    Ok(shell)
}
