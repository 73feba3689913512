//! The boot description: a file in the initramfs that tells init all that it needs to know.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// Where init finds its [`Boot`], as JSON.
pub const BOOT_PATH: &str = "/.ukl-boot.json";

/// In a guest with a root on disk, the folder of the initramfs whose files go over that root's.
pub const OVERLAY_FILES: &str = "/overlay/files";

/// The address and the name of each guest on a private network.
pub type Peers = Vec<(Ipv4Addr, String)>;

/// Everything that init needs to start the application.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    /// How init reaches whoever runs the machine.
    pub transport: Transport,
    /// The network interfaces to configure, besides loopback.
    pub interfaces: Vec<Interface>,
    /// The guest's name, and how it resolves others.
    pub names: Names,
    /// The program's path, then its arguments.
    pub command: Vec<Bytes>,
    /// Variables to add to the default environment. The last of a name wins.
    pub env: Vec<(Bytes, Bytes)>,
    /// The working directory, which is created if need be. Empty means `/`.
    pub workdir: Bytes,
    /// Shell commands to run as ordinary processes beside the application.
    pub beside: Vec<Bytes>,
    /// The mount point of each virtio disk, by the index in its serial number.
    pub volumes: Vec<Bytes>,
    /// Whether standard output should look like a terminal, so that it is flushed by line.
    pub terminal: bool,
    /// Random bytes for the kernel's entropy pool.
    pub seed: Bytes,
    /// Kernel modules to load first, in order.
    pub modules: Vec<Bytes>,
    /// Values to write under /proc/sys, by their names with dots.
    pub sysctls: Vec<(String, String)>,
    /// The application's resource limits, by their `RLIMIT_` numbers.
    pub limits: Vec<(u32, u64)>,
    /// Shell commands that must succeed, in order, before the application starts.
    pub startup: Vec<Bytes>,
    /// The application's user and group, if not root's.
    pub user: Option<(u32, u32)>,
    /// The command is a script that starts the application, so it keeps the right to do so.
    pub launcher: bool,
    /// The place in the command of a program that is left out if the next word names one too.
    pub default_program: Option<usize>,
    /// Block devices that hold ext4, and where to mount each.
    pub disks: Vec<(Bytes, Bytes)>,
    /// The guests on its private network.
    pub peers: Peers,
    /// The kernel has booted quietly. Init sends its log so far, and turns its console on.
    pub quiet: bool,
    /// Init keeps the clock in step with the host's.
    pub keep_time: bool,
    /// The application's executable. A daemon that runs it takes the first process's place.
    pub application: Bytes,
    /// The application's supplementary groups.
    pub groups: Vec<u32>,
    /// Shell commands that prepare new volumes, as the application's user.
    pub setup: Vec<Bytes>,
    /// The images that make the root, the topmost first. Without any, the initramfs is the root.
    pub root: Vec<RootImage>,
    /// The first process runs each of the root's programs in ring 0, not only the application.
    pub main_process: bool,
    /// What the initramfs could not say of its files.
    pub touch_ups: Vec<TouchUp>,
    /// The host's folders, by the index in their tags.
    pub shares: Vec<Share>,
    /// With this, the application's streams are one terminal, which it controls.
    pub window: Option<Window>,
    /// What a power button sends the application, if not SIGTERM.
    pub stop_signal: Option<i32>,
    /// How to tell whether the application works.
    pub health: Option<HealthCheck>,
}

/// A folder of the host's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// Where to mount it.
    pub target: Bytes,
    /// Whether the monitor refuses writes to it.
    pub read_only: bool,
}

/// A terminal's size, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A command that succeeds while the application works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthCheck {
    /// The program, then its arguments.
    pub command: Vec<Bytes>,
    /// The pause between two checks.
    pub interval: Duration,
    /// How long one may take.
    pub timeout: Duration,
    /// How long the application may take to start.
    pub start_period: Duration,
    /// The failures in a row that make it unhealthy.
    pub retries: u32,
}

/// Where a read-only squashfs image is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RootImage {
    /// On the virtio disk with this serial number.
    Disk(usize),
    /// In this file of the initramfs.
    File(Bytes),
}

/// A file's exact time, and its extended attributes. cpio has no room for them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TouchUp {
    /// Its path in the initramfs.
    pub path: Bytes,
    /// When it last changed, in seconds since 1970.
    pub seconds: i64,
    /// The fraction of that second.
    pub nanos: u32,
    /// The name and the value of each attribute.
    pub attributes: Vec<(Bytes, Bytes)>,
}

/// How init reaches whoever runs the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// The machine's virtio-serial port, which carries [`Frame`](crate::Frame)s to and from `run`.
    #[default]
    VirtioPort,
    /// The console, in an exported image. It is the application's streams, and init stops the
    /// machine at the end.
    Console,
}

/// An Ethernet interface, and how to address it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// Its hardware address, in lower case with colons. Without one, it is the first interface
    /// that no other entry names.
    pub mac: Option<String>,
    /// Where it gets its address.
    pub addressing: Addressing,
    /// Whether it is there only in case the application wants it. A kernel without networking
    /// then leaves it out, and any other interface's default route is preferred to its own.
    /// The host forwards ports to it, so its address is where the guest agent tries them.
    pub fallback: bool,
}

/// Where an interface gets its IPv4 address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Addressing {
    /// From a DHCP server.
    Dhcp,
    /// From here.
    Static(Lease),
}

/// An interface's IPv4 settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// Its address.
    pub address: Ipv4Addr,
    /// The length of its network's prefix.
    pub prefix: u8,
    /// The default route.
    pub gateway: Option<Ipv4Addr>,
    /// Name servers, which replace those of [`Names`] and the user's own /etc/resolv.conf.
    pub dns: Vec<Ipv4Addr>,
}

/// The guest's name, and how it resolves others unless the user has supplied the files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// The guest's host name.
    pub hostname: String,
    /// The lines of /etc/hosts, after those for localhost.
    pub hosts: Vec<(Ipv4Addr, String)>,
    /// The name servers of /etc/resolv.conf.
    pub servers: Vec<Ipv4Addr>,
}
