//! The [`assets`], written out as the checkout has them, for the tools that read files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::{Cache, Key, files};

use crate::{assets, recipe};

/// Builds in an entry share one target folder, which outlives it.
const CARGO_CONFIG: &str = "[build]\ntarget-dir = \"../../../work/examples\"\n";

/// The folder with all the assets.
pub fn unpack(cache: &Cache) -> Result<PathBuf> {
    recipe::CHECKOUT.entry(cache, Key::default(), "Unpacking ukl's own files", |_, out| {
        for (name, data) in assets::under("") {
            files::write(&out.join(name), data)?;
        }
        files::write(&out.join(".cargo/config.toml"), CARGO_CONFIG)?;
        keep_carried_members(&out.join("Cargo.toml"))
    })
}

/// The tool carries only some of the workspace's members, and cargo refuses a missing one.
fn keep_carried_members(manifest_path: &Path) -> Result<()> {
    let members: Vec<_> =
        assets::under("").filter_map(|(name, _)| name.strip_suffix("/Cargo.toml")).collect();
    let mut manifest: toml::Table = files::read_text(manifest_path)?.parse()?;
    manifest["workspace"]["members"] = members.into();
    files::write(manifest_path, manifest.to_string())
}
