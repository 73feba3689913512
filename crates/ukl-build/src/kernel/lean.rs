//! A source tree without the gigabyte that the usual kernels never read.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ukl_host::cache::Scratch;
use ukl_host::{Job, files};

use crate::sources::Fetched;

/// A lean tree has this file.
const MARKER: &str = ".lean";

/// These keep only what Kconfig reads, as does every other architecture.
const UNUSED: [&str; 16] = [
    "Documentation",
    "drivers/accel",
    "drivers/clk",
    "drivers/gpu",
    "drivers/iio",
    "drivers/infiniband",
    "drivers/media",
    "drivers/net/ethernet",
    "drivers/net/wireless",
    "drivers/pinctrl",
    "drivers/scsi",
    "drivers/staging",
    "drivers/usb",
    "sound",
    "tools/perf",
    "tools/testing",
];

/// The bulk of what would be removed, as patterns for tar.
const NOT_EXTRACTED: [&str; 6] = [
    "*/Documentation/*.yaml",
    "*/boot/dts/*.dts*",
    "*/drivers/gpu/*.[ch]",
    "*/drivers/media/*.[ch]",
    "*/drivers/net/ethernet/*.[ch]",
    "*/drivers/net/wireless/*.[ch]",
];

/// Makes the new, lean `tree`, whole or not at all.
pub fn unpack(job: &Job, source: &Fetched, tree: &Path) -> Result<()> {
    let work = Scratch::new(tree.with_file_name("thinning"))?;
    let partial = work.path().join("source");
    source.unpack_without(job, &partial, &NOT_EXTRACTED)?;
    thin_out(&partial)?;
    files::rename(&partial, tree)
}

fn thin_out(tree: &Path) -> Result<()> {
    files::write(&tree.join(MARKER), "")?;
    let architectures = fs::read_dir(tree.join("arch")).into_iter().flatten().flatten();
    let others = architectures.map(|entry| entry.path()).filter(|path| !path.ends_with("x86"));
    let folders = UNUSED.map(|name| tree.join(name)).into_iter().chain(others);
    for folder in folders.filter(|folder| folder.is_dir()) {
        let files = files::list(&folder)?.into_iter().filter(|name| !is_for_kbuild(name));
        files.map(|name| folder.join(name)).try_for_each(|path: PathBuf| files::remove(&path))?;
    }
    Ok(())
}

/// Gives `tree` back all that it has lost, if it is lean.
pub fn fill_in(job: &Job, source: &Fetched, tree: &Path) -> Result<()> {
    if !tree.join(MARKER).exists() {
        return Ok(());
    }
    let work = Scratch::new(tree.with_file_name("filling"))?;
    let whole = work.path().join("source");
    source.unpack(job, &whole)?;
    let missing = files::list(&whole)?.into_iter().filter(|name| !tree.join(name).exists());
    for name in Vec::from_iter(missing) {
        files::rename(&whole.join(&name), &tree.join(&name))?;
    }
    files::remove(&tree.join(MARKER))
}

fn is_for_kbuild(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["Kbuild", "Kconfig", "Makefile"].iter().any(|start| name.starts_with(start))
}
