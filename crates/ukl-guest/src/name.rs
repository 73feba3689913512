//! The names of guests and of networks, and where their records are.

use std::path::{PathBuf, absolute};
use std::str::FromStr;
use std::{env, fmt};

use anyhow::{Context, Result};
use serde::Serialize;

/// The name of a guest, or of a network. It is safe as a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name(String);

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let begins_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
        if is_plain && begins_well && text.len() <= 64 {
            Ok(Self(text.into()))
        } else {
            Err("use up to 64 letters, digits and `._-`, and begin with a letter or digit")
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The folder of this user's records.
pub fn state_folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("UKL_STATE_DIR")
        .or_else(|| Some(variable("XDG_STATE_HOME")?.join("ukl")))
        .or_else(|| Some(variable("HOME")?.join(".local/state/ukl")))
        .context("set HOME or UKL_STATE_DIR")?;
    Ok(absolute(folder)?)
}
