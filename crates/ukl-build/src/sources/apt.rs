//! apt without root: private package lists, derived from the host's own sources.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use ukl_host::cache::Scratch;
use ukl_host::process::{command, output};
use ukl_host::{Job, Key, files, interrupt, sha256_of_file, tools};

use super::apt_sources::{self, Wanted};
use super::require_series;
use super::unpack::unpack_deb;
use super::unpack::{Fetched, Form};
use crate::{Builder, memo, recipe};

/// An entry with this file records that apt has no such package.
const ABSENT: &str = "absent";

/// The host has no apt, or its repositories do not have what is wanted. This says what that is.
#[derive(Debug)]
pub struct NotInApt(String);

impl fmt::Display for NotInApt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotInApt {}

impl Builder<'_> {
    /// The tarball that the binary package `package` installs under /usr/src. Another `tag` gives
    /// another pin.
    pub(super) fn tarball_from_apt(&self, package: &str, tag: &str) -> Result<Fetched> {
        let what = format!("{package} {tag}");
        let entry = self.pin(what.trim_end(), &["download", package], |job, out, apt| {
            let scratch = Scratch::new(out.join("deb"))?;
            job.run(apt.current_dir(scratch.path()))?;
            let deb = find(scratch.path(), ".deb")?;
            unpack_deb(job, &deb, scratch.path())?;
            let version = output(command("dpkg-deb").arg("--field").arg(&deb).arg("Version"))?;
            files::write(&out.join("version"), version.trim())?;

            let tarball = find(&scratch.path().join("usr/src"), ".tar.xz")?;
            let id = Key::default().with(sha256_of_file(&tarball)?).finish();
            files::write(&out.join("id"), id)?;
            files::rename(&tarball, &out.join("tarball"))
        })?;
        let version = files::read_text(&entry.join("version")).ok();
        Ok(Fetched {
            id: files::read_text(&entry.join("id"))?,
            form: Form::Packaged(entry.join("tarball"), version),
        })
    }

    /// The `.deb` file of the binary package `package`.
    pub(crate) fn deb_from_apt(&self, package: &str) -> Result<PathBuf> {
        let what = format!("the package {package}");
        let entry =
            self.pin(&what, &["download", package], |job, out, apt| job.run(apt.current_dir(out)))?;
        find(&entry, ".deb")
    }

    /// The source package `package`, with Debian's fixes.
    pub(super) fn package_from_apt(&self, package: &str, series: Option<&str>) -> Result<Fetched> {
        let what = format!("the source of {package}");
        let request = ["source", "--download-only", package];
        let entry = self.pin(&what, &request, |job, out, apt| job.run(apt.current_dir(out)))?;
        let dsc = find(&entry, ".dsc")?;
        if let Some(series) = series {
            let name = dsc.file_stem().unwrap_or_default().to_string_lossy();
            let (_, version) = name.split_once('_').unwrap_or_default();
            require_series(package, version, series)
                .map_err(|error| NotInApt(error.to_string()))?;
        }
        Ok(Fetched { id: Key::default().with_content(&dsc)?.finish(), form: Form::Package(dsc) })
    }

    /// The entry that `get` fills, by running an `apt-get` that makes `request`.
    fn pin(
        &self,
        what: &str,
        request: &[&str],
        get: impl FnOnce(&Job, &Path, &mut Command) -> Result<()>,
    ) -> Result<PathBuf> {
        ensure!(tools::find("apt-get").is_some(), NotInApt("this host has no apt".into()));
        let title = format!("Fetching {what}");
        let key = Key::default().with(what);
        let entry = recipe::APT_PACKAGE.entry(self.cache, key, &title, |job, out| {
            let (state, _lock) = self.cache.workspace("apt", &title)?;
            if apt_sources::write(&state.join("sources"), Wanted::BinariesAndSources)?.is_empty() {
                bail!(NotInApt("apt has no repositories for this release".into()));
            }
            // A mirror in a folder may have it instead.
            self.cache.require_network(what).map_err(|error| NotInApt(error.to_string()))?;
            memo(&self.apt_updated, || {
                for dir in ["lists/partial", "cache/archives/partial"] {
                    files::create_dir(&state.join(dir))?;
                }
                // Without the option, a repository that cannot be reached would seem to be empty.
                job.run(apt_get(&state).args(["update", "--error-on=any"]))
            })?;

            let trial = apt_get(&state).arg("--print-uris").args(request).output()?;
            interrupt::check()?;
            if trial.status.success() {
                get(job, out, apt_get(&state).args(request))
            } else {
                files::write(&out.join(ABSENT), trial.stderr)
            }
        })?;
        ensure!(!entry.join(ABSENT).exists(), NotInApt(format!("apt does not have {what}")));
        Ok(entry)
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
