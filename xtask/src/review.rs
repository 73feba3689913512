//! `kernel review`: which of Linux's functions have changed under a shortcut, and recording that
//! someone has looked at them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cargo_ukl::{Global, Ui};
use clap::Args;
use ukl_build::kernel::{REVIEWED_LIST, ReviewedList, Unreviewed};
use ukl_host::{Cache, files};

use crate::checkout;

#[derive(Args)]
pub struct Review {
    /// Record that the shortcuts are right for these functions as they are now
    #[arg(long, value_name = "FUNCTION", num_args = 1..)]
    record: Vec<String>,
}

impl Review {
    /// Fails while any function awaits review.
    pub fn run(self, global: &Global, ui: &Ui) -> Result<()> {
        let cache = Cache::open(ui)?;
        let path = list_path(global);
        let list = ReviewedList::read(&path)?;
        let review = global.builder(&cache)?.review_linux(&list)?;
        if !self.record.is_empty() {
            files::write(&path, list.with_recorded(&review, &self.record)?)?;
            ui.note(&format!("Recorded {} in {}", self.record.join(", "), path.display()));
        }

        let mut waiting = review.unreviewed;
        waiting.retain(|found| !self.record.contains(&found.function));
        for Unreviewed { shortcut, file, function, .. } in &waiting {
            println!("{shortcut}: {function} in {file}");
        }
        ensure!(waiting.is_empty(), "these functions of Linux {} await review", review.release);
        ui.note(&format!("Every shortcut is reviewed for Linux {}", review.release));
        Ok(())
    }
}

/// The list that the user has named, or else the checkout's.
pub fn list_path(global: &Global) -> PathBuf {
    global.reviewed.clone().unwrap_or_else(|| checkout(REVIEWED_LIST))
}
