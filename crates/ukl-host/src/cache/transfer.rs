//! Entries on their way from one cache to another: a tar archive, compressed with zstd.
//!
//! It has `contents.json`, and a folder `KIND/NAME` for each entry.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Cache, Scratch};
use crate::{Event, Key, interrupt};

const CONTENTS: &str = "contents.json";

const OTHER_PACKAGES: &str = "warning: this cache keeps its own versions of some packages, and \
    will not use what was built from the file's. To take those, run `clean --sources` and import again";

/// The newest format that this release writes and reads.
const VERSION: u32 = 1;

/// Which kinds of entry are worth carrying.
pub struct Portable<'a> {
    /// Those whose names cover all their inputs.
    pub kinds: &'a [&'a str],
    /// Those that depend on `system` as well.
    pub kinds_of_system: &'a [&'a str],
    /// The host's distribution and release.
    pub system: String,
}

#[derive(Serialize, Deserialize)]
struct Contents {
    version: u32,
    system: String,
    /// Each entry's SHA-256, by its kind and then its name.
    entries: BTreeMap<String, BTreeMap<String, String>>,
}

/// An entry of an archive that has been unpacked and found whole.
struct Offer<'a> {
    kind: &'a str,
    name: &'a str,
    source: PathBuf,
    digest: &'a str,
    /// Whether it is from the host's distribution, and so may differ under the same name.
    is_package: bool,
}

impl Cache<'_> {
    /// Writes the archive `file`, and returns its count of entries.
    pub fn export(&self, portable: &Portable, file: &Path) -> Result<usize> {
        let file = std::path::absolute(file)?;
        let mut draft = tempfile::Builder::new();
        let draft = draft.permissions(Permissions::from_mode(0o666));
        let draft = draft.tempfile_in(file.parent().unwrap_or(&file))?;
        let mut encoder = zstd::Encoder::new(draft.as_file(), 0)?;
        encoder.include_checksum(true)?;
        let mut archive = tar::Builder::new(encoder);
        archive.follow_symlinks(false);

        let system = portable.system.clone();
        let mut contents = Contents { version: VERSION, system, entries: BTreeMap::new() };
        for &kind in portable.kinds.iter().chain(portable.kinds_of_system) {
            for entry in fs::read_dir(self.entries_of(kind)).into_iter().flatten() {
                interrupt::check()?;
                let path = entry?.path();
                let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
                // Another command may have trimmed the cache since it was listed.
                if !self.hold(&path)? {
                    continue;
                }
                archive
                    .append_dir_all(Path::new(kind).join(&name), &path)
                    .with_context(|| format!("cannot add {}", path.display()))?;
                contents.entries.entry(kind.into()).or_default().insert(name, digest(&path)?);
            }
        }
        let count = contents.entries.values().map(BTreeMap::len).sum();
        ensure!(count > 0, "the cache has nothing to export; build something first");

        let listing = NamedTempFile::new()?;
        serde_json::to_writer(&listing, &contents)?;
        archive.append_path_with_name(listing.path(), CONTENTS)?;
        archive.into_inner()?.finish()?;
        draft.persist(&file)?;
        Ok(count)
    }

    /// Adds what the archive `file` has and the cache lacks, and returns the count of those entries.
    /// If any is damaged, none is added.
    pub fn import(&self, portable: &Portable, file: &Path) -> Result<usize> {
        let (work, _lock) = self.workspace("import", "Importing")?;
        let unpacked = Scratch::new(work.join("archive"))?;
        let mut archive = tar::Archive::new(zstd::Decoder::new(File::open(file)?)?);
        archive.set_preserve_permissions(true);
        archive
            .unpack(unpacked.path())
            .context("it is cut short, or is not from `cache export`")?;

        let contents = fs::read(unpacked.path().join(CONTENTS)).context("it has no list")?;
        let contents: serde_json::Value = serde_json::from_slice(&contents)?;
        ensure!(contents["version"] == VERSION, "it is from a newer release of ukl");
        let Contents { system, entries, .. } = serde_json::from_value(contents)?;

        let mut offers = Vec::new();
        for (kind, digests) in &entries {
            let is_package = portable.kinds_of_system.contains(&kind.as_str());
            let is_for_us = portable.kinds.contains(&kind.as_str())
                || (is_package && system == portable.system);
            for (name, expected) in digests.iter().filter(|_| is_for_us) {
                let source = unpacked.path().join(kind).join(name);
                let is_whole = is_entry_name(name, kind) && digest(&source)? == *expected;
                ensure!(is_whole, "{name} is damaged");
                offers.push(Offer { kind, name, source, digest: expected, is_package });
            }
        }

        let mut count = 0;
        let mut has_other_packages = false;
        for offer in offers {
            let entry = self.entries_of(offer.kind).join(offer.name);
            // A build may be making it.
            let _lock = self.lock(offer.name, "Importing")?;
            if !self.hold(&entry)? {
                self.admit(&offer.source, &entry)?;
                self.note_use(&entry)?;
                self.additions.fetch_add(1, Relaxed);
                count += 1;
            } else if offer.is_package {
                has_other_packages |= digest(&entry)? != offer.digest;
            }
        }
        if has_other_packages {
            self.progress.event(Event::Note(OTHER_PACKAGES));
        }
        Ok(count)
    }
}

fn is_entry_name(name: &str, kind: &str) -> bool {
    let key = name.strip_prefix(kind).and_then(|rest| rest.strip_prefix('-'));
    key.is_some_and(|key| key.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

fn digest(entry: &Path) -> Result<String> {
    Ok(Key::default().with_content(entry)?.sha256())
}
