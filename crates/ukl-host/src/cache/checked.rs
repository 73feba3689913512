//! Which of the user's large files have been found whole, so that they need not be read again.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};

use super::Cache;
use crate::{Key, files};

/// The folder of notes. A note is empty, and its name stands for a file as it was when it passed.
pub(super) const FOLDER: &str = "checked";

/// A smaller file is read every time.
const LARGE: u64 = 1 << 20;

/// The steps in which a file's times move: usually, and on a file system that keeps only seconds.
const TICK: Duration = Duration::from_millis(10);
const COARSE_TICK: Duration = Duration::from_secs(2);

impl Cache<'_> {
    /// Whether `digest` gives `expected` for the file at `path`. If it has done so before, and the
    /// file has not been touched since, it is not called.
    pub fn has_digest(
        &self,
        path: &Path,
        expected: &str,
        digest: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<bool> {
        let file = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        let identity = (file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec());
        let key = Key::default().with(format!("{identity:?}")).with(expected);
        let note = self.root.join(FOLDER).join(key.finish());
        // Notes are pruned by their last use.
        if self.note_use(&note).is_ok() {
            return Ok(true);
        }

        let is_worth_noting = file.size() >= LARGE && would_show_a_change(&file);
        let is_whole = digest(path)? == expected;
        // A note must not outlive the bytes that it vouches for, if the host crashes.
        if is_whole && is_worth_noting && File::open(path)?.sync_all().is_ok() {
            self.prune_now_and_then();
            // Without the note, it is only read again.
            let _ = files::write(&note, "");
        }
        Ok(is_whole)
    }
}

/// Whether a write from now on would give `file` another change time.
fn would_show_a_change(file: &Metadata) -> bool {
    let changed = UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    let tick = if file.ctime_nsec() == 0 { COARSE_TICK } else { TICK };
    changed + tick < SystemTime::now()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::os::unix::fs::{FileExt, symlink};
    use std::thread;

    use super::*;
    use crate::{Silent, sha256_of_file};

    #[test]
    fn a_large_file_is_read_again_only_once_it_has_changed() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open_at(dir.path(), &Silent).unwrap();
        let (path, link) = (dir.path().join("file"), dir.path().join("link"));
        files::write(&path, vec![1; LARGE as usize]).unwrap();
        symlink(&path, &link).unwrap();
        let expected = sha256_of_file(&path).unwrap();
        let reads = Cell::new(0);
        let check = |expected: &str| {
            let counted = |path: &Path| {
                reads.set(reads.get() + 1);
                sha256_of_file(path)
            };
            (cache.has_digest(&link, expected, counted).unwrap(), reads.get())
        };

        thread::sleep(COARSE_TICK);
        assert_eq!(check(&expected), (true, 1));
        assert_eq!(check(&expected), (true, 1));
        assert_eq!(check("another"), (false, 2));

        let file = File::options().write(true).open(&path).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(&[2], 7).unwrap();
        file.set_modified(modified).unwrap();
        assert_eq!(check(&expected), (false, 3));
        assert_eq!(check(&expected), (false, 4));
    }
}
