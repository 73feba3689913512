//! The programs and headers that the host must have, and how to install them.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fmt};

use anyhow::{Context, Result, ensure};

use crate::process;
use crate::system::{self, Manager};

/// Something that the host must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tool {
    /// A program's name, a static library's, or the absolute path of a file.
    pub name: &'static str,
    /// The Debian package that has it.
    pub package: &'static str,
}

/// A [`Tool`].
pub const fn tool(name: &'static str, package: &'static str) -> Tool {
    Tool { name, package }
}

/// Tools that a step has turned out to need. A command can install them, and try again.
#[derive(Debug)]
pub struct Missing(pub Vec<Tool>);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(|tool| tool.name).collect();
        write!(f, "this host lacks {}", names.join(", "))
    }
}

impl std::error::Error for Missing {}

const BUILD: &[Tool] = &[
    tool("gcc", "gcc"),
    tool("g++", "g++"),
    tool("ld", "binutils"),
    tool("objcopy", "binutils"),
    tool("make", "make"),
    tool("patch", "patch"),
    tool("bc", "bc"),
    tool("cmp", "diffutils"),
    tool("bison", "bison"),
    tool("flex", "flex"),
    tool("gawk", "gawk"),
    tool("perl", "perl"),
    tool("python3", "python3"),
    tool("tar", "tar"),
    tool("xz", "xz-utils"),
    tool("/usr/include/gelf.h", "libelf-dev"),
    tool("libc.a", "libc6-dev"),
    tool("libstdc++.a", "libstdc++-dev"),
];

/// What building Linux, glibc and an application needs.
pub fn for_building() -> Vec<Tool> {
    let mut tools = BUILD.to_vec();
    if find("apt-get").is_some() {
        tools.push(tool("dpkg-source", "dpkg-dev"));
    }
    // Elsewhere, some source is a tarball to download.
    if system::release_field("ID") != "debian" {
        tools.extend([tool("curl", "curl"), tool("/etc/ssl/certs", "ca-certificates")]);
    }
    tools
}

/// What running a guest needs.
pub const RUN: &[Tool] = &[tool("qemu-system-x86_64", "qemu-system-x86")];

/// What making a volume needs.
pub const VOLUME: &[Tool] = &[tool("mke2fs", "e2fsprogs")];

/// Where a program or file is. The sbin folders count, though a user's `PATH` lacks them.
pub fn find(name: &str) -> Option<PathBuf> {
    if name.starts_with('/') {
        return Some(PathBuf::from(name)).filter(|path| path.exists());
    }
    if name.ends_with(".a") {
        let found =
            process::output(process::command("gcc").arg(format!("-print-file-name={name}")));
        return found
            .ok()
            .and_then(|path| path.trim_end().starts_with('/').then(|| path.trim_end().into()));
    }
    let is_executable = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(name))
        .find(is_executable)
}

/// As [`find`], but a missing program is an error.
pub fn locate(name: &str) -> Result<PathBuf> {
    find(name).with_context(|| format!("`{name}` is not installed"))
}

/// Fails with [`Missing`] unless the host has each of `tools`.
pub fn require(tools: &[Tool]) -> Result<(), Missing> {
    let missing = missing(tools);
    if missing.is_empty() { Ok(()) } else { Err(Missing(missing)) }
}

/// Those of `tools` that are not here.
pub fn missing(tools: &[Tool]) -> Vec<Tool> {
    tools.iter().copied().filter(|tool| find(tool.name).is_none()).collect()
}

/// The first line of `program --version`, for cache keys.
pub fn version(program: impl AsRef<Path>) -> Result<String> {
    let text = process::output(process::command(program.as_ref()).arg("--version"))?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

/// The host's package manager.
pub fn manager() -> Option<Manager> {
    Manager::ALL.into_iter().find(|manager| find(manager.install_words()[0]).is_some())
}

/// The command that installs `tools`, as a user would type it.
pub fn install_line(tools: &[Tool]) -> String {
    as_root(install_words(tools)).join(" ")
}

/// Installs `tools`, through sudo unless this is root. Its output goes to standard error.
pub fn install(tools: &[Tool]) -> Result<()> {
    let run = |words: Vec<&str>| {
        let words = as_root([vec!["env", "DEBIAN_FRONTEND=noninteractive"], words].concat());
        // It stays in our process group, where sudo can ask for a password.
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).stdin(Stdio::null()).stdout(std::io::stderr());
        command.status().with_context(|| format!("cannot run `{}`", words[0]))
    };
    // One unreachable repository fails the update, but need not fail the install.
    if manager() == Some(Manager::Apt) {
        run(vec!["apt-get", "update"])?;
    }
    ensure!(run(install_words(tools))?.success(), "`{}` failed", install_line(tools));
    Ok(())
}

fn install_words(tools: &[Tool]) -> Vec<&'static str> {
    let manager = manager().unwrap_or(Manager::Apt);
    let mut packages: Vec<_> = tools.iter().map(|tool| manager.name_for(tool.package)).collect();
    packages.sort_unstable();
    packages.dedup();
    [manager.install_words(), &packages].concat()
}

fn as_root(mut words: Vec<&str>) -> Vec<&str> {
    if !rustix::process::geteuid().is_root() {
        words.insert(0, "sudo");
    }
    words
}
