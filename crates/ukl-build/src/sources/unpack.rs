//! From fetched source code to a folder that can be built.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Job, files};

/// Source code that is on this machine, but not yet unpacked.
#[derive(Clone, Debug)]
pub struct Fetched {
    /// A hash that changes when the code does.
    pub id: String,
    pub(super) form: Form,
}

#[derive(Clone, Debug)]
pub(super) enum Form {
    Tree(PathBuf),
    Tarball(PathBuf),
    /// The tarball of a Debian package, and that package's version if it was recorded.
    Packaged(PathBuf, Option<String>),
    /// The `.dsc` file of a Debian source package.
    Package(PathBuf),
}

impl Fetched {
    /// The version of the Debian package that it came in.
    pub(crate) fn package_version(&self) -> Option<&str> {
        match &self.form {
            Form::Packaged(_, version) => version.as_deref(),
            _ => None,
        }
    }

    /// Makes the new folder `to`, whole or not at all.
    pub fn unpack(&self, job: &Job, to: &Path) -> Result<()> {
        self.unpack_without(job, to, &[])
    }

    /// Does the same, but leaves out the files of a tarball that match the `unwanted` patterns.
    pub(crate) fn unpack_without(&self, job: &Job, to: &Path, unwanted: &[&str]) -> Result<()> {
        let scratch = Scratch::new(to.with_extension("unpacking"))?;
        let mut tree = scratch.path().join("source");
        match &self.form {
            Form::Tree(original) => files::copy_tree(original, &tree)?,
            Form::Tarball(tarball) | Form::Packaged(tarball, _) => {
                tree = extract(job, tarball, &tree, unwanted)?
            }
            Form::Package(dsc) => {
                // apt has checked the package against the signed index.
                let flags = ["--no-check", "--no-copy", "-x"];
                job.run(command("dpkg-source").args(flags).arg(dsc).arg(&tree))?;
            }
        }
        files::rename(&tree, to)
    }
}

/// Extracts `tarball` into `folder`, and returns the top of its tree: the one folder that it
/// holds, if it holds nothing else.
fn extract(job: &Job, tarball: &Path, folder: &Path, unwanted: &[&str]) -> Result<PathBuf> {
    files::create_dir(folder)?;
    let mut tar = command("tar");
    tar.args(unwanted.iter().map(|pattern| format!("--exclude={pattern}")));
    tar.args(["--no-same-owner", "--force-local", "-C"]).arg(folder).arg("-xf").arg(tarball);
    job.run(&mut tar).with_context(|| format!("cannot unpack {}", tarball.display()))?;

    let entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    match entries.as_slice() {
        [only] if only.path().is_dir() => Ok(only.path()),
        _ => Ok(folder.to_owned()),
    }
}

/// Adds the files of the Debian package `deb` to the folder `to`.
pub fn unpack_deb(job: &Job, deb: &Path, to: &Path) -> Result<()> {
    job.run(command("dpkg-deb").arg("-x").arg(deb).arg(to))
}

/// Applies a patch to the tree at `dir`.
pub fn apply_patch(job: &Job, dir: &Path, patch: &Path) -> Result<()> {
    let flags = ["-p1", "--batch", "--forward", "--no-backup-if-mismatch", "--reject-file=-", "-i"];
    job.run(command("patch").args(flags).arg(patch).current_dir(dir))
        .with_context(|| format!("{} does not apply to this source", patch.display()))
}
