//! Growing a volume, and copying in and out, with e2fsprogs and without root.
//!
//! Each works on a copy beside the image, so a failure or a kill leaves the volume as it was.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;
use ukl_host::process::{command, output};
use ukl_host::{files, interrupt};
use ukl_manifest::Size;
use walkdir::{DirEntry, WalkDir};

use super::{e2fsprogs, lock};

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
    output(e2fsprogs("resize2fs")?.arg(draft.copy.path()))?;
    draft.commit()
}

/// Copies the file or folder `host` to the path `inside` the volume, which must be free.
pub fn copy_in(image: &Path, host: &Path, inside: &Path) -> Result<()> {
    let draft = Draft::of(image)?;
    let inside = within_volume(inside)?;
    let into_root = inside.parent().is_none();
    ensure!(into_root || !draft.has(&inside)?, "the volume has {} already", inside.display());

    let mut script = Vec::new();
    let parents: Vec<_> = inside.ancestors().skip(1).collect();
    for parent in parents.into_iter().rev() {
        if !draft.has(parent)? {
            script.extend(line("mkdir", &[parent])?);
        }
    }

    let host = fs::canonicalize(host).with_context(|| format!("cannot read {}", host.display()))?;
    ensure!(host.is_dir() || !into_root, "name the file's path in the volume, such as /dump.rdb");
    // The root exists already, so only what is in the folder is made.
    let min_depth = if into_root { 1 } else { 0 };
    for entry in WalkDir::new(&host).min_depth(min_depth) {
        let entry = entry?;
        let target: PathBuf = inside.iter().chain(entry.path().strip_prefix(&host)?).collect();
        let is_taken = into_root && entry.depth() == 1 && draft.has(&target)?;
        ensure!(!is_taken, "the volume has {} already", target.display());
        script.extend(commands_to_make(&entry, &target)?);
    }
    draft.debugfs(&script).with_context(|| format!("cannot copy in {}", host.display()))?;
    draft.commit()
}

/// The commands with which debugfs makes a copy of `entry` at `target`.
fn commands_to_make(entry: &DirEntry, target: &Path) -> Result<Vec<u8>> {
    let name = Path::new(".").join(target.file_name().unwrap_or_default());
    let kind = entry.file_type();
    let make = if kind.is_dir() {
        line("mkdir", &[&name])?
    } else if kind.is_symlink() {
        line("symlink", &[&name, &fs::read_link(entry.path())?])?
    } else {
        ensure!(kind.is_file(), "{} is not a file or a folder", entry.path().display());
        line("write", &[entry.path(), &name])?
    };
    let enter_parent = line("cd", &[target.parent().unwrap_or(target)])?;
    Ok([enter_parent, make].concat())
}

/// Copies the file or folder at the path `inside` the volume to `host`, which must be free.
pub fn copy_out(image: &Path, inside: &Path, host: &Path) -> Result<()> {
    ensure!(fs::symlink_metadata(host).is_err(), "{} exists already", host.display());
    let draft = Draft::of(image)?;
    let inside = within_volume(inside)?;
    ensure!(draft.has(&inside)?, "the volume has no {}", inside.display());

    let host = std::path::absolute(host)?;
    let staging = tempfile::tempdir_in(host.parent().unwrap_or(&host));
    let staging = staging.with_context(|| format!("cannot write {}", host.display()))?;
    let out = staging.path().join("out");
    files::create_dir(&out)?;
    draft.debugfs(&line("rdump", &[&inside, &out])?)?;
    // The root has no name of its own, so its files land in `out` itself.
    let dumped = inside.file_name().map_or(out.clone(), |name| out.join(name));
    files::rename(&dumped, &host)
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
        let report = e2fsprogs("e2fsck")?.args(["-f", how]).arg(self.copy.path()).output()?;
        interrupt::check()?;
        let shown = self.image.display();
        let text = String::from_utf8_lossy(&report.stdout);
        // Status 1 means that it has mended something.
        ensure!(matches!(report.status.code(), Some(0 | 1)), "{shown} needs `e2fsck`:\n{text}");
        Ok(())
    }

    fn has(&self, path: &Path) -> Result<bool> {
        let found = self.debugfs(&line("stat", &[path])?).is_ok();
        interrupt::check()?;
        Ok(found)
    }

    /// debugfs always succeeds, and tells of a failure only on standard error.
    fn debugfs(&self, script: &[u8]) -> Result<()> {
        let mut input = tempfile::tempfile()?;
        input.write_all(script)?;
        input.rewind()?;
        let mut debugfs = e2fsprogs("debugfs")?;
        let report = debugfs.args(["-w", "-f", "-"]).arg(self.copy.path()).stdin(input).output()?;
        let errors = String::from_utf8_lossy(&report.stderr);
        // The first line is its version. Without root, files that come out are the user's.
        let error = errors.lines().skip(1).find(|line| !line.contains("changing ownership"));
        ensure!(report.status.success() && error.is_none(), "{}", error.unwrap_or("debugfs died"));
        Ok(())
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

/// A command for debugfs, in which a quote stands for itself when it is doubled.
fn line(verb: &str, paths: &[&Path]) -> Result<Vec<u8>> {
    let mut line = verb.as_bytes().to_vec();
    for path in paths {
        let bytes = OsStr::as_bytes(path.as_ref());
        let breaks = bytes.iter().any(|byte| b"\r\n".contains(byte));
        ensure!(!breaks, "{path:?} has a line break in its name");
        let parts: Vec<_> = bytes.split(|&byte| byte == b'"').collect();
        line.extend([&b" \""[..], &parts.join(&b"\"\""[..]), b"\""].concat());
    }
    line.push(b'\n');
    Ok(line)
}
