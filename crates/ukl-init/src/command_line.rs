//! Settings from the kernel's command line, as a boot loader or urunc writes them.
//!
//! The kernel gives init each `KEY=VALUE` that it does not know as a variable, and the words
//! after `--` as arguments.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ukl_protocol::{Addressing, Boot, Bytes, Interface, Lease};

/// Adds init's own arguments and variables to `boot`.
pub fn apply(
    boot: &mut Boot,
    args: impl Iterator<Item = Bytes>,
    variables: impl Iterator<Item = (Bytes, Bytes)>,
) -> Result<()> {
    // urunc puts single quotes round an argument that has spaces, and the kernel splits it.
    let mut open: Option<Bytes> = None;
    for word in args {
        let joined = open.take().map(|start| [start, word.clone()].join(&b' '));
        match joined.as_deref().or(word.strip_prefix(b"'")) {
            Some([whole @ .., b'\'']) => boot.command.push(whole.to_vec()),
            Some(start) => open = Some(start.to_vec()),
            None => boot.command.push(word),
        }
    }
    boot.command.extend(open.map(|start| [b"'", &start[..]].concat()));

    for (key, value) in variables {
        let text = String::from_utf8_lossy(&value);
        match (&key[..], &*text) {
            (b"ip", _) => {
                let addressing = addressing(&text).with_context(|| format!("ip={text}"))?;
                let interface = |addressing| Interface { mac: None, addressing, fallback: false };
                boot.interfaces = addressing.map(interface).into_iter().collect();
            }
            // The kernel's own defaults must not replace the application's.
            (b"HOME", "/") | (b"TERM", "linux") => {}
            _ => boot.env.push((key, value)),
        }
    }
    Ok(())
}

/// `CLIENT:SERVER:GATEWAY:NETMASK:HOST:DEVICE:AUTOCONF:DNS:DNS`, as Linux has it.
fn addressing(text: &str) -> Result<Option<Addressing>> {
    let fields: Vec<_> = text.split(':').collect();
    let field = |index: usize| {
        let text = fields.get(index).filter(|it| !it.is_empty());
        text.map(|it| it.parse::<Ipv4Addr>().context("an address is wrong")).transpose()
    };
    Ok(match fields[0] {
        "off" | "none" => None,
        "" | "dhcp" | "on" | "any" => Some(Addressing::Dhcp),
        address => Some(Addressing::Static(Lease {
            address: address.parse().context("the address is wrong")?,
            prefix: field(3)?.map_or(24, |mask| mask.to_bits().leading_ones() as u8),
            gateway: field(2)?,
            dns: field(7)?.into_iter().chain(field(8)?).collect(),
        })),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_urunc_writes_is_understood() {
        let mut boot = Boot::default();
        let args = ["-v", "'two", "more", "words'", "'open"].map(Bytes::from);
        let variables = [("HOME", "/"), ("ip", "10.4.0.9::10.4.0.1:255.255.0.0:urunc:eth0:off")];
        let variables = variables.into_iter().chain([("A", "b")]);
        apply(&mut boot, args.into_iter(), variables.map(|(k, v)| (k.into(), v.into()))).unwrap();

        assert_eq!(boot.command, ["-v", "two more words", "'open"].map(Bytes::from));
        assert_eq!(boot.env, [(b"A".into(), b"b".into())]);
        let (address, gateway) = ([10, 4, 0, 9].into(), Some([10, 4, 0, 1].into()));
        let lease = Lease { address, prefix: 16, gateway, dns: Vec::new() };
        let addressing = Addressing::Static(lease);
        assert_eq!(boot.interfaces, [Interface { mac: None, addressing, fallback: false }]);
    }
}
