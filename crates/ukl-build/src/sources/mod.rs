//! Source code from apt, a folder, a tarball or a URL.

mod apt;
pub(crate) mod apt_sources;
mod packages;
mod unpack;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ukl_host::process::command;
use ukl_host::{Key, sha256_of_file, tools};
use ukl_manifest::{Origin, Source};

use self::unpack::Form;
pub use self::unpack::{Fetched, apply_patch};
use crate::{Builder, recipe};

/// The kinds of cache entry that hold packages. Each pins their versions until it is removed.
pub const PINS: [&str; 2] = [recipe::APT_PACKAGE.kind, recipe::PACKAGE_ROOT.kind];

impl Builder<'_> {
    /// The source of Linux.
    pub fn linux_source(&self) -> Result<Fetched> {
        self.system_source(self.origins.linux.as_ref(), "linux-source-6.12", "--linux-source")
    }

    /// The source of glibc.
    pub fn glibc_source(&self) -> Result<Fetched> {
        self.system_source(self.origins.glibc.as_ref(), "glibc-source", "--glibc-source")
    }

    fn system_source(&self, named: Option<&Origin>, package: &str, flag: &str) -> Result<Fetched> {
        match named {
            // These trees are too big to read on every build.
            Some(origin) => self.fetch(origin, None, Key::with_metadata),
            None => self.tarball_from_apt(package).with_context(|| {
                format!("cannot get {package} from apt; name a tree, tarball or URL with {flag}")
            }),
        }
    }

    /// The source of an application or of one of its libraries.
    pub fn source(&self, source: &Source) -> Result<Fetched> {
        self.fetch(&source.origin, source.series.as_deref(), Key::with_content)
    }

    /// `hash_path` says how a folder or a tarball on this machine is recognised.
    fn fetch(
        &self,
        origin: &Origin,
        series: Option<&str>,
        hash_path: fn(Key, &Path) -> Result<Key>,
    ) -> Result<Fetched> {
        match origin {
            Origin::Apt(package) => self.package_from_apt(package, series).with_context(|| {
                format!("cannot get the source of {package} from apt; name one with --source")
            }),
            Origin::Path(path) => {
                let path = fs::canonicalize(path)
                    .with_context(|| format!("cannot find the source {}", path.display()))?;
                let id = hash_path(Key::default(), &path)?.finish();
                let form = if path.is_dir() { Form::Tree(path) } else { Form::Tarball(path) };
                Ok(Fetched { id, form })
            }
            Origin::Url { url, sha256 } => {
                let id = Key::default().with(sha256).finish();
                Ok(Fetched { id, form: Form::Tarball(self.download(url, sha256)?) })
            }
        }
    }

    fn download(&self, url: &str, sha256: &str) -> Result<PathBuf> {
        let key = Key::default().with(sha256);
        let title = format!("Downloading {url}");
        let entry = recipe::DOWNLOAD.entry(self.cache, key, &title, |job, out| {
            let curl =
                tools::find("curl").context("a download needs `curl`, which is not installed")?;
            let tarball = out.join("tarball");
            let flags = ["--fail", "--location", "--silent", "--show-error", "--globoff", "--url"];
            job.run(command(curl).args(flags).arg(url).arg("--output").arg(&tarball))?;

            let found = sha256_of_file(&tarball)?;
            ensure!(
                found == sha256,
                "{url} is truncated or has changed: its SHA-256 is {found}, not {sha256}"
            );
            Ok(())
        })?;
        Ok(entry.join("tarball"))
    }
}

/// Refuses a `version` of `what` that is not `series` or one of its point releases.
pub(crate) fn require_series(what: &str, version: &str, series: &str) -> Result<()> {
    match version.strip_prefix(series) {
        Some(rest) if !rest.starts_with(|next: char| next.is_ascii_digit()) => Ok(()),
        _ => bail!("{what} {version} is not supported: this needs {what} {series}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_holds_only_its_own_releases() {
        assert!(require_series("redis", "7.0.15-1", "7.0").is_ok());
        assert!(require_series("Linux", "6.12", "6.12").is_ok());
        let refusal = require_series("Linux", "6.12", "6.1").unwrap_err();
        assert_eq!(refusal.to_string(), "Linux 6.12 is not supported: this needs Linux 6.1");
    }
}
