//! The `[run]` table.

use std::collections::BTreeMap;
use std::num::NonZeroU8;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Value;

use crate::paths::{GuestPath, Workdir};
use crate::signal::Signal;
use crate::text::choice;
use crate::values::{Publish, Size, User};

/// Defaults for `run`. A bundle stores them too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    /// Arguments, which come before those on the command line.
    pub args: Vec<String>,
    /// Environment variables.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub workdir: Option<Workdir>,
    /// The application's user and group.
    pub user: Option<User>,
    /// The guest's memory.
    pub memory: Option<Size>,
    /// The guest's CPUs.
    pub cpus: Option<NonZeroU8>,
    /// Ports, used when the command line publishes none.
    pub publish: Vec<Publish>,
    /// Folders that must have a volume.
    pub volumes: Vec<GuestPath>,
    /// Shell commands that must succeed before the application starts.
    pub startup: Vec<String>,
    /// Shell commands that prepare new volumes, as the application's user.
    pub setup: Vec<String>,
    /// Shell commands to run beside it.
    pub beside: Vec<String>,
    /// Values for /proc/sys, by their names with dots.
    #[serde(deserialize_with = "sysctls")]
    pub sysctls: BTreeMap<String, String>,
    /// The application's resource limits. -1 means none.
    pub limits: BTreeMap<Limit, i64>,
    /// The signal that asks it to stop, if not SIGTERM.
    #[serde(rename = "stop-signal")]
    pub stop_signal: Option<Signal>,
    /// When to boot again.
    pub restart: Restart,
}

choice! {
    /// When a guest that has ended boots again.
    #[derive(Default)]
    Restart, "a restart policy" {
        /// It does not.
        #[default]
        Never = "never",
        /// Unless the application exited with status 0.
        OnFailure = "on-failure",
        /// Until it is stopped.
        Always = "always",
    }
}

choice! {
    /// A resource of setrlimit(2). Each one's value is its `RLIMIT_` number.
    #[allow(missing_docs)]
    Limit, "a limit" {
        Cpu = "cpu", Fsize = "fsize", Data = "data", Stack = "stack", Core = "core", Rss = "rss",
        Nproc = "nproc", Nofile = "nofile", Memlock = "memlock", As = "as", Locks = "locks",
        Sigpending = "sigpending", Msgqueue = "msgqueue", Nice = "nice", Rtprio = "rtprio",
        Rttime = "rttime",
    }
}

/// To TOML, `net.core.somaxconn = 9` is a number in nested tables. This joins their names again.
fn sysctls<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut pending = Vec::from_iter(toml::Table::deserialize(from)?);
    let mut sysctls = BTreeMap::new();
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::Table(table) => {
                for (key, inner) in table {
                    pending.push((format!("{name}.{key}"), inner));
                }
            }
            Value::String(text) => {
                sysctls.insert(name, text);
            }
            Value::Integer(number) => {
                sysctls.insert(name, number.to_string());
            }
            _ => {
                let message = format!("the sysctl {name} needs a number or a string");
                return Err(D::Error::custom(message));
            }
        }
    }
    Ok(sysctls)
}
