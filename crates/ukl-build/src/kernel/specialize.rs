//! A kernel without what its application cannot use.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ukl_bundle::KernelPart;
use ukl_host::{Key, files};
use ukl_manifest::{Feature, Kernel};

use crate::calls::Calls;
use crate::{Builder, Contents};

/// A part of the general kernel.
struct Part {
    name: KernelPart,
    /// The calls that need it.
    calls: &'static str,
    /// Its lines in base.config, with those that depend on them.
    options: &'static str,
}

const fn part(name: KernelPart, calls: &'static str, options: &'static str) -> Part {
    Part { name, calls, options }
}

const PARTS: [Part; 17] = [
    part(KernelPart::Volumes, "", "BLOCK BLK_DEV VIRTIO_BLK EXT4_FS"),
    // A seccomp filter is a socket filter.
    part(
        KernelPart::Network,
        "socket socketpair seccomp prctl",
        "NET UNIX PACKET INET IPV6 SYN_COOKIES TLS NETDEVICES NET_CORE VIRTIO_NET SECCOMP_FILTER",
    ),
    part(KernelPart::Seccomp, "seccomp prctl", "SECCOMP SECCOMP_FILTER"),
    part(KernelPart::Epoll, "epoll_create epoll_create1", "EPOLL"),
    part(KernelPart::Signalfd, "signalfd signalfd4", "SIGNALFD"),
    part(KernelPart::Timerfd, "timerfd_create", "TIMERFD"),
    part(KernelPart::Eventfd, "eventfd eventfd2", "EVENTFD"),
    part(KernelPart::Aio, "io_setup", "AIO"),
    part(KernelPart::IoUring, "io_uring_setup", "IO_URING"),
    part(KernelPart::SystemVIpc, "msgget semget shmget", "SYSVIPC"),
    part(KernelPart::MessageQueues, "mq_open", "POSIX_MQUEUE"),
    part(
        KernelPart::CrossMemoryAccess,
        "process_vm_readv process_vm_writev",
        "CROSS_MEMORY_ATTACH",
    ),
    part(KernelPart::FileLocks, "flock fcntl", "FILE_LOCKING"),
    part(KernelPart::Inotify, "inotify_init inotify_init1", "INOTIFY_USER"),
    part(KernelPart::FileHandles, "name_to_handle_at open_by_handle_at", "FHANDLE"),
    part(KernelPart::PortIo, "iopl ioperm", "X86_IOPL_IOPERM"),
    part(KernelPart::Ldt, "modify_ldt", "MODIFY_LDT_SYSCALL"),
];

impl Builder<'_> {
    /// The kernel for `contents`, and if it is specialised, why each part is in it.
    pub(crate) fn specialize(
        &self,
        contents: &Contents,
    ) -> Result<(Kernel, BTreeMap<KernelPart, String>)> {
        let mut kernel = contents.kernel.clone();
        if !kernel.specialize {
            return Ok((kernel, BTreeMap::new()));
        }
        let calls = Calls::of(contents)?;
        let unknown = calls.sites().filter(|site| site.unknown).count();
        let (names, mut kept, mut unset) = (calls.names(), BTreeMap::new(), BTreeSet::new());
        for part in PARTS {
            match part.reason(&kernel, &contents.features, &names, unknown) {
                Some(reason) => drop(kept.insert(part.name, reason)),
                None => unset.extend(part.options.split(' ')),
            }
        }

        let mut text = files::read_text(&self.assets.join("kernel/config/small.config"))?;
        text.extend(unset.iter().map(|option| format!("# CONFIG_{option} is not set\n")));
        let entry = self.cache.entry(
            "fragment",
            Key::default().with(&text),
            "Specialising the kernel",
            |_, out| files::write(&out.join("specialized.config"), &text),
        )?;
        kernel.config.insert(0, entry.join("specialized.config"));
        Ok((kernel, kept))
    }
}

impl Part {
    fn reason(
        &self,
        kernel: &Kernel,
        features: &BTreeSet<Feature>,
        calls: &BTreeSet<String>,
        unknown: usize,
    ) -> Option<String> {
        let runs_anything = features.contains(&Feature::Neighbours);
        let exec = ["execve", "execveat"].into_iter().find(|it| calls.contains(*it));
        Some(match self.calls.split(' ').find(|call| calls.contains(*call)) {
            Some(call) => format!("the application can call {call}"),
            None if features
                .iter()
                .any(|&feature| KernelPart::providing(feature) == Some(self.name)) =>
            {
                "the manifest or a flag needs it".into()
            }
            None if kernel.debug || !kernel.profiles.is_empty() => {
                "a kernel profile may need it".into()
            }
            None if self.calls.is_empty() => return None,
            None if unknown > 0 => format!("{unknown} of the application's calls are unknown"),
            None if runs_anything => "other processes may need it".into(),
            None => {
                format!("the application can call {}, to run a program that may need it", exec?)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_names_real_calls_and_options() {
        let (_, base) = crate::assets::under("kernel/config/base").next().unwrap();
        let calls: BTreeSet<_> = (0..500).map(crate::calls::name).collect();
        for part in PARTS {
            assert!(part.calls.split_whitespace().all(|it| calls.contains(it)), "{}", part.name);
            let is_set = |it| String::from_utf8_lossy(base).contains(&format!("CONFIG_{it}=y"));
            assert!(part.options.split(' ').all(is_set), "{}", part.name);
        }
    }

    #[test]
    fn unknown_calls_keep_every_call() {
        let kept = |calls: &[&str], unknown| {
            let calls = calls.iter().map(ToString::to_string).collect();
            let needed = |it: &&Part| {
                it.reason(&Kernel::default(), &BTreeSet::new(), &calls, unknown).is_some()
            };
            PARTS.iter().filter(needed).map(|it| it.name.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(kept(&["write", "socket", "eventfd2"], 0), ["network", "eventfd"]);
        assert_eq!(kept(&["write"], 1).len(), PARTS.len() - 1);
        assert_eq!(kept(&["execve"], 0), kept(&[], 1));
    }
}
