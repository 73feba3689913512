//! A command on the host that gives a server its work.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::ports::guest_tcp_ports;
use crate::{Handle, Plan};

/// A shell command on the host, and the guest's ports that it needs.
#[derive(Clone, Debug)]
pub struct Load {
    command: OsString,
    ports: Vec<u16>,
}

impl Load {
    /// A load on the published ports of `plan`.
    pub fn new(command: OsString, plan: &Plan) -> Self {
        Self { command, ports: guest_tcp_ports(&plan.publish) }
    }

    /// Returns once each published TCP port accepts connections.
    pub fn await_server(&self, boot: &Handle) -> Result<()> {
        let mut agent = boot.agent()?;
        for &port in &self.ports {
            agent.await_port(port)?;
        }
        Ok(())
    }

    /// Runs the command. Its output goes to standard error.
    pub fn run(&self) -> Result<()> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(&self.command).stdin(Stdio::null()).stdout(io::stderr());
        let status = shell.status().context("cannot run sh")?;
        ensure!(status.success(), "the load command failed with {status}");
        Ok(())
    }
}
