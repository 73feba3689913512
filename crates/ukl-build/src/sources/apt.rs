//! apt without root: private package lists, derived from the host's own sources.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Job, Key, files, sha256_of_file, tools};

use super::apt_sources::{self, Wanted};
use super::require_series;
use super::unpack::{Fetched, Form};
use crate::{Builder, memo, recipe};

impl Builder<'_> {
    /// The tarball that the binary package `package` installs under /usr/src.
    pub(super) fn tarball_from_apt(&self, package: &str) -> Result<Fetched> {
        let entry = self.pin(package, |job, out, mut apt| {
            let scratch = Scratch::new(out.join("deb"))?;
            job.run(apt.args(["download", package]).current_dir(scratch.path()))?;
            let deb = find(scratch.path(), ".deb")?;
            job.run(command("dpkg-deb").arg("-x").arg(deb).arg(scratch.path()))?;

            let tarball = find(&scratch.path().join("usr/src"), ".tar.xz")?;
            let id = Key::default().with(sha256_of_file(&tarball)?).finish();
            files::write(&out.join("id"), id)?;
            files::rename(&tarball, &out.join("tarball"))
        })?;
        Ok(Fetched {
            id: files::read_text(&entry.join("id"))?,
            form: Form::Tarball(entry.join("tarball")),
        })
    }

    /// The `.deb` file of the binary package `package`.
    pub(crate) fn deb_from_apt(&self, package: &str) -> Result<PathBuf> {
        let entry = self.pin(&format!("the package {package}"), |job, out, mut apt| {
            job.run(apt.args(["download", package]).current_dir(out))
        })?;
        find(&entry, ".deb")
    }

    /// The source package `package`, with Debian's fixes.
    pub(super) fn package_from_apt(&self, package: &str, series: Option<&str>) -> Result<Fetched> {
        let what = format!("the source of {package}");
        let entry = self.pin(&what, |job, out, mut apt| {
            job.run(apt.args(["source", "--download-only", package]).current_dir(out))
        })?;
        let dsc = find(&entry, ".dsc")?;
        if let Some(series) = series {
            let name = dsc.file_stem().unwrap_or_default().to_string_lossy();
            let (_, version) = name.split_once('_').unwrap_or_default();
            require_series(package, version, series)?;
        }
        Ok(Fetched { id: Key::default().with_content(&dsc)?.finish(), form: Form::Package(dsc) })
    }

    /// The entry that `get` fills, with an `apt-get` whose package lists are up to date.
    fn pin(
        &self,
        what: &str,
        get: impl FnOnce(&Job, &Path, Command) -> Result<()>,
    ) -> Result<PathBuf> {
        let title = format!("Fetching {what}");
        recipe::APT_PACKAGE.entry(self.cache, Key::default().with(what), &title, |job, out| {
            ensure!(tools::find("apt-get").is_some(), "this host has no apt");
            let (state, _lock) = self.cache.workspace("apt", &title)?;
            memo(&self.apt_updated, || {
                apt_sources::write(&state.join("sources"), Wanted::BinariesAndSources)?;
                for dir in ["lists/partial", "cache/archives/partial"] {
                    files::create_dir(&state.join(dir))?;
                }
                job.run(apt_get(&state).arg("update"))
            })?;
            get(job, out, apt_get(&state))
        })
    }
}

fn apt_get(state: &Path) -> Command {
    let mut apt = command("apt-get");
    for (option, path) in [
        ("Dir::Etc::SourceList", "none"),
        ("Dir::Etc::SourceParts", "sources"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", "cache"),
    ] {
        apt.arg("-o").arg(format!("{option}={}", state.join(path).display()));
    }
    apt.args(["-q", "-o", "Acquire::Languages=none", "-o", "Acquire::Retries=3"]);
    apt
}

/// The first path under `dir` that ends with `suffix`.
fn find(dir: &Path, suffix: &str) -> Result<PathBuf> {
    let mut paths = files::walk(dir).flatten().map(|entry| entry.into_path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(suffix));
    found.with_context(|| format!("the package has no {suffix} file"))
}
