//! An image from a Dockerfile. buildah or podman builds it, and has its own cache of the steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Cache, Key, files, tools};
use ukl_image::Image;

use super::{Root, write};
use crate::recipe;

const NAMES: [&str; 2] = ["Containerfile", "Dockerfile"];

/// The Dockerfile that `path` is, or that it holds if it is a folder of nothing else that ukl builds.
pub(crate) fn at(path: &Path) -> Option<PathBuf> {
    if !path.is_dir() {
        return NAMES.iter().any(|name| path.ends_with(name)).then(|| path.to_owned());
    }
    let is_project = path.ancestors().any(|folder| folder.join("Cargo.toml").exists());
    let has_manifest = path.join(ukl_manifest::FILE_NAME).exists();
    let mut candidates = NAMES.iter().map(|name| path.join(name));
    candidates.find(|file| file.exists() && !is_project && !has_manifest)
}

impl Root {
    /// That of the image that `dockerfile` makes of its folder.
    pub(crate) fn of_dockerfile(dockerfile: &Path, cache: &Cache) -> Result<Self> {
        let builder = ["buildah", "podman"].into_iter().find_map(tools::find);
        let builder =
            builder.context("a Dockerfile needs buildah or podman, and neither is installed")?;

        let name = format!("dockerfile-{}", Key::default().with_name(dockerfile).finish());
        let title = format!("Building {}", dockerfile.display());
        let (work, _lock) = cache.workspace(&name, &title)?;
        let id_file = work.join("id");
        cache.stage(&name, &title, |job| {
            let mut build = command(&builder);
            // Only Docker's format has a health check.
            build.args(["build", "--layers", "--format=docker", "--iidfile"]).arg(&id_file);
            job.run(build.arg("--file").arg(dockerfile).arg(dockerfile.with_file_name("")))
        })?;

        let id = files::read_text(&id_file)?;
        let id = id.trim().trim_start_matches("sha256:");
        let dir = recipe::IMAGE_ROOT.entry(
            cache,
            Key::default().with(id),
            "Reading the image",
            |job, out| {
                let scratch = Scratch::new(out.join("work"))?;
                let archive = scratch.path().join("image.tar");
                job.run(command(&builder).args([
                    "push",
                    id,
                    &format!("docker-archive:{}", archive.display()),
                ]))?;
                let image = Image::open(&archive, None, out)?;
                write(image.tree, image.config, out)
            },
        )?;
        Ok(Self { dir })
    }
}
