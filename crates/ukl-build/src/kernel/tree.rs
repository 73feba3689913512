//! The patched source tree, which lasts from build to build.
//!
//! Only files whose content must change are written, so Kbuild recompiles no more than an
//! edit needs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ukl_host::cache::Scratch;
use ukl_host::process::command;
use ukl_host::{Job, Key, files};

use super::lean;
use super::reviewed::{REVIEWED_HEADER, Review, ReviewedList};
use crate::sources::{Fetched, require_series};

/// A folder of files that we add to Linux.
pub struct NewFiles {
    /// Its path in the checkout.
    pub in_checkout: &'static str,
    /// The folder of Linux that its files go to.
    pub in_linux: &'static str,
}

/// Every folder of files that we add to Linux.
pub const NEW_FILES: [NewFiles; 4] = [
    NewFiles { in_checkout: "kernel/src", in_linux: OUR_FOLDER },
    NewFiles { in_checkout: "kernel/include/asm", in_linux: "arch/x86/include/asm" },
    NewFiles { in_checkout: "kernel/include/linux", in_linux: "include/linux" },
    NewFiles { in_checkout: "kernel/include/uapi", in_linux: "include/uapi" },
];

/// The folder of Linux in which every file is ours.
pub const OUR_FOLDER: &str = "arch/x86/ukl";

/// A workspace's folders for the tree, and for the stock copies of the files that are patched.
const SOURCE: &str = "source";
const ORIGINALS: &str = "originals";

/// Where the patches are in the checkout.
const PATCH_FOLDER: &str = "kernel/patches";

/// Where an application's own kernel code goes.
pub const APP_FOLDER: &str = "arch/x86/ukl/app";

/// Linux with our changes.
pub struct Tree {
    pub path: PathBuf,
    /// Says which shortcuts are off in it.
    pub review: Review,
}

/// The patch series of the checkout at `root`, in order.
pub fn patches(root: &Path) -> Result<Vec<PathBuf>> {
    let dir = root.join(PATCH_FOLDER);
    Ok(files::list(&dir)?.into_iter().map(|name| dir.join(name)).collect())
}

/// Applies one of the series to the Linux in `dir`.
///
/// Its lines may have moved, but all of its context must match. With fuzz, a hook could land beside
/// code that a point release has changed, or in another place that looks the same.
pub fn apply_patch(job: &Job, dir: &Path, patch: &Path) -> Result<()> {
    let mut apply = command("patch");
    apply.args(["-p1", "--fuzz=0", "--batch", "--forward"]);
    apply.args(["--no-backup-if-mismatch", "--reject-file=-", "-i"]).arg(patch);
    job.run(apply.current_dir(dir))
        .with_context(|| format!("{} does not apply to this source", patch.display()))
}

/// Adds the files that [`prepare`] puts into the source.
pub fn add_changes(mut key: Key, app_sources: &[PathBuf]) -> Result<Key> {
    for source in app_sources {
        let name = source.file_name().unwrap_or_default();
        key = key.with(name.as_encoded_bytes()).with(files::read(source)?);
    }
    for folder in NEW_FILES {
        key = crate::assets::add_to(key, folder.in_checkout);
    }
    Ok(crate::assets::add_to(key, PATCH_FOLDER))
}

/// Brings the tree in `work` up to date with the files in `ours`.
pub fn prepare(
    job: &Job,
    source: &Fetched,
    ours: &Path,
    reviewed: &ReviewedList,
    work: &Path,
    app_sources: &[PathBuf],
) -> Result<Tree> {
    let tree = unpack(job, source, work)?;

    // Every file that differs from stock Linux is made afresh, beside the tree.
    let originals = save_originals(&tree, ours, work)?;
    let wanted = Scratch::new(work.join("changed"))?;
    files::copy_tree(&originals, wanted.path())?;
    for patch in patches(ours)? {
        apply_patch(job, wanted.path(), &patch)?;
    }
    for folder in NEW_FILES {
        files::copy_tree(&ours.join(folder.in_checkout), &wanted.path().join(folder.in_linux))?;
    }
    add_app_sources(app_sources, &wanted.path().join(APP_FOLDER))?;
    let review = review(reviewed, work)?;
    files::write(&wanted.path().join(REVIEWED_HEADER), review.header())?;

    update_tree(&tree, wanted.path())?;
    Ok(Tree { path: tree, review })
}

/// Returns the tree in `work`, after unpacking it if it is not there yet.
pub fn unpack(job: &Job, source: &Fetched, work: &Path) -> Result<PathBuf> {
    let tree = work.join(SOURCE);
    if !tree.exists() {
        lean::unpack(job, source, &tree)?;
    }
    if let Err(error) = check_version(&tree) {
        files::remove(&tree)?;
        return Err(error);
    }
    Ok(tree)
}

/// Compares `reviewed` with the tree in `work`, as it was before any patch.
pub fn review(reviewed: &ReviewedList, work: &Path) -> Result<Review> {
    let folders = [work.join(ORIGINALS), work.join(SOURCE)];
    let read = |name: &str| {
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
        // A file that has gone defines no function.
        path.map_or(Ok(String::new()), |path| files::read_text(&path))
    };
    let makefile = read("Makefile")?;
    let release = format!("{}.{}", series(&makefile)?, make_variable(&makefile, "SUBLEVEL")?);
    reviewed.review(&release, read)
}

/// Saves each file of `tree` before it is first patched, so that every patching can start from
/// the saved one. Returns the folder in `work` that holds them.
fn save_originals(tree: &Path, ours: &Path, work: &Path) -> Result<PathBuf> {
    let originals = work.join(ORIGINALS);
    files::create_dir(&originals)?;
    for name in patched_files(ours)? {
        let in_tree = tree.join(&name);
        let saved = originals.join(&name);
        if saved.exists() || !in_tree.exists() {
            continue;
        }
        // The rename keeps an interrupted copy from passing as the original.
        let partial = work.join("saving");
        files::copy(&in_tree, &partial)?;
        files::create_dir(saved.parent().unwrap_or(&originals))?;
        files::rename(&partial, &saved)?;
    }
    Ok(originals)
}

/// Gives `tree` the files in `wanted`, and removes any other file from [`OUR_FOLDER`], where a
/// header that has left the checkout could be included in place of the one that has replaced it.
fn update_tree(tree: &Path, wanted: &Path) -> Result<()> {
    let our_folder = tree.join(OUR_FOLDER);
    files::create_dir(&our_folder)?;
    for name in files::list(&our_folder)? {
        if !wanted.join(OUR_FOLDER).join(&name).is_file() {
            files::remove(&our_folder.join(name))?;
        }
    }
    for name in files::list(wanted)? {
        files::update(&tree.join(&name), &files::read(&wanted.join(&name))?)?;
    }
    Ok(())
}

/// Copies the application's kernel code to `dir`, with a Makefile. The C files get names of our
/// choosing, because Kbuild would take some characters in the user's as syntax.
fn add_app_sources(sources: &[PathBuf], dir: &Path) -> Result<()> {
    let mut makefile =
        String::from("ccflags-y := -Wno-missing-prototypes -Wno-missing-declarations\n");
    for (index, source) in sources.iter().enumerate() {
        match source.extension().and_then(OsStr::to_str) {
            Some("c") => {
                files::write(&dir.join(format!("app{index}.c")), with_line_marker(source)?)?;
                makefile += &format!("obj-y += app{index}.o\n");
            }
            Some("h") => files::copy(source, &dir.join(source.file_name().unwrap_or_default()))?,
            _ => bail!("{} is not a C file or a header", source.display()),
        }
    }
    files::write(&dir.join("Makefile"), makefile)
}

/// The text of a C file, after a line that makes the compiler's messages name the user's path.
fn with_line_marker(source: &Path) -> Result<Vec<u8>> {
    let shown_path = source.display().to_string().replace(['\\', '"', '\n'], "?");
    let mut text = format!("#line 1 \"{shown_path}\"\n").into_bytes();
    text.extend(files::read(source)?);
    Ok(text)
}

/// The files of Linux that the patches change.
fn patched_files(ours: &Path) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for patch in patches(ours)? {
        let text = files::read_text(&patch)?;
        names.extend(text.lines().filter_map(|line| line.strip_prefix("--- a/")).map(Into::into));
    }
    Ok(names)
}

/// Refuses a tree that is not of the series that the patches are for.
fn check_version(tree: &Path) -> Result<()> {
    let makefile = files::read_text(&tree.join("Makefile")).unwrap_or_default();
    require_series("Linux", &series(&makefile)?, "6.12")
}

/// The series, such as `6.12`, of the Linux whose top Makefile this is.
fn series(makefile: &str) -> Result<String> {
    let major = make_variable(makefile, "VERSION")?;
    let minor = make_variable(makefile, "PATCHLEVEL")?;
    Ok(format!("{major}.{minor}"))
}

fn make_variable<'a>(makefile: &'a str, name: &str) -> Result<&'a str> {
    let assignment = format!("{name} = ");
    let value = makefile.lines().find_map(|line| line.strip_prefix(&assignment));
    value.context("the source is not Linux")
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::SystemTime;

    use tempfile::TempDir;
    use ukl_host::{Cache, Silent};

    use super::*;

    /// A folder with these files, each of which holds its own name.
    fn folder_with(names: &[&str]) -> TempDir {
        let folder = TempDir::new().unwrap();
        for name in names {
            files::write(&folder.path().join(name), name).unwrap();
        }
        folder
    }

    /// Patches a file that holds `text`, and returns what it holds then.
    fn with_hook(text: &str) -> Result<String> {
        let folder = TempDir::new()?;
        let file = folder.path().join("a.c");
        let patch = folder.path().join("hook.patch");
        files::write(&file, text)?;
        files::write(&patch, "--- a/a.c\n+++ b/a.c\n@@ -2,4 +2,5 @@\n a\n b\n+hook\n c\n d\n")?;

        let cache = Cache::open_at(&folder.path().join("cache"), &Silent)?;
        cache.stage("patch", "Patching", |job| apply_patch(job, folder.path(), &patch))?;
        files::read_text(&file)
    }

    #[test]
    fn a_hook_may_move_but_its_context_may_not_change() {
        assert_eq!(with_hook("1\n2\n3\na\nb\nc\nd\n").unwrap(), "1\n2\n3\na\nb\nhook\nc\nd\n");
        let refusal = with_hook("1\nchanged\nb\nc\nd\n").unwrap_err().to_string();
        assert!(refusal.ends_with("hook.patch does not apply to this source"), "{refusal}");
    }

    #[test]
    fn our_stale_files_are_removed_and_those_of_linux_stay() {
        let tree = folder_with(&[
            "arch/x86/Kbuild",
            "arch/x86/ukl/app/app0.c",
            "arch/x86/ukl/wire.h",
            "include/linux/fs.h",
        ]);
        let wanted = folder_with(&["arch/x86/ukl/net/wire.h", "include/linux/ukl.h"]);

        update_tree(tree.path(), wanted.path()).unwrap();

        let expected = [
            "arch/x86/Kbuild",
            "arch/x86/ukl/net/wire.h",
            "include/linux/fs.h",
            "include/linux/ukl.h",
        ];
        assert_eq!(files::list(tree.path()).unwrap(), expected.map(PathBuf::from));
    }

    #[test]
    fn a_file_that_is_up_to_date_keeps_its_time() {
        let name = "arch/x86/ukl/mode.c";
        let tree = folder_with(&[name]);
        let path = tree.path().join(name);
        File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

        update_tree(tree.path(), folder_with(&[name]).path()).unwrap();

        assert_eq!(path.metadata().unwrap().modified().unwrap(), SystemTime::UNIX_EPOCH);
    }
}
