//! The folders, files and links that programs expect to find.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};
use ukl_protocol::Names;

use crate::network;

const NSSWITCH: &str = "passwd: files\ngroup: files\nhosts: files dns\n";
const PASSWD: &str = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n";
const GROUP: &str = "root:x:0:\nnogroup:x:65534:\n";
const LOOPBACK_HOSTS: &str = "127.0.0.1 localhost\n::1 localhost\n";

pub fn create(names: &Names) -> Result<()> {
    // What is written to the root is in memory already, and a mount on /tmp would hide the user's files there.
    for directory in ["/etc", "/root", "/run", "/tmp", "/var/tmp"] {
        fs::create_dir_all(directory)?;
    }
    rustix::fs::chmod("/", 0o755.into())?;
    for directory in ["/tmp", "/var/tmp"] {
        rustix::fs::chmod(directory, 0o1777.into())?;
    }
    provide_shell()?;

    write_unless_supplied("/etc/hosts", &hosts(names))?;
    write_unless_supplied(network::resolver::PATH, &network::resolver::text(&names.servers))?;
    write_unless_supplied("/etc/nsswitch.conf", NSSWITCH)?;
    write_unless_supplied("/etc/passwd", PASSWD)?;
    write_unless_supplied("/etc/group", GROUP)?;

    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    Ok(())
}

/// Makes /bin/sh, if the guest has a shell only under another name.
pub fn provide_shell() -> Result<()> {
    const SHELL: &str = "/bin/sh";
    if fs::symlink_metadata(SHELL).is_ok() {
        return Ok(());
    }
    for name in ["sh", "dash", "bash", "ash", "busybox"] {
        for folder in ["/bin", "/usr/bin"] {
            let shell = Path::new(folder).join(name);
            if shell.is_file() {
                fs::create_dir_all("/bin")?;
                return symlink(shell, SHELL).context(SHELL);
            }
        }
    }
    Ok(())
}

fn hosts(names: &Names) -> String {
    let mut text = String::from(LOOPBACK_HOSTS);
    for (address, name) in &names.hosts {
        text += &format!("{address} {name}\n");
    }
    text
}

/// Writes a file, unless the user has put their own in the guest.
fn write_unless_supplied(path: &'static str, text: &str) -> Result<()> {
    if !Path::new(path).exists() {
        fs::write(path, text).context(path)?;
    }
    Ok(())
}
