//! A kernel without what its application cannot use.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use syscalls::x86_64::Sysno;
use ukl_bundle::{KernelPart, Learned};
use ukl_host::{Key, files};
use ukl_manifest::{Feature, Kernel, KernelProfile};

use crate::calls::Calls;
use crate::{Builder, Contents, recipe};

/// The optional parts that a specialised kernel has, each with the reason, for people.
pub type KeptParts = BTreeMap<KernelPart, String>;

/// An optional part of the general kernel.
struct Part {
    id: KernelPart,
    /// The calls that need it.
    calls: &'static [Sysno],
    /// Its lines in base.config, with those that depend on them.
    options: &'static [&'static str],
}

const fn part(id: KernelPart, calls: &'static [Sysno], options: &'static [&'static str]) -> Part {
    Part { id, calls, options }
}

const PARTS: [Part; 20] = [
    part(KernelPart::Volumes, &[], &["BLOCK", "BLK_DEV", "VIRTIO_BLK", "EXT4_FS"]),
    part(
        KernelPart::RootOnDisk,
        &[],
        &[
            "MISC_FILESYSTEMS",
            "SQUASHFS",
            "SQUASHFS_FILE_DIRECT",
            "SQUASHFS_XATTR",
            "SQUASHFS_LZ4",
            "SQUASHFS_4K_DEVBLK_SIZE",
            "OVERLAY_FS",
            "BLK_DEV_LOOP",
            "BLK_DEV_LOOP_MIN_COUNT",
        ],
    ),
    part(KernelPart::Shares, &[], &["NETWORK_FILESYSTEMS", "NET_9P", "NET_9P_VIRTIO", "9P_FS"]),
    part(KernelPart::Pci, &[], &["PCI", "PCI_MSI", "VIRTIO_PCI"]),
    // A seccomp filter is a socket filter.
    part(
        KernelPart::Network,
        &[Sysno::socket, Sysno::socketpair, Sysno::seccomp, Sysno::prctl],
        &[
            "NET",
            "UNIX",
            "PACKET",
            "INET",
            "IPV6",
            "SYN_COOKIES",
            "TLS",
            "NETDEVICES",
            "NET_CORE",
            "VIRTIO_NET",
            "SECCOMP_FILTER",
        ],
    ),
    part(KernelPart::Seccomp, &[Sysno::seccomp, Sysno::prctl], &["SECCOMP", "SECCOMP_FILTER"]),
    part(KernelPart::Epoll, &[Sysno::epoll_create, Sysno::epoll_create1], &["EPOLL"]),
    part(KernelPart::Signalfd, &[Sysno::signalfd, Sysno::signalfd4], &["SIGNALFD"]),
    part(KernelPart::Timerfd, &[Sysno::timerfd_create], &["TIMERFD"]),
    part(KernelPart::Eventfd, &[Sysno::eventfd, Sysno::eventfd2], &["EVENTFD"]),
    part(KernelPart::Aio, &[Sysno::io_setup], &["AIO"]),
    part(KernelPart::IoUring, &[Sysno::io_uring_setup], &["IO_URING"]),
    part(KernelPart::SystemVIpc, &[Sysno::msgget, Sysno::semget, Sysno::shmget], &["SYSVIPC"]),
    part(KernelPart::MessageQueues, &[Sysno::mq_open], &["POSIX_MQUEUE"]),
    part(
        KernelPart::CrossMemoryAccess,
        &[Sysno::process_vm_readv, Sysno::process_vm_writev],
        &["CROSS_MEMORY_ATTACH"],
    ),
    part(KernelPart::FileLocks, &[Sysno::flock, Sysno::fcntl], &["FILE_LOCKING"]),
    part(KernelPart::Inotify, &[Sysno::inotify_init, Sysno::inotify_init1], &["INOTIFY_USER"]),
    part(
        KernelPart::FileHandles,
        &[Sysno::name_to_handle_at, Sysno::open_by_handle_at],
        &["FHANDLE"],
    ),
    part(KernelPart::PortIo, &[Sysno::iopl, Sysno::ioperm], &["X86_IOPL_IOPERM"]),
    part(KernelPart::Ldt, &[Sysno::modify_ldt], &["MODIFY_LDT_SYSCALL"]),
];

/// A part that no call's number shows, so that only a recorded run can show it to be of no use.
struct Detail {
    id: KernelPart,
    /// The ends of the names of the sockets and the files that need it.
    signs: &'static [&'static str],
    option: &'static str,
}

const DETAILS: [Detail; 3] = [
    Detail { id: KernelPart::Ipv6, signs: &["AF_INET6", "/if_inet6"], option: "IPV6" },
    Detail { id: KernelPart::Tls, signs: &["TCP_ULP"], option: "TLS" },
    Detail {
        id: KernelPart::PageMonitor,
        signs: &[
            "/smaps",
            "/smaps_rollup",
            "/pagemap",
            "/clear_refs",
            "/kpagecount",
            "/kpageflags",
        ],
        option: "PROC_PAGE_MONITOR",
    },
];

/// Analyses the application, if its kernel is to be specialised, and says which parts it needs.
pub fn kept_parts(contents: &Contents) -> Result<Option<KeptParts>> {
    if !contents.kernel.specialize {
        return Ok(None);
    }
    let calls = Calls::of(contents)?;
    let mut profiles = contents.kernel.profiles.clone();
    let is_for_firecracker = profiles.remove(&KernelProfile::Firecracker);
    let learned = contents.kernel.learned.as_deref().map(Learned::read).transpose()?;
    let demands = Demands {
        learned,
        calls: calls.known(),
        unknown_sites: calls.sites().filter(|site| site.unknown).count(),
        features: contents.features.clone(),
        has_profile: contents.kernel.debug || !profiles.is_empty(),
        is_for_firecracker,
        has_root: contents.root.is_some(),
    };
    Ok(Some(demands.kept_parts()))
}

impl Builder<'_> {
    /// The kernel `choice` with only the `kept` parts, or with `None` all of them.
    pub(crate) fn specialize(&self, choice: &Kernel, kept: Option<&KeptParts>) -> Result<Kernel> {
        let mut choice = choice.clone();
        let Some(kept) = kept else { return Ok(choice) };

        let small = files::read_text(&self.assets.join("kernel/config/small.config"))?;
        let mut text = small + &unset_others(kept);
        if choice.learned.is_some() {
            let unseen = DETAILS.iter().filter(|detail| !kept.contains_key(&detail.id));
            text.extend(unseen.map(|detail| format!("# CONFIG_{} is not set\n", detail.option)));
        }
        let key = Key::default().with(&text);
        let entry =
            recipe::FRAGMENT.entry(self.cache, key, "Specialising the kernel", |_, out| {
                files::write(&out.join("specialized.config"), &text)
            })?;
        // The user's own fragments come later, and so win.
        choice.config.insert(0, entry.join("specialized.config"));
        Ok(choice)
    }
}

/// The Kconfig lines that turn off every part but the `kept` ones.
fn unset_others(kept: &KeptParts) -> String {
    let left_out = PARTS.iter().filter(|part| !kept.contains_key(&part.id));
    let options: BTreeSet<_> = left_out.flat_map(|part| part.options).collect();
    options.iter().map(|option| format!("# CONFIG_{option} is not set\n")).collect()
}

/// All that can make a kernel need a part.
#[derive(Default)]
struct Demands {
    /// What the application has been seen to use.
    learned: Option<Learned>,
    /// The calls that the application is known to make.
    calls: BTreeSet<Sysno>,
    /// The number of its `syscall` instructions that may make any call.
    unknown_sites: usize,
    features: BTreeSet<Feature>,
    /// Whether the kernel has a profile that may need any part, or is the debug kernel.
    has_profile: bool,
    /// Whether it has Firecracker's profile, which needs only PCI.
    is_for_firecracker: bool,
    has_root: bool,
}

impl Demands {
    fn kept_parts(&self) -> KeptParts {
        let parts = PARTS.iter().filter_map(|part| Some((part.id, self.reason_to_keep(part)?)));
        let details = DETAILS
            .iter()
            .filter_map(|detail| Some((detail.id, self.reason_to_keep_detail(detail)?)));
        parts.chain(details).collect()
    }

    fn reason_to_keep_detail(&self, detail: &Detail) -> Option<String> {
        let Learned { sockets, files, .. } = self.learned.as_ref()?;
        let is_sign = |name: &&String| detail.signs.iter().any(|sign| name.ends_with(sign));
        match sockets.iter().chain(files).find(is_sign) {
            Some(name) => Some(format!("the application was seen to use {name}")),
            None => self
                .features
                .contains(&Feature::Neighbours)
                .then(|| "other processes may need it".into()),
        }
    }

    /// The first call or file that needs `part`, of those that the application was seen to use.
    fn sign_of(&self, part: &Part) -> Option<&String> {
        let Learned { calls, files, .. } = self.learned.as_ref()?;
        let folder = match part.id {
            KernelPart::MessageQueues => Some("/dev/mqueue"),
            KernelPart::SystemVIpc => Some("/proc/sysvipc"),
            KernelPart::Network => Some("/proc/net/"),
            _ => None,
        };
        let call = part.calls.iter().find_map(|call| calls.get(call.name()));
        call.or_else(|| {
            files.iter().find(|file| folder.is_some_and(|folder| file.starts_with(folder)))
        })
    }

    fn reason_to_keep(&self, part: &Part) -> Option<String> {
        if let Some(call) = self.first_call_of(part.calls) {
            return Some(format!("the application can call {call}"));
        }
        if let Some(name) = self.sign_of(part) {
            return Some(format!("the application was seen to use {name}"));
        }
        if self.features.iter().any(|&feature| KernelPart::providing(feature) == Some(part.id)) {
            return Some("the manifest or a flag needs it".into());
        }
        if self.has_profile {
            return Some("a kernel profile may need it".into());
        }
        if self.is_for_firecracker && part.id == KernelPart::Pci {
            return Some("Firecracker needs it".into());
        }
        // Its disks, with all the volumes that a guest may have, need more slots than a microVM's.
        if self.has_root && matches!(part.id, KernelPart::RootOnDisk | KernelPart::Pci) {
            return Some("the application is in an image or a package".into());
        }

        // The other reasons are calls that the analysis cannot see.
        if part.calls.is_empty() {
            return None;
        }
        // A recorded run stands for those of the application and its children.
        let is_unrecorded = self.learned.is_none();
        if self.unknown_sites > 0 && is_unrecorded {
            return Some(format!("{} of the application's calls are unknown", self.unknown_sites));
        }
        if self.features.contains(&Feature::Neighbours) {
            return Some("other processes may need it".into());
        }
        let exec =
            self.first_call_of(&[Sysno::execve, Sysno::execveat]).filter(|_| is_unrecorded)?;
        Some(format!("the application can call {exec}, to run a program that may need it"))
    }

    /// The name of the first of `calls` that the application makes.
    fn first_call_of(&self, calls: &[Sysno]) -> Option<&'static str> {
        calls.iter().find(|call| self.calls.contains(call)).map(Sysno::name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(calls: &[Sysno], unknown_sites: usize) -> KeptParts {
        let calls = calls.iter().copied().collect();
        Demands { calls, unknown_sites, ..Demands::default() }.kept_parts()
    }

    fn names(kept: KeptParts) -> Vec<String> {
        let parts = PARTS.iter().filter(|part| kept.contains_key(&part.id));
        parts.map(|part| part.id.to_string()).collect()
    }

    #[test]
    fn every_part_names_real_options() {
        let (_, base) = crate::assets::under("kernel/config/base").next().unwrap();
        let base = String::from_utf8_lossy(base);
        for part in PARTS {
            for option in part.options {
                assert!(base.contains(&format!("CONFIG_{option}=")), "{}: {option}", part.id);
            }
        }
    }

    #[test]
    fn firecracker_keeps_only_pci() {
        let kept = Demands { is_for_firecracker: true, ..Demands::default() }.kept_parts();
        assert_eq!(Vec::from_iter(kept.into_keys()), [KernelPart::Pci]);
    }

    #[test]
    fn unknown_calls_keep_every_call() {
        let calls = [Sysno::write, Sysno::socket, Sysno::eventfd2];
        assert_eq!(names(kept(&calls, 0)), ["network", "eventfd"]);
        assert_eq!(kept(&[Sysno::write], 1).len(), PARTS.len() - 4);
        assert_eq!(names(kept(&[Sysno::execve], 0)), names(kept(&[], 1)));
    }

    #[test]
    fn a_recorded_run_stands_for_what_analysis_cannot_see() {
        let mut learned = Learned::default();
        learned.calls.insert("timerfd_create".into());
        learned.sockets.insert("AF_INET6".into());
        learned.files.insert("/proc/sysvipc/shm".into());
        let calls = [Sysno::socket, Sysno::execve].into();
        let kept =
            Demands { learned: Some(learned), calls, unknown_sites: 1, ..Demands::default() }
                .kept_parts();
        assert_eq!(kept[&KernelPart::Ipv6], "the application was seen to use AF_INET6");
        assert!(!kept.contains_key(&KernelPart::Tls));
        assert_eq!(names(kept), ["network", "timerfd", "System V IPC"]);
    }

    #[test]
    fn a_feature_keeps_its_part_and_says_so() {
        let demands = Demands { features: [Feature::Volumes].into(), ..Demands::default() };
        let reason = "the manifest or a flag needs it".to_owned();
        assert_eq!(demands.kept_parts(), [(KernelPart::Volumes, reason)].into());
    }

    #[test]
    fn the_fragment_unsets_the_other_parts_in_order() {
        let lines = "# CONFIG_BLK_DEV is not set\n# CONFIG_BLOCK is not set\n\
                     # CONFIG_EXT4_FS is not set\n# CONFIG_PCI is not set\n\
                     # CONFIG_PCI_MSI is not set\n# CONFIG_VIRTIO_BLK is not set\n\
                     # CONFIG_VIRTIO_PCI is not set\n";
        let mut kept = kept(&[], 1);
        kept.extend([KernelPart::RootOnDisk, KernelPart::Shares].map(|part| (part, String::new())));
        assert_eq!(unset_others(&kept), lines);
    }
}
