//! Keeping the cache within its size, by removing what is least recently used and not in use.
//!
//! An *item* is an entry or a workspace. Each process lists the items that it uses in a file of
//! `users`, which it keeps locked. Each item's size is noted in `sizes`, so it is measured once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use crate::files;

/// A file this large may be in several items, as a hard link, and is counted once.
const LARGE: u64 = 1 << 20;

/// This process's claim on the items that it uses.
pub struct User {
    root: PathBuf,
    list: NamedTempFile,
}

/// The disk space of an item, in bytes.
#[derive(Default, Serialize, Deserialize)]
struct Size {
    /// For a workspace, which changes, the use after which it was measured.
    last_use: Option<SystemTime>,
    small_files: u64,
    /// By inode.
    large_files: BTreeMap<u64, u64>,
}

/// The disk space of several items.
#[derive(Default)]
struct Space {
    bytes: u64,
    /// How many of them hold each large file, by inode.
    holders: HashMap<u64, usize>,
}

impl Space {
    fn add(&mut self, size: &Size) {
        self.bytes += size.small_files;
        for (&inode, &bytes) in &size.large_files {
            let holders = self.holders.entry(inode).or_default();
            if *holders == 0 {
                self.bytes += bytes;
            }
            *holders += 1;
        }
    }

    fn remove(&mut self, size: &Size) {
        let mut freed = size.small_files;
        for (&inode, &bytes) in &size.large_files {
            let holders = self.holders.entry(inode).or_default();
            *holders -= 1;
            if *holders == 0 {
                freed += bytes;
            }
        }
        self.bytes = self.bytes.saturating_sub(freed);
    }
}

struct Item {
    path: PathBuf,
    last_use: SystemTime,
    size: Size,
}

impl User {
    pub fn new(root: &Path) -> Result<Self> {
        files::create_dir(&root.join("users"))?;
        let _turn = take_turn(root)?;
        let list = NamedTempFile::new_in(root.join("users"))?;
        list.as_file().lock()?;
        Ok(Self { root: root.to_owned(), list })
    }

    /// Keeps the item at `path`, which need not exist yet, for as long as this lives.
    pub fn claim(&self, path: &Path) -> Result<()> {
        let _turn = take_turn(&self.root)?;
        let line = format!("{}\n", name_of(path));
        Ok(self.list.as_file().write_all(line.as_bytes())?)
    }

    /// Has the item at `path` measured again.
    pub fn forget_size(&self, path: &Path) -> Result<()> {
        files::remove(&self.note_for(path))
    }

    /// Removes items until the cache has at most `limit` bytes, or only those that are in use.
    pub fn trim(&self, limit: u64) -> Result<()> {
        let mut items = self.items()?;
        items.sort_by_key(|item| item.last_use);
        let mut space = Space::default();
        for item in &items {
            space.add(&item.size);
        }
        for item in &items {
            if space.bytes <= limit {
                break;
            }
            if self.remove_if_unused(&item.path)? {
                space.remove(&item.size);
            }
        }
        Ok(())
    }

    fn items(&self) -> Result<Vec<Item>> {
        let entries = paths_in(&self.root.join("store")).flat_map(|kind| paths_in(&kind));
        let mut items = Vec::new();
        for path in entries.chain(paths_in(&self.root.join("work"))) {
            // Another process may have removed it meanwhile.
            let Ok(last_use) = path.metadata().and_then(|folder| folder.modified()) else {
                continue;
            };
            let version = path.starts_with(self.root.join("work")).then_some(last_use);
            items.push(Item { size: self.size_of(&path, version)?, last_use, path });
        }
        Ok(items)
    }

    /// A note holds for as long as `version` is the same.
    fn size_of(&self, item: &Path, version: Option<SystemTime>) -> Result<Size> {
        let note = self.note_for(item);
        let noted =
            fs::read(&note).ok().and_then(|json| serde_json::from_slice::<Size>(&json).ok());
        if let Some(size) = noted.filter(|size| size.last_use == version) {
            return Ok(size);
        }
        let mut size = Size { last_use: version, ..Size::default() };
        for file in WalkDir::new(item).into_iter().flatten().flat_map(|entry| entry.metadata()) {
            match file.blocks() * 512 {
                bytes @ LARGE.. => drop(size.large_files.insert(file.ino(), bytes)),
                bytes => size.small_files += bytes,
            }
        }
        // An unfinished entry has an extension, and is still growing.
        if item.extension().is_none() {
            files::write(&note, serde_json::to_vec(&size)?)?;
        }
        Ok(size)
    }

    fn remove_if_unused(&self, item: &Path) -> Result<bool> {
        let turn = take_turn(&self.root)?;
        if self.claimed()?.contains(&name_of(item)) {
            return Ok(false);
        }
        // It moves first, so that an interrupted removal leaves no partial entry.
        let trash = self.root.join("work").join(name_of(item)).with_extension("old");
        if item != trash {
            files::remove(&trash)?;
            let _ = fs::rename(item, &trash);
        }
        self.forget_size(item)?;
        drop(turn);
        files::remove(&trash)?;
        Ok(true)
    }

    /// The names of the items that any living process uses.
    fn claimed(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        for path in paths_in(&self.root.join("users")) {
            let Ok(list) = File::open(&path) else { continue };
            if list.try_lock().is_ok() {
                files::remove(&path)?;
            } else {
                names.extend(std::io::read_to_string(list)?.lines().map(String::from));
            }
        }
        Ok(names)
    }

    fn note_for(&self, item: &Path) -> PathBuf {
        self.root.join("sizes").join(name_of(item))
    }
}

/// The lock that keeps a claim and a removal apart.
fn take_turn(root: &Path) -> Result<File> {
    let file = File::create(root.join("locks/users"))?;
    file.lock()?;
    Ok(file)
}

/// An entry has the same name while it is being made.
fn name_of(item: &Path) -> String {
    item.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
