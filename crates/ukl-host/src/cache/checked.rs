//! Which of the user's large files have been found whole, so that each is read only once.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::Cache;
use crate::{Key, files};

/// It holds an empty file for each, whose name stands for that file as it was.
pub(super) const FOLDER: &str = "checked";

/// A smaller file is read every time.
const LARGE: u64 = 1 << 20;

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
        if note.exists() {
            return Ok(true);
        }

        let is_whole = digest(path)? == expected;
        if is_whole && file.size() >= LARGE {
            self.prune_now_and_then();
            // Without the note, it is only read again.
            let _ = files::write(&note, "");
        }
        Ok(is_whole)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::fs::File;
    use std::os::unix::fs::{FileExt, symlink};
    use std::thread;
    use std::time::Duration;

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

        assert_eq!(check(&expected), (true, 1));
        assert_eq!(check(&expected), (true, 1));
        assert_eq!(check("another"), (false, 2));

        // A file's times move once in each tick of the kernel.
        thread::sleep(Duration::from_millis(20));
        let file = File::options().write(true).open(&path).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.write_all_at(&[2], 7).unwrap();
        file.set_modified(modified).unwrap();
        assert_eq!(check(&expected), (false, 3));
        assert_eq!(check(&expected), (false, 4));
    }
}
