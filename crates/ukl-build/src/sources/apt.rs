//! apt without root: private package lists, derived from the host's own sources.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Job, Key, files, sha256_of_file, tools};

use super::require_series;
use super::unpack::{Fetched, Form};
use crate::{Builder, memo, recipe};

/// The kind of cache entry that holds a package. It pins the version until it is removed.
pub const PINS: &str = recipe::APT_PACKAGE.kind;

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
                write_sources(&state)?;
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

/// Copies the host's sources for its own release, and adds `deb-src` to each.
fn write_sources(state: &Path) -> Result<()> {
    let release = files::read_text(Path::new("/etc/os-release"))?;
    let codename = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let codename = codename.unwrap_or_default().trim_matches('"');

    files::remove(&state.join("sources"))?;
    for dir in ["sources", "lists/partial", "cache/archives/partial"] {
        files::create_dir(&state.join(dir))?;
    }
    let parts = fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten();
    let host_files = parts.map(|part| part.path()).chain(["/etc/apt/sources.list".into()]);
    for (index, path) in host_files.enumerate() {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let derived = match &*extension {
            "list" => derive_lines(&text, codename),
            "sources" => derive_stanzas(&text, codename),
            _ => continue,
        };
        files::write(&state.join(format!("sources/{index}.{extension}")), derived)?;
    }
    Ok(())
}

/// Third-party repositories seldom have sources, and must not be able to fail the update.
fn is_own_suite(suite: &str, codename: &str) -> bool {
    let release = suite.split('-').next().unwrap_or_default();
    release == codename || ["stable", "oldstable", "oldoldstable"].contains(&release)
}

/// Derives from a `.list` file, whose lines are `deb [OPTIONS] URI SUITE COMPONENT...`.
fn derive_lines(text: &str, codename: &str) -> String {
    let mut derived = String::new();
    for line in text.lines().map(str::trim) {
        let Some(rest) = line.strip_prefix("deb ").or(line.strip_prefix("deb\t")) else { continue };
        let after_options = rest.rsplit(']').next().unwrap_or_default();
        let words: Vec<_> = after_options.split_whitespace().collect();
        let [_uri, suite, components @ ..] = words.as_slice() else { continue };
        if is_own_suite(suite, codename) && components.contains(&"main") {
            derived += &format!("deb {rest}\ndeb-src {rest}\n");
        }
    }
    derived
}

/// Derives from a `.sources` file, which has a paragraph of fields for each repository.
fn derive_stanzas(text: &str, codename: &str) -> String {
    let mut derived = String::new();
    for stanza in text.split("\n\n") {
        let words_of = |field| {
            let value = stanza.lines().find_map(|line| line.strip_prefix(field));
            value.unwrap_or_default().split_whitespace()
        };
        let is_own = words_of("Suites:").any(|suite| is_own_suite(suite, codename));
        let has_main = words_of("Components:").any(|component| component == "main");
        if is_own && has_main {
            let is_kept = |line: &&str| !line.is_empty() && !line.starts_with("Types:");
            let fields: Vec<_> = stanza.lines().filter(is_kept).collect();
            derived += &format!("Types: deb deb-src\n{}\n\n", fields.join("\n"));
        }
    }
    derived
}

/// The first path under `dir` that ends with `suffix`.
fn find(dir: &Path, suffix: &str) -> Result<PathBuf> {
    let mut paths = files::walk(dir).flatten().map(|entry| entry.into_path());
    let found = paths.find(|path| path.to_string_lossy().ends_with(suffix));
    found.with_context(|| format!("the package has no {suffix} file"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_release_s_own_lines_gain_sources() {
        let list = "# deb http://a.test/ bookworm main\n\
                    deb [signed-by=/k arch=amd64] http://a.test/ bookworm-security contrib main\n\
                    deb-src http://a.test/ bookworm main\n\
                    deb http://b.test/ bookworm stable\n\
                    deb http://c.test/ tool-bookworm main\n";
        let rest = "[signed-by=/k arch=amd64] http://a.test/ bookworm-security contrib main";
        assert_eq!(derive_lines(list, "bookworm"), format!("deb {rest}\ndeb-src {rest}\n"));
    }

    #[test]
    fn only_the_release_s_own_stanzas_gain_sources() {
        let own = "URIs: http://a.test/\nSuites: bookworm bookworm-updates\nComponents: main";
        let text = format!("Types: deb\n{own}\n\nTypes: deb\nSuites: nodistro\nComponents: main\n");
        assert_eq!(derive_stanzas(&text, "bookworm"), format!("Types: deb deb-src\n{own}\n\n"));
    }
}
