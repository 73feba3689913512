//! QMP, the protocol by which QEMU takes commands.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

pub struct Qmp {
    stream: BufReader<UnixStream>,
    negotiated: bool,
}

impl Qmp {
    pub fn new(stream: UnixStream) -> Result<Self> {
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self { stream: BufReader::new(stream), negotiated: false })
    }

    /// Runs a command and returns its result.
    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        if !self.negotiated {
            self.negotiated = true;
            self.execute("qmp_capabilities", json!({}))?;
        }
        let request = json!({ "execute": command, "arguments": arguments }).to_string();
        self.stream.get_mut().write_all(request.as_bytes())?;
        // The greeting and events come on the same stream.
        for line in (&mut self.stream).lines() {
            let line = line.context("QEMU's monitor does not answer")?;
            let mut reply: Value = serde_json::from_str(&line)?;
            if let Some(result) = reply.get_mut("return") {
                return Ok(result.take());
            } else if let Some(error) = reply.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
        }
        bail!("QEMU has closed its monitor")
    }

    /// Runs a command of the human monitor and returns what it prints.
    pub fn human(&mut self, line: &str) -> Result<String> {
        let printed = self.execute("human-monitor-command", json!({ "command-line": line }))?;
        Ok(printed.as_str().unwrap_or_default().trim().to_owned())
    }
}
