//! File operations whose errors name the file.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::{DirEntry, WalkDir};

/// The file that marks a folder as a built bundle.
pub const BUNDLE_MARKER: &str = "bundle.json";

/// Everything under `root`, in a fixed order, less version control and build output.
pub fn walk(root: &Path) -> impl Iterator<Item = Result<DirEntry>> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    entries.filter_entry(|entry| !is_skipped(entry)).map(|entry| Ok(entry?))
}

fn is_skipped(entry: &DirEntry) -> bool {
    let has = |name| entry.path().join(name).exists();
    let is_output = || has("CACHEDIR.TAG") || (has(BUNDLE_MARKER) && has("vmlinux"));
    entry.depth() > 0
        && (entry.file_name() == ".git" || (entry.file_type().is_dir() && is_output()))
}

/// The files that [`walk`] finds, relative to `root`.
pub fn list(root: &Path) -> Result<Vec<PathBuf>> {
    let mut names = Vec::new();
    for entry in walk(root) {
        let entry = entry?;
        if entry.path().is_file() {
            names.push(entry.path().strip_prefix(root)?.to_owned());
        }
    }
    Ok(names)
}

/// Reads a file.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a text file.
pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file, making its folder if need be.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    create_parent(path)?;
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a file that can be run.
pub fn write_executable(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write(path, content)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// Writes a file unless it has this content already, so that make sees no change.
pub fn update(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) { Ok(()) } else { write(path, content) }
}

/// Copies a file, making the new one's folder if need be.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    fs::copy(from, to)
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))?;
    Ok(())
}

/// Copies what [`walk`] finds. Times are kept, because make and autotools decide by them.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    for entry in walk(from) {
        let entry = entry?;
        // Joining nothing would add a slash, and `from` may be a single file.
        let target: PathBuf = to.iter().chain(entry.path().strip_prefix(from)?).collect();
        let metadata = entry.metadata()?;
        if metadata.is_dir() {
            create_dir(&target)?;
        } else if metadata.is_symlink() {
            copy_link(entry.path(), &target, from)?;
        } else if metadata.is_file() {
            copy(entry.path(), &target)?;
            let writable = fs::Permissions::from_mode(metadata.permissions().mode() | 0o200);
            fs::set_permissions(&target, writable)?;
            fs::File::open(&target)?.set_modified(metadata.modified()?)?;
        }
    }
    Ok(())
}

/// Copies a symbolic link. One that leaves `tree` would dangle in the copy, so it is made absolute.
fn copy_link(from: &Path, to: &Path, tree: &Path) -> io::Result<()> {
    let mut destination = fs::read_link(from)?;
    if let Ok(real) = fs::canonicalize(from)
        && let Ok(tree) = fs::canonicalize(tree)
        && !real.starts_with(tree)
    {
        destination = real;
    }
    symlink(destination, to)
}

/// Makes a folder and its parents.
pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))
}

/// Renames a file or folder.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .with_context(|| format!("cannot move {} to {}", from.display(), to.display()))
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) => Err(error),
    };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("cannot remove {}", path.display())),
    }
}

/// Makes the folder that `path` is in.
pub(crate) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), create_dir)
}
