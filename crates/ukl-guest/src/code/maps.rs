//! The lines of /proc/PID/maps.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// A part of a file, in a process.
#[derive(Debug, PartialEq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    /// Where in the file it begins.
    pub offset: u64,
    /// Memory that is no file's has a name such as `[vdso]`, or none.
    pub path: PathBuf,
}

pub fn parse(maps: &[u8]) -> Vec<Mapping> {
    maps.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

/// A line is `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
fn parse_line(line: &[u8]) -> Option<Mapping> {
    let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
    let [addresses, _, offset, _, _, path] = fields[..] else { return None };
    let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = str::from_utf8(addresses).ok()?.split_once('-')?;
    Some(Mapping {
        addresses: number(start)?..number(end)?,
        offset: number(str::from_utf8(offset).ok()?)?,
        path: OsStr::from_bytes(path.trim_ascii_start()).into(),
    })
}
