//! `cp`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use ukl_guest::{Name, detached};

#[derive(Args, Debug)]
pub struct Cp {
    /// A path on the host, or NAME:PATH in a guest
    source: OsString,
    /// The other of those. If it is a folder, the copy goes into it
    target: OsString,
}

impl Cp {
    pub fn run(self) -> Result<()> {
        if self.source == "-" || self.target == "-" {
            bail!("`cp` takes no stream; for that, use `exec NAME tar`");
        }
        match (in_guest(&self.source), in_guest(&self.target)) {
            (Some((name, guest)), None) => detached::copy_out(name, guest, self.target.into()),
            (None, Some((name, guest))) => detached::copy_in(name, self.source.into(), guest),
            _ => bail!("write one path as NAME:PATH, and the host's with no colon or as ./PATH"),
        }
    }
}

/// As for Docker, the guest's path starts at its root.
fn in_guest(text: &OsStr) -> Option<(Name, PathBuf)> {
    let colon = text.as_bytes().iter().position(|&byte| byte == b':')?;
    let name = str::from_utf8(&text.as_bytes()[..colon]).ok()?.parse().ok()?;
    Some((name, PathBuf::from("/").join(OsStr::from_bytes(&text.as_bytes()[colon + 1..]))))
}
