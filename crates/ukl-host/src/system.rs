//! The host's distribution: its name, its C library, and its package manager.

use std::ffi::CStr;
use std::fs;

/// How a distribution installs packages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manager {
    /// Debian's and Ubuntu's.
    Apt,
    /// Fedora's.
    Dnf,
    /// Arch's.
    Pacman,
}

/// The packages whose names differ: Debian's, Fedora's and Arch's.
const NAMES: [[&str; 3]; 12] = [
    ["g++", "gcc-c++", "gcc"],
    ["libc6-dev", "glibc-static", "glibc"],
    ["libelf-dev", "elfutils-libelf-devel", "libelf"],
    ["libstdc++-dev", "libstdc++-static", "gcc"],
    ["linux-perf", "perf", "perf"],
    ["iproute2", "iproute", "iproute2"],
    ["postgresql-client", "postgresql", "postgresql"],
    ["python3", "python3", "python"],
    ["qemu-system-x86", "qemu-system-x86-core", "qemu-system-x86"],
    ["redis-tools", "valkey-compat-redis", "valkey"],
    ["uidmap", "shadow-utils", "shadow"],
    ["xz-utils", "xz", "xz"],
];

impl Manager {
    /// Every one, in the order in which they are looked for.
    pub const ALL: [Self; 3] = [Self::Apt, Self::Dnf, Self::Pacman];

    /// The command that installs packages, without their names.
    pub fn install_words(self) -> &'static [&'static str] {
        match self {
            Self::Apt => &["apt-get", "install", "-y", "--no-install-recommends"],
            Self::Dnf => &["dnf", "install", "-y"],
            Self::Pacman => &["pacman", "-S", "--needed", "--noconfirm"],
        }
    }

    /// Its name for what Debian calls `package`.
    pub fn name_for(self, package: &'static str) -> &'static str {
        match NAMES.iter().find(|names| names[0] == package) {
            // Debian's own has a version in its name, and comes with the compiler.
            Some(["libstdc++-dev", ..]) if self == Self::Apt => "g++",
            Some(names) => names[self as usize],
            None => package,
        }
    }
}

/// A field of /etc/os-release, or nothing.
pub fn release_field(name: &str) -> String {
    let text = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_default().trim_matches(['"', '\'']).to_owned()
}

/// The series of the host's glibc, such as `2.41`.
pub fn glibc_series() -> String {
    // SAFETY: glibc returns a string that is never freed.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    Vec::from_iter(version.split('.').take(2)).join(".")
}
