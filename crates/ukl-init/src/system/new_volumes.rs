//! What a volume gets the first time that it is used: its first files, an owner, and the
//! application's set-up.
//!
//! An attribute of the volume's top folder says how far the set-up has come. A file there would
//! make `initdb` and its like refuse the folder.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use ukl_protocol::Boot;

use super::accounts::User;
use super::volumes::{self, LOST_AND_FOUND};

const ATTRIBUTE: &str = "trusted.ukl.setup";
const BEGUN: &[u8] = b"begun";
const DONE: &[u8] = b"done";

/// Gives each empty volume what the root has in its place. One that is then root's becomes `user`'s.
pub fn fill(boot: &Boot, user: Option<&User>) -> Result<()> {
    let mut empty = Vec::new();
    for folder in volumes::folders(boot) {
        empty.extend(is_empty(boot, folder)?.then_some(folder));
    }
    for folder in empty {
        volumes::give_first_contents(folder)?;
        if let Some(user) = user
            && folder.metadata()?.uid() == 0
        {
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
    pub fn begin(boot: &'a Boot, mut warnings: impl Write) -> Result<Option<Self>> {
        if boot.setup.is_empty() {
            return Ok(None);
        }
        let folders = volumes::folders(boot);
        let mut new = Vec::new();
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
            new.extend((is_empty && stage != DONE).then_some(folder));
        }
        if new != folders {
            for folder in new.iter().map(|folder| folder.display()) {
                writeln!(warnings, "ukl: {folder} is not set up, since another volume is not new")?;
            }
            return Ok(None);
        }

        let set_up = Self { folders };
        set_up.record(BEGUN)?;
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

/// A volume that no set-up has touched has an empty stage.
fn stage(folder: &Path) -> Vec<u8> {
    let mut value = [0; 16];
    let length = getxattr(folder, ATTRIBUTE, &mut value[..]).unwrap_or(0);
    value[..length].to_vec()
}

/// The folders that lead to other mounts, or to the working directory, are init's own work.
fn is_empty(boot: &Boot, folder: &Path) -> Result<bool> {
    if volumes::is_half_filled(folder) {
        return Ok(true);
    }
    let mut mounted = volumes::folders(boot);
    mounted.extend(boot.shares.iter().map(|share| crate::bytes::path(&share.target)));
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
