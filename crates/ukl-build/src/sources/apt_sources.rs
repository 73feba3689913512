//! The repositories of the host's own release, as apt's configuration names them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::{files, system};

/// Which kinds of package to ask the repositories for.
#[derive(Clone, Copy)]
pub enum Wanted {
    Binaries,
    BinariesAndSources,
}

impl Wanted {
    fn types(self) -> &'static [&'static str] {
        match self {
            Self::Binaries => &["deb"],
            Self::BinariesAndSources => &["deb", "deb-src"],
        }
    }
}

/// The name of the host's release, such as `bookworm`.
pub fn codename() -> String {
    system::release_field("VERSION_CODENAME")
}

/// Makes `folder` hold those repositories and no others, and returns its files.
pub fn write(folder: &Path, wanted: Wanted) -> Result<Vec<PathBuf>> {
    let codename = codename();
    files::remove(folder)?;
    files::create_dir(folder)?;

    let mut written = Vec::new();
    let parts = fs::read_dir("/etc/apt/sources.list.d").into_iter().flatten().flatten();
    let host_files = parts.map(|part| part.path()).chain(["/etc/apt/sources.list".into()]);
    for (index, path) in host_files.enumerate() {
        let Ok(text) = fs::read_to_string(&path) else { continue };
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        let derived = match &*extension {
            "list" => derive_lines(&text, &codename, wanted),
            "sources" => derive_stanzas(&text, &codename, wanted),
            _ => continue,
        };
        if !derived.is_empty() {
            let copy = folder.join(format!("{index}.{extension}"));
            files::write(&copy, derived)?;
            written.push(copy);
        }
    }
    Ok(written)
}

/// Third-party repositories seldom have sources, and must not be able to fail the update.
fn is_own_suite(suite: &str, codename: &str) -> bool {
    let release = suite.split('-').next().unwrap_or_default();
    release == codename || ["stable", "oldstable", "oldoldstable"].contains(&release)
}

/// Derives from a `.list` file, whose lines are `deb [OPTIONS] URI SUITE COMPONENT...`.
fn derive_lines(text: &str, codename: &str, wanted: Wanted) -> String {
    let mut derived = String::new();
    for line in text.lines().map(str::trim) {
        let Some(rest) = line.strip_prefix("deb ").or(line.strip_prefix("deb\t")) else { continue };
        let after_options = rest.rsplit(']').next().unwrap_or_default();
        let words: Vec<_> = after_options.split_whitespace().collect();
        let [_uri, suite, components @ ..] = words.as_slice() else { continue };
        if is_own_suite(suite, codename) && components.contains(&"main") {
            derived.extend(wanted.types().iter().map(|kind| format!("{kind} {rest}\n")));
        }
    }
    derived
}

/// Derives from a `.sources` file, which has a paragraph of fields for each repository.
fn derive_stanzas(text: &str, codename: &str, wanted: Wanted) -> String {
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
            derived += &format!("Types: {}\n{}\n\n", wanted.types().join(" "), fields.join("\n"));
        }
    }
    derived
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
        assert_eq!(
            derive_lines(list, "bookworm", Wanted::BinariesAndSources),
            format!("deb {rest}\ndeb-src {rest}\n")
        );
    }

    #[test]
    fn only_the_release_s_own_stanzas_gain_sources() {
        let own = "URIs: http://a.test/\nSuites: bookworm bookworm-updates\nComponents: main";
        let text = format!("Types: deb\n{own}\n\nTypes: deb\nSuites: nodistro\nComponents: main\n");
        assert_eq!(
            derive_stanzas(&text, "bookworm", Wanted::BinariesAndSources),
            format!("Types: deb deb-src\n{own}\n\n")
        );
    }
}
