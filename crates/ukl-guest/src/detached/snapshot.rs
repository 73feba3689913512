//! Taking a snapshot of a detached guest: the command's half, and the supervisor's.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ukl_bundle::Bundle;
use ukl_bundle::snapshot::Snapshot;
use ukl_host::{Cache, files};

use super::record::Order;
use crate::export::Destination;
use crate::{Name, Supervisor};

/// Saves the guest in the new folder `out`. With `then_stop`, it ends there.
pub fn snapshot(name: &Name, out: &Path, then_stop: bool, cache: &Cache) -> Result<()> {
    let destination = Destination::new(out)?;
    let mut socket = name.connect(if then_stop { Order::SaveAndStop } else { Order::Save })?;
    let bundle = name.current_bundle()?;

    destination.fill(|draft| {
        files::create_dir(draft)?;
        bundle.copy_files(draft)?;
        socket.write_all(draft.as_os_str().as_bytes())?;
        socket.shutdown(Shutdown::Write)?;

        let failure = io::read_to_string(&socket)?;
        ensure!(failure.is_empty(), "cannot take a snapshot of {name}: {failure}");
        Snapshot::find(draft)?.with_context(|| format!("the supervisor of {name} has gone"))?;
        Ok(())
    })?;
    if then_stop {
        name.await_end()?;
    }

    check(out, cache).with_context(|| {
        format!("{name} is saved in {}, but that cannot be read back", out.display())
    })
}

/// Reads a new snapshot back. The cache notes that, so its first copy starts as soon as any other.
fn check(dir: &Path, cache: &Cache) -> Result<()> {
    Bundle::open(dir, cache)?;
    Snapshot::find(dir)?.context("it has gone")?.check_machine(cache)
}

/// Meets the order that has begun on `socket`.
pub(super) fn serve(supervisor: &Supervisor, mut socket: UnixStream, then_stop: bool) {
    let mut path = Vec::new();
    // The command has given up, if it sends no path.
    let Ok(1..) = socket.read_to_end(&mut path) else { return };
    if let Err(error) = supervisor.save(OsString::from_vec(path).into(), then_stop) {
        let _ = write!(socket, "{error:#}");
    }
}
