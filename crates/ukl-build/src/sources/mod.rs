//! Source code from apt, a folder, a tarball or a URL.

mod apt;
pub(crate) mod apt_sources;
mod packages;
mod unpack;
pub(crate) mod upstream;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use ukl_host::cache::Portable;
use ukl_host::process::command;
use ukl_host::{Key, sha256_of_file, system, tools};
use ukl_manifest::{Origin, Source};

pub(crate) use self::apt::NotInApt;
use self::unpack::Form;
pub use self::unpack::{Fetched, apply_patch, unpack_deb};
use crate::{Builder, recipe};

/// The kinds of cache entry that hold packages. Each pins their versions until it is removed.
pub const PINS: [&str; 2] = [recipe::APT_PACKAGE.kind, recipe::PACKAGE_ROOT.kind];

/// The kinds of entry that another cache can use: the slow ones, which no application has a part in.
pub fn portable_entries() -> Portable<'static> {
    Portable {
        kinds: &[
            recipe::DOWNLOAD.kind,
            recipe::GLIBC.kind,
            recipe::GUEST_CRATE.kind,
            recipe::KERNEL.kind,
        ],
        kinds_of_system: &[recipe::APT_PACKAGE.kind],
        system: ["ID", "VERSION_ID"].map(system::release_field).join(" "),
    }
}

impl Builder<'_> {
    /// The source of Linux.
    pub fn linux_source(&self) -> Result<Fetched> {
        let from_apt = || self.tarball_from_apt("linux-source-6.12", "");
        let fetched = match &self.origins.linux {
            Some(named) => self.system_source(named),
            None => self.or_upstream(from_apt(), &upstream::linux()),
        };
        fetched.context("cannot get Linux; name a tree, tarball or URL with --linux-source")
    }

    /// The source of glibc. By default that is the host's series, whose symbols the host's other
    /// static libraries need.
    pub fn glibc_source(&self) -> Result<Fetched> {
        let series = system::glibc_series();
        // The first release pinned Debian 12's under the package's name alone.
        let tag = if series == "2.36" { "" } else { &series };
        let from_apt = || self.tarball_from_apt("glibc-source", tag);
        let fetched = match &self.origins.glibc {
            Some(named) => self.system_source(named),
            None => {
                upstream::glibc(&series).and_then(|origin| self.or_upstream(from_apt(), &origin))
            }
        };
        fetched.context("cannot get glibc; name a tree, tarball or URL with --glibc-source")
    }

    fn or_upstream(&self, from_apt: Result<Fetched>, upstream: &Origin) -> Result<Fetched> {
        match from_apt {
            Err(error) if error.is::<NotInApt>() => self.system_source(upstream),
            result => result,
        }
    }

    /// These trees are too big to read on every build, so they are known by their files' metadata.
    fn system_source(&self, origin: &Origin) -> Result<Fetched> {
        self.fetch(origin, None, Key::with_metadata)
    }

    /// The source of an application or of one of its libraries.
    pub fn source(&self, source: &Source) -> Result<Fetched> {
        Ok(self.choose_source(source)?.0)
    }

    /// The first of `source` and its alternatives that this host can have.
    pub(crate) fn choose_source<'s>(&self, source: &'s Source) -> Result<(Fetched, &'s Source)> {
        let mut others = source.others.iter();
        let mut chosen = source;
        loop {
            let fetched = self.fetch(&chosen.origin, chosen.series.as_deref(), Key::with_content);
            match others.next() {
                Some(next) if fetched.as_ref().is_err_and(Error::is::<NotInApt>) => chosen = next,
                _ => return Ok((fetched?, chosen)),
            }
        }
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
        let name = url.rsplit('/').next().unwrap_or(url);
        let url = &match &self.origins.mirror {
            Some(mirror) => format!("{}/{name}", mirror.trim_end_matches('/')),
            None => url.to_owned(),
        };
        let key = Key::default().with(sha256);
        let title = format!("Downloading {url}");
        let entry = recipe::DOWNLOAD.entry(self.cache, key, &title, |job, out| {
            if !url.starts_with("file:") {
                self.cache.require_network(name)?;
            }
            tools::require(&[tools::tool("curl", "curl")])?;
            let tarball = out.join("tarball");
            let flags = ["--fail", "--location", "--silent", "--show-error", "--globoff", "--url"];
            job.run(
                command("curl")
                    .args(["--retry", "3"])
                    .args(flags)
                    .arg(url)
                    .arg("--output")
                    .arg(&tarball),
            )?;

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
