//! Copying a file into the guest.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use ukl_protocol::Frame;

use super::connection::Connection;
use crate::system::files;

/// Makes `target` from the data that follows, unless it exists. It appears whole or not at all.
pub fn run(target: &Path, connection: &Connection) -> Result<()> {
    let failure = || format!("cannot copy in {}", target.display());
    if target.exists() {
        return receive(connection, &mut io::sink()).with_context(failure);
    }

    let partial = format!("/run/put-{}", rustix::thread::gettid().as_raw_pid());
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o755).open(&partial)?;
    let result = receive(connection, &mut file).and_then(|()| move_into_place(&partial, target));
    if result.is_err() {
        let _ = fs::remove_file(&partial);
    }
    result.with_context(failure)
}

/// Writes out data frames, up to the empty one that ends them.
fn receive(connection: &Connection, destination: &mut dyn Write) -> Result<()> {
    loop {
        let Frame::Data(_, chunk) = connection.receive()? else { bail!("it was cut short") };
        if chunk.is_empty() {
            return Ok(());
        }
        destination.write_all(&chunk)?;
    }
}

fn move_into_place(partial: &str, target: &Path) -> Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    fs::rename(partial, target)?;
    files::provide_shell()
}
