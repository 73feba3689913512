//! Copying a file into the guest.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::connection::Connection;
use crate::system::files;

/// Makes `target` from the data that follows, unless it exists. It appears whole or not at all.
pub fn run(target: &Path, connection: &Connection) -> Result<()> {
    let failure = || format!("cannot copy in {}", target.display());
    if target.exists() {
        return connection.receive_file(&mut io::sink()).with_context(failure);
    }

    let partial = format!("/run/put-{}", rustix::thread::gettid().as_raw_pid());
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o755).open(&partial)?;
    let result =
        connection.receive_file(&mut file).and_then(|()| move_into_place(&partial, target));
    if result.is_err() {
        let _ = fs::remove_file(&partial);
    }
    result.with_context(failure)
}

fn move_into_place(partial: &str, target: &Path) -> Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    fs::rename(partial, target)?;
    files::provide_shell()
}
