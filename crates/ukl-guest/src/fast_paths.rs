//! Kernel options that turn the network's fast paths off.

use anyhow::Result;
use ukl_bundle::Bundle;
use ukl_manifest::Mode;

/// Each of these hooks into a layer between TCP and the driver, so a kernel that has one takes no
/// fast path past those layers. The kernel's own list is `UKL_PLAIN_STACK`.
const BLOCKING_OPTIONS: [&str; 10] = [
    "CONFIG_NETFILTER",
    "CONFIG_XFRM",
    "CONFIG_NET_XGRESS",
    "CONFIG_BPF_SYSCALL",
    "CONFIG_LWTUNNEL",
    "CONFIG_RPS",
    "CONFIG_NET_L3_MASTER_DEV",
    "CONFIG_TCP_MD5SIG",
    "CONFIG_TCP_AO",
    "CONFIG_SECURITY_NETWORK",
];

/// The options of the kernel of `bundle` that keep it from fast paths that its mode would take.
pub fn blocking_options(bundle: &Bundle) -> Result<Vec<&'static str>> {
    if bundle.mode != Mode::Shortcut {
        return Ok(Vec::new());
    }
    Ok(blocking_options_in(&bundle.config()?))
}

/// Why fast paths are off for every call and packet of `bundle`, if any are.
pub fn reasons_for_being_off(bundle: &Bundle) -> Result<Vec<String>> {
    let mut reasons = Vec::new();
    if bundle.mode != Mode::Shortcut {
        reasons.push(format!("all, because it was built for {} mode", bundle.mode));
    }
    for option in blocking_options(bundle)? {
        reasons.push(format!("those between TCP and the driver, because its kernel has {option}"));
    }
    for path in &bundle.unreviewed {
        reasons.push(format!("{path}, because that is not reviewed for Linux {}", bundle.linux));
    }
    Ok(reasons)
}

fn blocking_options_in(config: &str) -> Vec<&'static str> {
    let is_set = |option: &&str| {
        config.lines().any(|line| matches!(line.strip_prefix(option), Some("=y" | "=m")))
    };
    BLOCKING_OPTIONS.into_iter().filter(is_set).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_list_is_the_kernels() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../kernel/src/net/stack.h");
        let header = fs::read_to_string(path).unwrap();
        let (_, definition) = header.split_once("#define UKL_PLAIN_STACK").unwrap();
        let (definition, _) = definition.split_once("\n\n").unwrap();
        let tests = definition.split("!IS_ENABLED(").skip(1);
        let options: Vec<_> = tests.map(|test| test.split_once(')').unwrap().0).collect();
        assert_eq!(options, BLOCKING_OPTIONS);
    }

    #[test]
    fn only_options_that_are_set_count() {
        let config = "CONFIG_BPF_SYSCALL=y\n# CONFIG_NETFILTER is not set\nCONFIG_XFRM_OFFLOAD=y\n";
        assert_eq!(blocking_options_in(config), ["CONFIG_BPF_SYSCALL"]);
    }
}
