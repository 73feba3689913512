//! Paths in the guest.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// An absolute path in the guest, other than its root, that does not climb.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct GuestPath(PathBuf);

/// A working directory. Nothing is put there, so it may be the root, or a folder of the system's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct Workdir(PathBuf);

/// Where a copy goes. As for `cp`, a slash at the end makes it a folder for a file to go into.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct Destination {
    path: PathBuf,
    is_folder: bool,
}

impl GuestPath {
    /// The path.
    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<PathBuf> for GuestPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        const TAKEN: [&str; 5] = ["/dev", "/init", "/proc", "/sys", "/ukl"];
        let plain = plain(&path)?;
        if plain.parent().is_none() || TAKEN.iter().any(|taken| plain.starts_with(taken)) {
            return Err(format!("the guest path `{}` belongs to the system", path.display()));
        }
        Ok(Self(plain))
    }
}

impl Workdir {
    /// The path.
    pub fn as_path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<PathBuf> for Workdir {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        plain(&path).map(Self)
    }
}

impl Destination {
    /// The path that the copy of the host's `source` gets.
    pub fn for_source(&self, source: &Path) -> Result<GuestPath, String> {
        match source.file_name() {
            Some(name) if self.is_folder && !source.is_dir() => self.path.join(name).try_into(),
            _ => self.path.clone().try_into(),
        }
    }
}

impl TryFrom<PathBuf> for Destination {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        let is_folder = path.as_os_str().as_bytes().ends_with(b"/");
        let is_root = is_folder && path.parent().is_none();
        let path = if is_root { path } else { GuestPath::try_from(path)?.0 };
        Ok(Self { path, is_folder })
    }
}

/// `path` with no `.` and no doubled slash.
fn plain(path: &Path) -> Result<PathBuf, String> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(format!("the guest path `{}` must be absolute, without `..`", path.display()));
    }
    Ok(path.components().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guest_paths_stay_clear_of_the_system() {
        let check = |text: &str| GuestPath::try_from(PathBuf::from(text));
        assert_eq!(check("/data//./x/").unwrap().as_path(), Path::new("/data/x"));
        assert!(check("/device").is_ok());
        for text in ["data", "/", "/a/../init", "/init", "/ukl/app", "/proc/x"] {
            assert!(check(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_slash_at_the_end_names_a_folder_for_a_file() {
        let place = |source: &str, text: &str| {
            let path = Destination::try_from(PathBuf::from(text))?.for_source(source.as_ref())?;
            Ok::<_, String>(path.as_path().display().to_string())
        };
        assert_eq!(place("Cargo.toml", "/etc/app/").unwrap(), "/etc/app/Cargo.toml");
        assert_eq!(place("Cargo.toml", "/etc/app").unwrap(), "/etc/app");
        assert_eq!(place("Cargo.toml", "/").unwrap(), "/Cargo.toml");
        assert_eq!(place("src", "/srv/").unwrap(), "/srv");
        assert!(place("src", "/").is_err());
    }
}
