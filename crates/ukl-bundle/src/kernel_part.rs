//! The parts of the general kernel that a specialised one may leave out.

use std::fmt;

use serde::{Deserialize, Serialize};
use ukl_manifest::Feature;

/// An optional part of the kernel. `bundle.json` stores it by the name that users see, and the
/// variants are in the order of those names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum KernelPart {
    #[serde(rename = "AIO")]
    Aio,
    #[serde(rename = "IPv6")]
    Ipv6,
    #[serde(rename = "PCI")]
    Pci,
    #[serde(rename = "System V IPC")]
    SystemVIpc,
    #[serde(rename = "TLS")]
    Tls,
    #[serde(rename = "a root on disk")]
    RootOnDisk,
    #[serde(rename = "access to other processes")]
    CrossMemoryAccess,
    Epoll,
    Eventfd,
    #[serde(rename = "file handles")]
    FileHandles,
    #[serde(rename = "file locks")]
    FileLocks,
    Inotify,
    IoUring,
    #[serde(rename = "memory maps in detail")]
    PageMonitor,
    #[serde(rename = "message queues")]
    MessageQueues,
    Network,
    #[serde(rename = "port I/O")]
    PortIo,
    Seccomp,
    #[serde(rename = "shared folders")]
    Shares,
    Signalfd,
    #[serde(rename = "the LDT")]
    Ldt,
    Timerfd,
    Volumes,
}

impl KernelPart {
    /// The one part that provides `feature`. Other processes have none: they may need any.
    pub fn providing(feature: Feature) -> Option<Self> {
        match feature {
            Feature::Volumes => Some(Self::Volumes),
            Feature::Network => Some(Self::Network),
            Feature::Shares => Some(Self::Shares),
            Feature::Neighbours => None,
        }
    }
}

impl fmt::Display for KernelPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_are_those_that_format_1_stores() {
        let stored = [
            "AIO",
            "PCI",
            "System V IPC",
            "access to other processes",
            "epoll",
            "eventfd",
            "file handles",
            "file locks",
            "inotify",
            "io_uring",
            "message queues",
            "network",
            "port I/O",
            "seccomp",
            "signalfd",
            "the LDT",
            "timerfd",
            "volumes",
        ];
        let parts = stored.map(|name| serde_json::from_value::<KernelPart>(name.into()).unwrap());
        assert_eq!(parts.map(|part| part.to_string()), stored);
        assert!(parts.is_sorted());
    }
}
