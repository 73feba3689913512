//! Where a process has its code, from which the host names its frames.

use std::fs;

/// The lines of /proc/PID/maps that are executable. A process that has ended has none.
pub fn code_of(pid: u32) -> Vec<u8> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let is_code = |line: &&[u8]| {
        let permissions = line.split(|&byte| byte == b' ').nth(1);
        permissions.is_some_and(|permissions| permissions.contains(&b'x'))
    };
    maps.split_inclusive(|&byte| byte == b'\n').filter(is_code).flatten().copied().collect()
}
