//! Growing a volume, and copying in and out, with e2fsprogs and without root.
//!
//! Each works on a copy beside the image, so a failure or a kill leaves the volume as it was.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;
use ukl_host::interrupt;
use ukl_host::process::{command, output};
use ukl_image::{Links, Tree};
use ukl_manifest::Size;

use super::debugfs::Script;
use super::{e2fsprogs, lock, read, write};

/// A checked copy of a volume, which stays locked meanwhile.
struct Draft {
    image: PathBuf,
    copy: NamedTempFile,
    original: File,
}

/// Enlarges a volume.
pub fn grow(image: &Path, size: Size) -> Result<()> {
    let draft = Draft::of(image)?;
    let old = Size(draft.original.metadata()?.len());
    ensure!(size > old, "{} has {old} already, and a volume can only grow", image.display());
    draft.copy.as_file().set_len(size.0)?;
    output(&mut e2fsprogs("resize2fs", &[], draft.copy.path())?)?;
    draft.commit()
}

/// Copies the file or folder `host` to the path `inside` the volume, which must be free. With a
/// slash at its end, that is a folder for a file to go into. The copy gets the `owner`.
pub fn copy_in(image: &Path, host: &Path, inside: &Path, owner: (u32, u32)) -> Result<()> {
    let draft = Draft::of(image)?;
    let is_folder = inside.as_os_str().as_bytes().ends_with(b"/");
    let mut inside = within_volume(inside)?;
    if is_folder && !host.is_dir() {
        inside.extend(host.file_name());
    }

    let mut tree = Tree::default();
    tree.add(host, &inside, Links::Keep)?;
    tree.nodes_mut().for_each(|node| node.meta.owner = owner);
    if inside.parent().is_none() {
        // A copy of a whole volume has one too, and every volume keeps its own.
        let lost_and_found = Path::new("/lost+found");
        if tree.list(lost_and_found).is_empty() {
            tree.remove(lost_and_found)?;
        }
        let taken = read::names_in_root(draft.copy.path())?;
        if let Some(path) = taken.iter().find(|path| tree.get(path).is_some()) {
            bail!("the volume has {} already", path.display());
        }
        let is_empty =
            taken.iter().all(|path| path == lost_and_found || path.file_name().is_none());
        if is_empty && owner != (0, 0) {
            write::give_root(draft.copy.path(), owner, fs::metadata(host)?.mode())?;
        }
    } else {
        ensure!(!draft.has(&inside)?, "the volume has {} already", inside.display());
    }

    let top = draft.first_missing(&inside)?;
    let written = write::write(&tree, top, draft.copy.path());
    written.with_context(|| format!("cannot copy in {}", host.display()))?;
    draft.commit()
}

/// Copies the file or folder at the path `inside` the volume to `host`, which must be free.
pub fn copy_out(image: &Path, inside: &Path, host: &Path) -> Result<()> {
    ensure!(fs::symlink_metadata(host).is_err(), "{} exists already", host.display());
    let draft = Draft::of(image)?;
    let inside = within_volume(inside)?;
    ensure!(draft.has(&inside)?, "the volume has no {}", inside.display());

    let host = std::path::absolute(host)?;
    let parent = host.parent().unwrap_or(&host);
    let contents = tempfile::TempDir::with_prefix_in(".ukl-", parent);
    let contents = contents.with_context(|| format!("cannot write {}", host.display()))?;

    let top = Path::new("/top");
    read::read(draft.copy.path(), &inside, top, contents.path())?.save(top, &host)
}

impl Draft {
    fn of(image: &Path) -> Result<Self> {
        let original = lock(image)?;
        let image = fs::canonicalize(image)?;
        let copy = NamedTempFile::with_prefix_in(".ukl-", image.parent().unwrap_or(&image));
        let copy = copy.with_context(|| format!("cannot write beside {}", image.display()))?;
        let mut cp = command("cp");
        output(
            cp.args(["--reflink=auto", "--preserve=mode,ownership"]).arg(&image).arg(copy.path()),
        )?;
        let draft = Self { image, copy, original };
        // This replays the journal of a guest that was killed.
        draft.check("-p")?;
        Ok(draft)
    }

    fn check(&self, how: &str) -> Result<()> {
        let report = e2fsprogs("e2fsck", &["-f", how], self.copy.path())?.output()?;
        interrupt::check()?;
        let shown = self.image.display();
        let text = String::from_utf8_lossy(&report.stdout);
        // Status 1 means that it has mended something.
        ensure!(matches!(report.status.code(), Some(0 | 1)), "{shown} needs `e2fsck`:\n{text}");
        Ok(())
    }

    fn has(&self, path: &Path) -> Result<bool> {
        let found = Script::of("imap", &[path.as_ref()]).run(self.copy.path()).is_ok();
        interrupt::check()?;
        Ok(found)
    }

    /// The highest of `path` and its folders that the volume lacks, or else `path`.
    fn first_missing<'p>(&self, mut path: &'p Path) -> Result<&'p Path> {
        while let Some(parent) = path.parent()
            && !self.has(parent)?
        {
            path = parent;
        }
        Ok(path)
    }

    fn commit(self) -> Result<()> {
        self.check("-n")?;
        self.copy.as_file().sync_all()?;
        self.copy.persist(&self.image)?;
        Ok(File::open(self.image.parent().unwrap_or(&self.image))?.sync_all()?)
    }
}

fn within_volume(path: &Path) -> Result<PathBuf> {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    ensure!(!climbs, "the path {} in the volume must not have `..`", path.display());
    Ok(Path::new("/").join(path).components().collect())
}
