//! `kernel edit` and `kernel save`: the patches as commits in a Linux tree, and back.
//!
//! The tree is the developer's. No build reads or writes it.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_ukl::{Global, Ui};
use clap::Subcommand;
use ukl_build::kernel::{
    APP_FOLDER, NEW_FILES, REVIEWED_HEADER, ReviewedList, apply_patch, patches,
};
use ukl_host::process::{command, output};
use ukl_host::tools::{self, tool};
use ukl_host::{Cache, Job, files};

use crate::{checkout, review};

/// The commit of Linux as it came.
const BASE: &str = "ukl-base";

/// Records the patches that a tree was made from, so that saving cannot undo later work.
const STAMP: &str = ".git/ukl-checkout";

#[derive(Subcommand)]
pub enum Kernel {
    /// Make a Linux tree with a commit for each patch, and links to our own files
    Edit {
        /// The folder to make
        dir: PathBuf,
    },
    /// Turn the commits of such a tree back into kernel/patches
    Save {
        /// The tree
        dir: PathBuf,
    },
    /// List the functions of Linux that a shortcut stands in for, and that have changed
    Review(review::Review),
}

impl Kernel {
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        global.require(ui, &[tools::for_building(), vec![tool("git", "git")]].concat())?;
        match self {
            Self::Edit { dir } => edit(&dir, global, ui),
            Self::Save { dir } => save(&absolute(dir)?, ui),
            Self::Review(task) => task.run(global, ui),
        }
    }
}

/// Makes the tree under another name, so that `dir` appears only when it is complete.
fn edit(dir: &Path, global: &Global, ui: &Ui) -> Result<()> {
    ensure!(!dir.exists(), "{} exists already", dir.display());
    let cache = Cache::open(ui)?;
    let builder = global.builder(&cache)?;
    let source = builder.linux_source()?;
    let tree = absolute(dir)?;
    let partial = absolute(dir.with_extension("partial"))?;
    ensure!(!partial.exists(), "{} is in the way", partial.display());

    let review = builder.review_linux(&ReviewedList::read(&review::list_path(global))?)?;
    let outcome = cache.stage("kernel-edit", "Making a Linux tree", |job| {
        source.unpack(job, &partial)?;
        commit_patches(job, &partial)?;
        link_our_files(&partial)?;
        files::write(&partial.join(REVIEWED_HEADER), review.header())?;
        files::write(&partial.join(STAMP), stamp()?)?;
        files::rename(&partial, &tree)
    });
    files::remove(&partial)?;
    outcome
}

/// Makes `tree` a repository, with a commit for stock Linux and one for each patch.
fn commit_patches(job: &Job, tree: &Path) -> Result<()> {
    job.run(&mut git(tree, &["init", "-q"]))?;
    job.run(&mut git(tree, &["add", "-Af"]))?;
    job.run(&mut git(tree, &["commit", "-qm", "Linux"]))?;
    job.run(&mut git(tree, &["tag", BASE]))?;

    for patch in patches(&checkout(""))? {
        apply_patch(job, tree, &patch)?;
        let text = files::read_text(&patch)?;
        let message = commit_message(&text).context("a patch has no subject")?;
        job.run(&mut git(tree, &["commit", "-qam", message]))?;
    }
    Ok(())
}

/// The subject and the description at the head of a patch.
fn commit_message(patch: &str) -> Option<&str> {
    let (message, _diff) = patch.strip_prefix("Subject: [PATCH] ")?.split_once("\n---\n")?;
    Some(message)
}

/// Adds our own files as links that git ignores, so an edit to one is an edit to the checkout.
fn link_our_files(tree: &Path) -> Result<()> {
    let mut ignored = format!("/{APP_FOLDER}\n/{REVIEWED_HEADER}\n");
    for folder in NEW_FILES {
        let in_checkout = checkout(folder.in_checkout);
        for name in files::list(&in_checkout)? {
            let in_linux = Path::new(folder.in_linux).join(&name);
            let link = tree.join(&in_linux);
            files::create_dir(link.parent().unwrap_or(tree))?;
            std::os::unix::fs::symlink(in_checkout.join(&name), link)?;
            ignored += &format!("/{}\n", in_linux.display());
        }
    }
    // Kbuild descends into this folder even when there is no application.
    files::write(&tree.join(APP_FOLDER).join("Makefile"), "")?;
    files::write(&tree.join(".git/info/exclude"), ignored)
}

/// A file for kernel/patches.
struct Patch {
    name: String,
    text: String,
}

/// Replaces kernel/patches with the commits of `tree`.
fn save(tree: &Path, ui: &Ui) -> Result<()> {
    check_ready_to_save(tree)?;

    // The whole series is read before any old patch is removed.
    let commits = output(&mut git(tree, &["rev-list", "--reverse", &format!("{BASE}..")]))?;
    let mut series = Vec::new();
    for (index, commit) in commits.lines().enumerate() {
        series.push(patch_of(tree, commit, index + 1)?);
    }

    for old_patch in patches(&checkout(""))? {
        files::remove(&old_patch)?;
    }
    for patch in &series {
        files::write(&checkout("kernel/patches").join(&patch.name), &patch.text)?;
    }
    ui.note(&format!("Wrote {} patches to kernel/patches", series.len()));
    files::write(&tree.join(STAMP), stamp()?)
}

/// Refuses a tree whose saving would lose work, in the checkout or in the tree.
fn check_ready_to_save(tree: &Path) -> Result<()> {
    let made_from =
        files::read_text(&tree.join(STAMP)).context("`kernel edit` did not make this tree")?;
    ensure!(
        made_from == stamp()?,
        "kernel/patches has changed since this tree was made or saved; make a new one"
    );
    let changes = output(&mut git(tree, &["status", "--short"]))?;
    ensure!(
        changes.is_empty(),
        "commit these changes first, and put new files in kernel/src:\n{changes}"
    );
    Ok(())
}

/// `commit` as the patch with this `number` in the series.
fn patch_of(tree: &Path, commit: &str, number: usize) -> Result<Patch> {
    let describe = |format: &str| {
        output(&mut git(tree, &["log", "-1", &format!("--format={format}"), commit]))
    };
    let name = format!("{number:04}-{}.patch", describe("%f")?.trim());
    let mut text = describe("Subject: [PATCH] %s%n%n%b---")?;

    // The hashes on `index` lines would change with every point release of Linux.
    let diff = output(&mut git(tree, &["diff-tree", "-p", "--no-commit-id", commit]))?;
    text.extend(diff.split_inclusive('\n').filter(|line| !line.starts_with("index ")));
    Ok(Patch { name, text })
}

/// git in `tree`, with settings that let it commit whatever the developer's own are.
fn git(tree: &Path, arguments: &[&str]) -> Command {
    let settings =
        ["user.name=ukl", "user.email=ukl@localhost", "commit.gpgsign=false", "gc.auto=0"];
    let mut git = command("git");
    for setting in settings {
        git.args(["-c", setting]);
    }
    git.args(arguments).current_dir(tree);
    git
}

/// The hash of kernel/patches as it is now, for [`STAMP`].
fn stamp() -> Result<String> {
    Ok(ukl_host::Key::default().with_content(&checkout("kernel/patches"))?.finish())
}
