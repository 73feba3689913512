//! Where source code comes from.

use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

use crate::values::Package;

/// A place to get source code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A source package in the host's apt.
    Apt(String),
    /// A folder or a tarball.
    Path(PathBuf),
    /// A tarball to download.
    Url {
        /// Its address.
        url: String,
        /// Its SHA-256, in lower-case hexadecimal.
        sha256: String,
    },
}

impl Origin {
    fn url(url: &str, sha256: Option<&str>) -> Result<Self, String> {
        match sha256 {
            Some(sum) if sum.len() == 64 && sum.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
                Ok(Self::Url { url: url.to_owned(), sha256: sum.to_ascii_lowercase() })
            }
            _ => Err(format!("{url} needs its sha256, as 64 hexadecimal digits")),
        }
    }
}

/// On the command line: `PATH` or `URL#sha256=HEX`.
impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.rsplit_once("#sha256=") {
            Some((url, sha256)) => Self::url(url, Some(sha256)),
            None if text.contains("://") => {
                Self::url(text, None).map_err(|error| format!("{error}: write URL#sha256=HEX"))
            }
            None => Ok(Self::Path(text.into())),
        }
    }
}

/// Source code, and the changes to make to it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "RawSource")]
pub struct Source {
    /// Where it is.
    pub origin: Origin,
    /// The series that apt's version must be in, such as `7.0`.
    pub series: Option<String>,
    /// Patches to apply with `patch -p1`.
    pub patches: Vec<PathBuf>,
    /// What to take in its place, in order, if apt does not have it in that series.
    pub others: Vec<Source>,
}

impl From<Origin> for Source {
    fn from(origin: Origin) -> Self {
        Self { origin, series: None, patches: Vec::new(), others: Vec::new() }
    }
}

/// The table as it is written, with the keys of every kind of origin.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawSource {
    apt: Option<Package>,
    path: Option<PathBuf>,
    url: Option<String>,
    sha256: Option<String>,
    series: Option<String>,
    #[serde(default)]
    patches: Vec<PathBuf>,
    #[serde(default, rename = "else")]
    others: Vec<Source>,
}

impl TryFrom<RawSource> for Source {
    type Error = String;

    fn try_from(raw: RawSource) -> Result<Self, String> {
        let origin = match (raw.apt, raw.path, raw.url, raw.sha256) {
            (Some(package), None, None, None) => Origin::Apt(package.into()),
            (None, Some(path), None, None) => Origin::Path(path),
            (None, None, Some(url), sha256) => Origin::url(&url, sha256.as_deref())?,
            _ => {
                return Err(
                    "a source needs one of `apt`, `path`, or `url` with `sha256`".to_owned()
                );
            }
        };
        if raw.others.iter().any(|other| !other.others.is_empty()) {
            return Err("an `else` cannot have one of its own; list them in order".to_owned());
        }
        Ok(Self { origin, series: raw.series, patches: raw.patches, others: raw.others })
    }
}
