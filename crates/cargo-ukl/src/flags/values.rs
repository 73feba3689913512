//! Parsers for the values of flags. Each error says how to write the value.

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use ukl_guest::{Addressing, Lease, Mapping, SharedFolder, Text};
use ukl_manifest::Destination;

/// `KEY=VALUE`, in any bytes.
pub fn variable() -> impl TypedValueParser<Value = (Text, Text)> {
    OsStringValueParser::new().try_map(|text| {
        let bytes = text.as_bytes();
        match bytes.iter().position(|&byte| byte == b'=') {
            Some(equals @ 1..) => {
                Ok((owned(&bytes[..equals]).into(), owned(&bytes[equals + 1..]).into()))
            }
            _ => Err("write KEY=VALUE"),
        }
    })
}

/// `SOURCE:TARGET`. The target is absolute, so the source may hold colons.
pub fn mapping() -> impl TypedValueParser<Value = Mapping> {
    OsStringValueParser::new().try_map(|text| {
        let (source, target) = two_paths(&text)?;
        Ok::<_, String>(Mapping { source, target: target.try_into()? })
    })
}

/// The same for a copy, whose target may end with a slash to name a folder.
pub fn copy() -> impl TypedValueParser<Value = Mapping> {
    OsStringValueParser::new().try_map(|text| {
        let (source, target) = two_paths(&text)?;
        let target = Destination::try_from(target)?.for_source(&source)?;
        Ok::<_, String>(Mapping { source, target })
    })
}

/// The same for a shared folder, with `:ro` or `:rw` at the end if the user likes.
pub fn share() -> impl TypedValueParser<Value = SharedFolder> {
    OsStringValueParser::new().try_map(|text| {
        let bytes = text.as_bytes();
        let read_only = bytes.ends_with(b":ro");
        let paths = bytes.strip_suffix(b":ro").or(bytes.strip_suffix(b":rw")).unwrap_or(bytes);
        let (source, target) = two_paths(OsStr::from_bytes(paths))?;
        Ok::<_, String>(SharedFolder {
            mapping: Mapping { source, target: target.try_into()? },
            read_only,
        })
    })
}

fn two_paths(text: &OsStr) -> Result<(PathBuf, PathBuf), &'static str> {
    let bytes = text.as_bytes();
    let Some(colon @ 1..) = bytes.windows(2).rposition(|pair| pair == b":/") else {
        return Err("write the host's path, a colon, and an absolute path in the guest");
    };
    Ok((owned(&bytes[..colon]).into(), owned(&bytes[colon + 1..]).into()))
}

/// `UID:GID`.
pub fn owner(text: &str) -> Result<(u32, u32), &'static str> {
    let numbers =
        text.split_once(':').and_then(|(user, group)| user.parse().ok().zip(group.parse().ok()));
    numbers.ok_or("write two numbers, such as 33:33")
}

/// A number of seconds, which may have a fraction.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("write a number of seconds above zero")
}

/// `dhcp`, or `ADDRESS/PREFIX[,GATEWAY[,DNS]...]`.
pub fn addressing(text: &str) -> Result<Addressing, &'static str> {
    if text == "dhcp" {
        return Ok(Addressing::Dhcp);
    }
    lease(text)
        .map(Addressing::Static)
        .ok_or("write dhcp, or ADDRESS/PREFIX[,GATEWAY[,DNS]] such as 192.168.7.2/24,192.168.7.1")
}

fn lease(text: &str) -> Option<Lease> {
    let (address, rest) = text.split_once('/')?;
    let mut fields = rest.split(',');
    let prefix = fields.next()?.parse().ok().filter(|prefix| (1..=32).contains(prefix))?;
    let others: Vec<Ipv4Addr> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
    Some(Lease {
        address: address.parse().ok()?,
        prefix,
        gateway: others.first().copied(),
        dns: others.into_iter().skip(1).collect(),
    })
}

fn owned(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}
