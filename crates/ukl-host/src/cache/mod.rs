//! Build results, stored outside the checkout under the hash of their inputs.
//!
//! An entry is made in a folder of another name and then renamed, so it is whole or absent.
//! A lock per entry makes a second build wait for the first and use its result.

mod checked;
mod limit;
#[cfg(test)]
mod tests;
mod transfer;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

use self::limit::User;
pub use self::transfer::Portable;
use crate::{Event, Job, Key, Progress, files, interrupt};

/// The variable that moves the cache.
pub const DIR_VARIABLE: &str = "UKL_CACHE_DIR";

/// The variable that sets its size, and the default.
const LIMIT_VARIABLE: &str = "UKL_CACHE_LIMIT";
const DEFAULT_LIMIT: &str = "20G";

/// The variable that forbids downloads.
const OFFLINE_VARIABLE: &str = "UKL_OFFLINE";

/// The folders that the cache makes. It never removes anything else.
const AREAS: [&str; 5] = ["store", "work", "logs", "sizes", checked::FOLDER];

/// The cache is trimmed when it is closed, and after this many new entries.
const TRIM_INTERVAL: usize = 50;

/// Beyond this many of each, logs and notes of checked files go once they are older than [`KEEP_FOR`].
const KEEP_NEWEST: usize = 200;
const KEEP_FOR: Duration = Duration::from_secs(6 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// How often a build that waits for a lock tries again.
const LOCK_POLL: Duration = Duration::from_millis(50);

/// The cache, open. While it is, no other process can clear it.
pub struct Cache<'a> {
    root: PathBuf,
    progress: &'a dyn Progress,
    /// Every process that has the cache open shares a lock on this file.
    in_use: File,
    user: User,
    /// In bytes.
    limit: u64,
    /// How often it has grown since it was opened.
    additions: AtomicUsize,
    is_offline: AtomicBool,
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
        let offline =
            env::var_os(OFFLINE_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0");
        Ok(Self {
            user: User::new(&root)?,
            root,
            progress,
            in_use,
            limit: chosen_limit()?,
            additions: AtomicUsize::new(0),
            is_offline: offline.into(),
        })
    }

    /// Forbids downloads.
    pub fn go_offline(&self) {
        self.is_offline.store(true, Relaxed);
    }

    /// Whether downloads are forbidden.
    pub fn is_offline(&self) -> bool {
        self.is_offline.load(Relaxed)
    }

    /// Fails if `what`, which the cache lacks, may not be downloaded.
    pub fn require_network(&self, what: &str) -> Result<()> {
        ensure!(!self.is_offline(), "{what} must be downloaded, and ukl is offline");
        Ok(())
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
        let entry = self.entries_of(kind).join(&name);
        if !self.hold(&entry)? {
            let _lock = self.lock(&name, title)?;
            // Another build may have made it while this one waited.
            if !entry.exists() {
                let partial = Scratch::new(self.root.join("work").join(format!("{name}.partial")))?;
                self.stage(&name, title, |job| make(job, partial.path()))?;
                self.admit(partial.path(), &entry)?;
                if self.additions.fetch_add(1, Relaxed) % TRIM_INTERVAL == TRIM_INTERVAL - 1 {
                    self.user.trim(self.limit)?;
                }
            }
        }
        self.note_use(&entry)?;
        Ok(entry)
    }

    /// Whether `entry` exists. From now on no trimming removes it, so a yes stays true.
    fn hold(&self, entry: &Path) -> Result<bool> {
        self.user.claim(entry)?;
        Ok(entry.exists())
    }

    /// Makes the folder `whole` into `entry`, whose lock the caller has.
    fn admit(&self, whole: &Path, entry: &Path) -> Result<()> {
        files::create_parent(entry)?;
        // A crash of the host must not leave a whole name on files that are not.
        sync_files(whole)?;
        self.user.forget_size(entry)?;
        files::rename(whole, entry)
    }

    /// The time of an entry, a workspace or a note is that of its last use.
    fn note_use(&self, path: &Path) -> Result<()> {
        Ok(File::open(path)?.set_modified(SystemTime::now())?)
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
        self.user.claim(&path)?;
        files::create_dir(&path)?;
        self.note_use(&path)?;
        Ok((path, lock))
    }

    /// The path for a log. Old logs make way for it.
    pub fn log_path(&self, name: &str) -> PathBuf {
        self.prune_now_and_then();
        self.root.join("logs").join(format!("{name}.log"))
    }

    /// Pruning looks at every log, so a guest would otherwise start later for each one before it.
    fn prune_now_and_then(&self) {
        let stamp = self.root.join("locks/pruned");
        let last_time = stamp.metadata().and_then(|file| file.modified());
        if last_time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < PRUNE_INTERVAL)) {
            return;
        }
        let _ = File::create(stamp);
        prune(&self.root.join("logs"));
        prune(&self.root.join(checked::FOLDER));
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

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        if self.additions.load(Relaxed) > 0 {
            let _ = self.user.trim(self.limit);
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

fn prune(dir: &Path) {
    let Ok(listing) = fs::read_dir(dir) else { return };
    let mut by_last_use = Vec::new();
    for entry in listing.flatten() {
        if let Ok(last_use) = entry.metadata().and_then(|metadata| metadata.modified()) {
            by_last_use.push((last_use, entry.path()));
        }
    }
    by_last_use.sort();
    for (last_use, path) in by_last_use.iter().rev().skip(KEEP_NEWEST) {
        if last_use.elapsed().is_ok_and(|age| age > KEEP_FOR) {
            let _ = files::remove(path);
        }
    }
}

fn chosen_limit() -> Result<u64> {
    let text = env::var(LIMIT_VARIABLE).unwrap_or(DEFAULT_LIMIT.into());
    let limit = parse_size::Config::new().with_binary().parse_size(&text);
    limit.with_context(|| {
        format!("{LIMIT_VARIABLE} is `{text}`, not a size such as {DEFAULT_LIMIT}")
    })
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
