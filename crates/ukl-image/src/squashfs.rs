//! A tree as a squashfs image, which a guest mounts and pages in on demand.

use std::io::{BufWriter, Read, Seek};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use ukl_host::process::{Group, command};
use ukl_host::tools::{self, Tool, tool};

use crate::{BUFFER_SIZE, Tree};

/// What writing and reading an image needs.
pub const TOOLS: &[Tool] = &[tool("sqfstar", "squashfs-tools"), tool("sqfscat", "squashfs-tools")];

impl Tree {
    /// Writes the new file `image`. The guest's kernel has only LZ4, which is the quickest to read.
    pub fn write_squashfs(&self, image: &Path) -> Result<()> {
        let mut messages = tempfile::tempfile()?;
        let mut sqfstar = command(tools::locate("sqfstar")?);
        sqfstar.args(["-comp", "lz4", "-exports", "-mem", "256M", "-mkfs-time", "0"]);
        sqfstar.args(["-root-mode", "755", "-root-uid", "0", "-root-gid", "0", "-root-time", "0"]);
        sqfstar.args(["-exit-on-error", "-quiet", "-no-progress"]).arg(image);
        sqfstar.stdin(Stdio::piped()).stdout(messages.try_clone()?).stderr(messages.try_clone()?);

        let mut group = Group::spawn(&mut sqfstar, Signal::KILL)?;
        let input = group.child().stdin.take().context("sqfstar has no input")?;
        let written = self.write_tar(BufWriter::with_capacity(BUFFER_SIZE, input));
        let status = group.child().wait()?;

        let mut text = String::new();
        messages.rewind()?;
        messages.read_to_string(&mut text)?;
        ensure!(status.success(), "`sqfstar` failed ({status}): {}", text.trim());
        written
    }
}
