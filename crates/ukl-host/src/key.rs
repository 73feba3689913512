//! Cache keys: a hash of everything that a stage's result depends on.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::files;

/// A hash under construction. Each part is framed, so parts cannot run together.
#[derive(Clone, Debug, Default)]
pub struct Key(Sha256);

impl Key {
    /// Adds bytes.
    pub fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        self.0.update((part.as_ref().len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Adds a path's name, not what it holds.
    pub fn with_name(self, path: &Path) -> Self {
        self.with(path.as_os_str().as_bytes())
    }

    /// Adds the names, permissions and contents of a file or of everything in a folder.
    pub fn with_content(self, root: &Path) -> Result<Self> {
        self.with_tree(root, |path, _| sha256_of_file(path))
    }

    /// Like [`Key::with_content`], but trusts sizes and times. For trees too big to read.
    pub fn with_metadata(self, root: &Path) -> Result<Self> {
        self.with_tree(root, |_, file| {
            Ok(format!("{} {} {}", file.size(), file.ctime(), file.ctime_nsec()))
        })
    }

    /// Adds the names and permissions in a tree, and what `describe` says of each file.
    fn with_tree(
        mut self,
        root: &Path,
        describe: impl Fn(&Path, &fs::Metadata) -> Result<String>,
    ) -> Result<Self> {
        for entry in files::walk(root) {
            let entry = entry?;
            let metadata = entry.metadata()?;
            self = self.with_name(entry.path().strip_prefix(root)?);
            if metadata.is_symlink() {
                self = self.with_name(&fs::read_link(entry.path())?);
            } else if metadata.is_file() {
                self = self.with(metadata.mode().to_le_bytes());
                self = self.with(describe(entry.path(), &metadata)?);
            }
        }
        Ok(self)
    }

    /// The key, as 20 hexadecimal digits.
    pub fn finish(self) -> String {
        self.sha256()[..20].to_owned()
    }

    /// The whole hash, in hexadecimal.
    pub fn sha256(self) -> String {
        format!("{:x}", self.0.finalize())
    }
}

/// A file's SHA-256, in hexadecimal.
pub fn sha256_of_file(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hash))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{:x}", hash.finalize()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_do_not_run_together() {
        let key = |first, second| Key::default().with(first).with(second).finish();
        assert_ne!(key("ab", "c"), key("a", "bc"));
    }

    #[test]
    fn a_tree_is_known_by_its_content_not_its_place() {
        let key = |name: &str, text: &str| {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(name), text).unwrap();
            fs::create_dir(dir.path().join(".git")).unwrap();
            fs::write(dir.path().join(".git/HEAD"), dir.path().as_os_str().as_bytes()).unwrap();
            Key::default().with_content(dir.path()).unwrap().finish()
        };
        assert_eq!(key("a", "1"), key("a", "1"));
        assert_ne!(key("a", "1"), key("a", "2"));
        assert_ne!(key("a", "1"), key("b", "1"));
    }
}
