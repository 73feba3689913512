//! The host's text, which need not be UTF-8, as the types that the standard library takes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn os_str(bytes: &[u8]) -> &OsStr {
    OsStr::from_bytes(bytes)
}

pub fn path(bytes: &[u8]) -> &Path {
    Path::new(os_str(bytes))
}
