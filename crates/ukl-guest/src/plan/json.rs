//! A plan as JSON, with each value written as its flag takes it.
//!
//! It is for people and scripts to read, and ukl never reads it back. So a byte that is not UTF-8
//! is shown as U+FFFD.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Serialize, Serializer};
use ukl_manifest::GuestPath;
use ukl_protocol::{Addressing, Lease};

use super::{Plan, Text};

/// The format. Adding a key does not change it.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    #[serde(flatten)]
    plan: &'a Plan,
}

pub fn document(plan: &Plan) -> Result<String> {
    Ok(serde_json::to_string_pretty(&Document { version: VERSION, plan })? + "\n")
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&self.0.display())
    }
}

pub fn path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&path.display())
}

pub fn guest_path<S: Serializer>(guest_path: &GuestPath, to: S) -> Result<S::Ok, S::Error> {
    path(guest_path.as_path(), to)
}

pub fn optional_path<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(to)
}

pub fn seconds<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(to)
}

pub fn addressing<S: Serializer>(ip: &Option<Addressing>, to: S) -> Result<S::Ok, S::Error> {
    match ip {
        None => to.serialize_none(),
        Some(Addressing::Dhcp) => to.serialize_str("dhcp"),
        Some(Addressing::Static(Lease { address, prefix, gateway, dns })) => {
            let mut text = format!("{address}/{prefix}");
            for other_address in gateway.iter().chain(dns) {
                text += &format!(",{other_address}");
            }
            to.serialize_str(&text)
        }
    }
}
