//! Build results, stored outside the checkout under the hash of their inputs.
//!
//! An entry is made in a folder of another name and then renamed, so it is whole or absent.
//! A lock per entry makes a second build wait for the first and use its result.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use crate::{Event, Job, Key, Progress, files, interrupt};

/// The variable that moves the cache.
pub const DIR_VARIABLE: &str = "UKL_CACHE_DIR";

/// The folders that the cache makes. It never removes anything else.
const AREAS: [&str; 3] = ["store", "work", "logs"];

/// Beyond this many of a kind, entries go once they have been unused for [`KEEP_FOR`].
const KEEP: usize = 16;
const KEEP_FOR: Duration = Duration::from_secs(6 * 3600);

/// The same limit, for logs.
const KEEP_LOGS: usize = 200;

/// How often a build that waits for a lock tries again.
const LOCK_POLL: Duration = Duration::from_millis(50);

/// The cache, open. While it is, no other process can clear it.
pub struct Cache<'a> {
    root: PathBuf,
    progress: &'a dyn Progress,
    /// Every process that has the cache open shares a lock on this file.
    in_use: File,
}

impl<'a> Cache<'a> {
    /// Opens the user's cache.
    pub fn open(progress: &'a dyn Progress) -> Result<Self> {
        Self::open_at(&default_root()?, progress)
    }

    /// Opens the cache at `root`.
    pub fn open_at(root: &Path, progress: &'a dyn Progress) -> Result<Self> {
        let root = std::path::absolute(root)?;
        ensure!(
            suits_kbuild(&root),
            "the cache cannot be at {}: Kbuild needs a path of ASCII letters, digits and `/._-`. \
             Set {DIR_VARIABLE} to one",
            root.display()
        );
        files::create_dir(&root.join("locks"))?;
        let in_use = File::create(root.join("locks/cache"))?;
        in_use.lock_shared()?;
        Ok(Self { root, progress, in_use })
    }

    /// Where the cache is.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where events go.
    pub fn progress(&self) -> &'a dyn Progress {
        self.progress
    }

    /// The entry for `key`, which `make` fills if it is missing.
    pub fn entry(
        &self,
        kind: &str,
        key: Key,
        title: &str,
        make: impl FnOnce(&Job, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let name = format!("{kind}-{}", key.finish());
        let entries = self.entries_of(kind);
        let entry = entries.join(&name);
        if !entry.exists() {
            let _lock = self.lock(&name, title)?;
            // Another build may have made it while this one waited.
            if !entry.exists() {
                let partial = Scratch::new(self.root.join("work").join(format!("{name}.partial")))?;
                self.stage(&name, title, |job| make(job, partial.path()))?;
                files::create_dir(&entries)?;
                // A crash of the host must not leave a whole name on files that are not.
                sync_files(partial.path())?;
                files::rename(partial.path(), &entry)?;
                prune(&entries, KEEP);
            }
        }
        // Pruning takes this for the time of its last use.
        File::open(&entry)?.set_modified(SystemTime::now())?;
        Ok(entry)
    }

    /// Runs a stage whose result is not an entry.
    pub fn stage<T>(
        &self,
        name: &str,
        title: &str,
        work: impl FnOnce(&Job) -> Result<T>,
    ) -> Result<T> {
        Job::stage(title, self.log_path(name), self.progress, work)
    }

    /// A folder that lasts from build to build, and the lock that guards it.
    pub fn workspace(&self, name: &str, title: &str) -> Result<(PathBuf, File)> {
        let lock = self.lock(&format!("work-{name}"), title)?;
        let path = self.root.join("work").join(name);
        files::create_dir(&path)?;
        Ok((path, lock))
    }

    /// The path for a log. Old logs make way for it.
    pub fn log_path(&self, name: &str) -> PathBuf {
        prune(&self.root.join("logs"), KEEP_LOGS);
        self.root.join("logs").join(format!("{name}.log"))
    }

    /// Removes the entries of these kinds, or with `None` everything.
    pub fn clear(&self, kinds: Option<&[&str]>) -> Result<()> {
        self.in_use.unlock()?;
        if let Err(TryLockError::WouldBlock) = self.in_use.try_lock() {
            bail!("another build is using {}", self.root.display());
        }
        let paths: Vec<_> = match kinds {
            Some(kinds) => kinds.iter().map(|kind| self.entries_of(kind)).collect(),
            None => AREAS.iter().map(|area| self.root.join(area)).collect(),
        };
        for path in paths {
            self.discard(&path)?;
        }
        Ok(self.in_use.lock_shared()?)
    }

    /// The folder that holds the entries of one kind.
    fn entries_of(&self, kind: &str) -> PathBuf {
        self.root.join("store").join(kind)
    }

    /// Moves `path` away first, so that an interrupted removal leaves no partial entry.
    fn discard(&self, path: &Path) -> Result<()> {
        let trash = self.root.join("locks/trash");
        files::remove(&trash)?;
        if path.exists() {
            files::rename(path, &trash)?;
        }
        files::remove(&trash)
    }

    /// Takes the lock called `name`. If it must wait, it says so once.
    fn lock(&self, name: &str, title: &str) -> Result<File> {
        let file = File::create(self.root.join("locks").join(name))?;
        let mut told = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => {
                    return Err(error).context("cannot lock the cache");
                }
                Err(TryLockError::WouldBlock) if !told => {
                    self.progress
                        .event(Event::Note(&format!("Waiting for another build: {title}")));
                    told = true;
                }
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_POLL),
            }
            interrupt::check()?;
        }
    }
}

/// A new, empty folder that is removed on drop.
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes the folder, replacing what a killed build left there.
    pub fn new(path: PathBuf) -> Result<Self> {
        files::remove(&path)?;
        files::create_dir(&path)?;
        Ok(Self(path))
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = files::remove(&self.0);
    }
}

fn sync_files(dir: &Path) -> Result<()> {
    for file in files::list(dir)? {
        File::open(dir.join(file))?.sync_all()?;
    }
    Ok(())
}

/// Removes all but the `keep` newest things in `dir`, sparing any in recent use.
fn prune(dir: &Path, keep: usize) {
    let Ok(listing) = fs::read_dir(dir) else { return };
    let mut by_last_use = Vec::new();
    for entry in listing.flatten() {
        if let Ok(last_use) = entry.metadata().and_then(|metadata| metadata.modified()) {
            by_last_use.push((last_use, entry.path()));
        }
    }
    by_last_use.sort();
    for (last_use, path) in by_last_use.iter().rev().skip(keep) {
        let is_stale = last_use.elapsed().is_ok_and(|age| age > KEEP_FOR);
        // It moves first, so that an interrupted removal leaves no partial entry.
        let trash = path.with_extension("old");
        if is_stale && fs::rename(path, &trash).is_ok() {
            let _ = files::remove(&trash);
        }
    }
}

fn suits_kbuild(path: &Path) -> bool {
    path.as_os_str()
        .as_bytes()
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
}

/// The user's choice, or else the usual folder if Kbuild can use it, or else one in /var/tmp.
fn default_root() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable(DIR_VARIABLE) {
        return Ok(chosen);
    }
    let usual = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    if let Some(usual) = usual.filter(|path| suits_kbuild(path)) {
        return Ok(usual.join("ukl"));
    }

    let user = rustix::process::geteuid().as_raw();
    let fallback = PathBuf::from(format!("/var/tmp/ukl-{user}"));
    DirBuilder::new().recursive(true).mode(0o700).create(&fallback)?;
    ensure!(
        fs::symlink_metadata(&fallback)?.uid() == user,
        "{} belongs to another user. Set {DIR_VARIABLE}",
        fallback.display()
    );
    Ok(fallback)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::Silent;

    #[test]
    fn builds_at_once_share_one_result() {
        let dir = tempfile::tempdir().unwrap();
        let builds = AtomicUsize::new(0);
        let build = || {
            let cache = Cache::open_at(dir.path(), &Silent).unwrap();
            let make = |_: &Job, out: &Path| {
                builds.fetch_add(1, Ordering::SeqCst);
                thread::sleep(Duration::from_millis(100));
                files::write(&out.join("file"), "whole")
            };
            let entry = cache.entry("kind", Key::default(), "test", make).unwrap();
            assert_eq!(files::read_text(&entry.join("file")).unwrap(), "whole");
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(build);
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }

    #[test]
    fn a_failed_build_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open_at(dir.path(), &Silent).unwrap();
        let fail = |_: &Job, out: &Path| {
            files::write(&out.join("half"), "")?;
            bail!("no")
        };
        assert!(cache.entry("kind", Key::default(), "test", fail).is_err());

        let entry = cache.entry("kind", Key::default(), "test", |_, _| Ok(())).unwrap();
        assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
    }

    #[test]
    fn clearing_waits_its_turn_and_spares_other_files() {
        let dir = tempfile::tempdir().unwrap();
        files::write(&dir.path().join("mine"), "").unwrap();
        let cache = Cache::open_at(dir.path(), &Silent).unwrap();
        let entry = cache.entry("kind", Key::default(), "test", |_, _| Ok(())).unwrap();

        let other = Cache::open_at(dir.path(), &Silent).unwrap();
        assert!(cache.clear(None).unwrap_err().to_string().contains("another build"));
        drop(other);
        // A child that another test has forked shares the lock until it execs.
        while cache.clear(None).is_err() {}
        assert!(!entry.exists() && dir.path().join("mine").exists());
    }

    #[test]
    fn a_path_that_kbuild_refuses_is_named() {
        let error = Cache::open_at(Path::new("/a b"), &Silent).err().unwrap();
        assert!(error.to_string().contains("/a b"));
    }
}
