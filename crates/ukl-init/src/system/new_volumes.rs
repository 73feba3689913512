//! What a volume gets the first time that it is used: an owner, and the application's set-up.
//!
//! An attribute of the volume's top folder says how far the set-up has come. A file there would
//! make `initdb` and its like refuse the folder, as `lost+found` does.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use ukl_protocol::Boot;

use super::accounts::User;
use super::volumes;

const ATTRIBUTE: &str = "trusted.ukl.setup";
const BEGUN: &[u8] = b"begun";
const DONE: &[u8] = b"done";

/// e2fsck's own folder.
const LOST_AND_FOUND: &str = "lost+found";

/// Makes `user` the owner of each volume that is root's and empty.
pub fn give_to(boot: &Boot, user: &User) -> Result<()> {
    for folder in volumes::folders(boot) {
        if folder.metadata()?.uid() == 0 && is_empty(boot, folder)? {
            chown(folder, Some(user.id), Some(user.group))
                .with_context(|| format!("cannot give {} to its user", folder.display()))?;
        }
    }
    Ok(())
}

/// A set-up that is under way.
pub struct SetUp<'a> {
    folders: Vec<&'a Path>,
}

impl<'a> SetUp<'a> {
    /// Begins one, if `boot` has steps and each of its volumes is new.
    pub fn begin(boot: &'a Boot) -> Result<Option<Self>> {
        if boot.setup.is_empty() {
            return Ok(None);
        }
        let folders = volumes::folders(boot);
        let mut all_are_new = true;
        for &folder in &folders {
            let stage = stage(folder);
            let is_empty = is_empty(boot, folder)?;
            if stage == BEGUN && !is_empty {
                bail!(
                    "the volume on {} holds the files of a set-up that did not finish; make a new \
                     volume, or run without the set-up steps to use it as it is",
                    folder.display()
                );
            }
            all_are_new &= is_empty && stage != DONE;
        }
        if !all_are_new {
            return Ok(None);
        }

        let set_up = Self { folders };
        set_up.record(BEGUN)?;
        for folder in &set_up.folders {
            // It stays if it holds anything.
            let _ = fs::remove_dir(folder.join(LOST_AND_FOUND));
        }
        Ok(Some(set_up))
    }

    /// Records that every step has succeeded, once what they wrote is on the disk.
    pub fn finish(self) -> Result<()> {
        rustix::fs::sync();
        self.record(DONE)
    }

    fn record(&self, stage: &[u8]) -> Result<()> {
        for &folder in &self.folders {
            setxattr(folder, ATTRIBUTE, stage, XattrFlags::empty())
                .with_context(|| format!("cannot mark the volume on {}", folder.display()))?;
        }
        rustix::fs::sync();
        Ok(())
    }
}

impl Drop for SetUp<'_> {
    fn drop(&mut self) {
        for folder in &self.folders {
            // A server may read all of its folder, so this is its user's too.
            let path = folder.join(LOST_AND_FOUND);
            let _ = DirBuilder::new().mode(0o700).create(&path);
            let _ =
                folder.metadata().and_then(|top| chown(&path, Some(top.uid()), Some(top.gid())));
        }
    }
}

/// A volume that no set-up has touched has an empty stage.
fn stage(folder: &Path) -> Vec<u8> {
    let mut value = [0; 16];
    let length = getxattr(folder, ATTRIBUTE, &mut value[..]).unwrap_or(0);
    value[..length].to_vec()
}

/// The folders that lead to other volumes, or to the working directory, are init's own work.
fn is_empty(boot: &Boot, folder: &Path) -> Result<bool> {
    let mounted = volumes::folders(boot);
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.ends_with(LOST_AND_FOUND) || mounted.contains(&path.as_path()) {
            continue;
        }
        let mut ours = mounted.iter().copied().chain([crate::bytes::path(&boot.workdir)]);
        if !ours.any(|made| made.starts_with(&path)) || !is_empty(boot, &path)? {
            return Ok(false);
        }
    }
    Ok(true)
}
