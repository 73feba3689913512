//! `ukl.toml`, parsed and checked. docs/manifest.md is the reference.

mod build;
mod paths;
mod run;
mod signal;
mod source;
mod text;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use build::Build;
pub use paths::{Destination, GuestPath, Workdir};
pub use run::{Limit, Restart, Run};
use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use signal::Signal;
pub use source::{Origin, Source};
pub use values::{Feature, KernelOption, KernelProfile, Mode, Package, Publish, Size, User};

/// This crate's own source, for the cache key of whatever it helps to make.
pub static SOURCES: include_dir::Dir = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src");

/// The manifest's file name.
pub const FILE_NAME: &str = "ukl.toml";

/// The newest format that this release reads. A manifest without `version` is format 1.
pub const VERSION: u32 = 1;

/// Why a manifest was refused. It names the line where there is one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The bytes are not text that TOML allows.
    #[error("it is not UTF-8 (line {0}); save it as UTF-8")]
    Encoding(usize),
    /// A later release wrote it.
    #[error("it has format version {0}, and this release reads up to {VERSION}")]
    Version(i64),
    /// The syntax, a key or a value is wrong.
    #[error(transparent)]
    Toml(#[from] toml::de::Error),
}

/// An application, and how to build and run it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    version: Option<u32>,
    /// The executable's name in the guest.
    pub name: Option<String>,
    /// Where the source is, if not beside the manifest.
    pub source: Option<Source>,
    /// How to build it. Without this, it is a Cargo project.
    pub build: Option<Build>,
    /// What to build, if it is a Cargo project.
    pub cargo: Cargo,
    /// Libraries to build first.
    #[serde(rename = "dependency")]
    pub dependencies: Vec<Dependency>,
    /// What the kernel should be.
    pub kernel: Kernel,
    /// The Debian packages that make the guest's root.
    pub packages: Vec<Package>,
    /// The program of those packages to run.
    pub entrypoint: Option<String>,
    /// Files to copy into the guest, by their path there.
    pub files: BTreeMap<Destination, PathBuf>,
    /// Programs of the host's to copy into the guest, with their libraries.
    pub programs: Vec<String>,
    /// The certificates that the guest trusts.
    #[serde(rename = "ca-roots")]
    pub ca_roots: CaRoots,
    /// Defaults for `run`.
    pub run: Run,
}

/// Which certificate authorities the guest trusts.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "`ca-roots` is `true`, for the host's, or the path of a PEM file")]
pub enum CaRoots {
    /// The host's, or none.
    Host(bool),
    /// Those in this PEM file.
    File(PathBuf),
}

impl Default for CaRoots {
    fn default() -> Self {
        Self::Host(false)
    }
}

/// Cargo's own flags. Those on the command line take their place.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Cargo {
    /// `--package`.
    pub package: Option<String>,
    /// `--bin`.
    pub bin: Option<String>,
    /// `--profile`.
    pub profile: Option<String>,
    /// `--features`.
    pub features: Vec<String>,
    /// `--all-features`.
    pub all_features: bool,
    /// `--no-default-features`.
    pub no_default_features: bool,
}

/// A library, which its script installs under `$UKL_PREFIX`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    /// Where its source is.
    pub source: Source,
    /// Shell commands.
    pub script: Vec<String>,
}

/// Choices about the kernel.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kernel {
    /// Use the debug kernel.
    pub debug: bool,
    /// Sets of drivers and features to add.
    pub profiles: BTreeSet<KernelProfile>,
    /// More Kconfig fragments.
    pub config: Vec<PathBuf>,
    /// Optional fast paths.
    pub options: BTreeSet<KernelOption>,
    /// The application's own kernel code: C files, and the headers that they include.
    pub sources: Vec<PathBuf>,
    /// Leave out what the application cannot use.
    pub specialize: bool,
    /// What `learn` has seen the application use, for a specialised kernel.
    pub learned: Option<PathBuf>,
    /// What a specialised kernel must have all the same.
    pub keep: BTreeSet<Feature>,
}

impl Manifest {
    /// Parses a manifest's bytes.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let text = &text(bytes)?;
        check_version(text.parse::<toml::Table>()?.get("version"))?;
        Ok(toml::from_str(text)?)
    }

    /// Parses the `[package.metadata.ukl]` of a `Cargo.toml`, if it has one.
    pub fn parse_cargo(bytes: &[u8]) -> Result<Option<Self>, Error> {
        let text = &text(bytes)?;
        if let Some(table) = cargo_metadata::<toml::Table>(text)? {
            check_version(table.get("version"))?;
        }
        cargo_metadata(text)
    }
}

/// Reads `[package.metadata.ukl]` from the whole text, so that an error names its real line.
fn cargo_metadata<T: DeserializeOwned>(cargo_toml: &str) -> Result<Option<T>, Error> {
    /// Any of the tables on the way there.
    #[derive(Deserialize)]
    struct Level<T> {
        package: Option<Box<Level<T>>>,
        metadata: Option<Box<Level<T>>>,
        ukl: Option<T>,
    }
    let file: Level<T> = toml::from_str(cargo_toml)?;
    Ok(file.package.and_then(|package| package.metadata?.ukl))
}

/// The bytes as text, without the byte order mark and the carriage returns that some editors write.
/// TOML would keep the latter within a string of several lines.
fn text(bytes: &[u8]) -> Result<String, Error> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        Error::Encoding(line)
    })?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n"))
}

/// A later format is the cause of whatever else looks wrong, so it is checked first.
fn check_version(version: Option<&toml::Value>) -> Result<(), Error> {
    match version.and_then(toml::Value::as_integer) {
        Some(version) if !(1..=VERSION.into()).contains(&version) => Err(Error::Version(version)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        Manifest::parse(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        for (text, line, cause) in [
            ("name = \"a\"\n[run]\nmemroy = \"1G\"", 3, "unknown field `memroy`"),
            ("[run]\nargs = \"-v\"", 2, "expected a sequence"),
            ("[run]\n\nmemory = \"lots\"", 3, "`lots` is not a size"),
            ("[run]\ncpus = 0", 2, "nonzero"),
            ("\n[build]\nscript = [\"make\"]", 2, "`script` and `output`"),
            ("[source]\nurl = \"https://example.org/a.tgz\"", 1, "sha256"),
            ("[run.limits]\nfiles = 9", 2, "`files` is not a limit"),
            ("[run]\nrestart = \"yes\"", 2, "use never, on-failure, always"),
            ("ca-roots = 1", 1, "path of a PEM file"),
            ("[files]\n\"etc/a\" = \"a\"", 2, "must be absolute"),
        ] {
            let message = refusal(text);
            assert!(
                message.contains(&format!("line {line}")) && message.contains(cause),
                "{message}"
            );
        }
    }

    #[test]
    fn settings_may_be_in_cargo_toml() {
        let parse = |rest: &str| Manifest::parse_cargo(format!("[package]\n{rest}").as_bytes());
        assert_eq!(parse("name = \"a\"").unwrap(), None);
        let table = "[package.metadata.ukl.run]\nsysctls = { net.core.somaxconn = 9 }";
        assert_eq!(parse(table).unwrap().unwrap().run.sysctls["net.core.somaxconn"], "9");
        let message = parse("[package.metadata.ukl]\nnmae = 1").unwrap_err().to_string();
        assert!(message.contains("line 3") && message.contains("`nmae`"), "{message}");
    }

    #[test]
    fn a_later_format_is_refused_as_such() {
        assert!(refusal("version = 2\nnovelty = 1").contains("format version 2"));
    }

    #[test]
    fn windows_habits_change_nothing() {
        let plain = Manifest::parse(b"name = \"a\"\n[run]\nmemory = \"1G\"\n").unwrap();
        let saved = "\u{feff}name = \"a\"\r\n[run]\r\nmemory = \"1 GiB\"\r\n";
        assert_eq!(Manifest::parse(saved.as_bytes()).unwrap(), plain);
        let lines = "[run]\nstartup = [\"\"\"\na\nb\n\"\"\", '''c\n''', \"d\\r\\n\"]\n"
            .replace('\n', "\r\n");
        let startup = Manifest::parse(lines.as_bytes()).unwrap().run.startup;
        assert_eq!(startup, ["a\nb\n", "c\n", "d\r\n"]);
        let latin1 = Manifest::parse(b"\nname = \"caf\xe9\"").unwrap_err().to_string();
        assert!(latin1.contains("UTF-8 (line 2)"), "{latin1}");
    }
}
