//! Reading a JSON file whose format has a version.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use ukl_host::files;

/// Reads the description at `path`, unless its format is later than `newest`.
pub fn read<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<T> {
    let damaged = || format!("{} is damaged", path.display());
    let json: serde_json::Value =
        serde_json::from_slice(&files::read(path)?).with_context(damaged)?;

    // A later format is the cause of whatever else looks wrong, so it is checked first.
    if let Some(version) = json["version"].as_u64() {
        ensure!(
            version <= newest.into(),
            "{} has format version {version}, and this release reads up to {newest}",
            path.parent().unwrap_or(path).display()
        );
    }
    serde_json::from_value(json).with_context(damaged)
}
