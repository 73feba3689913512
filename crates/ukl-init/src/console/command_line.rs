//! Settings from the kernel's command line, as a boot loader or urunc writes them.
//!
//! The kernel gives init each `KEY=VALUE` that it does not know as a variable, and the words
//! after `--` as arguments.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ukl_protocol::{Addressing, Boot, Bytes, Interface, Lease};

use super::urunc;
use crate::bytes::path;
use crate::network::netmask::prefix_of;

/// Adds init's own arguments and variables to `boot`.
pub fn apply(
    boot: &mut Boot,
    args: impl Iterator<Item = Bytes>,
    variables: impl Iterator<Item = (Bytes, Bytes)>,
) -> Result<()> {
    boot.command.extend(join_quoted(args));

    for (key, value) in variables {
        let text = String::from_utf8_lossy(&value);
        match (key.as_slice(), text.as_ref()) {
            (b"ip", _) => {
                boot.interfaces.clear();
                if let Some(addressing) = parse_ip(&text).with_context(|| format!("ip={text}"))? {
                    boot.interfaces.push(Interface { mac: None, addressing, fallback: false });
                }
            }
            (urunc::PATH_VARIABLE, _) => {
                let file = fs::read(path(&value)).with_context(|| format!("cannot read {text}"))?;
                urunc::apply(boot, &file).with_context(|| format!("{text} is wrong"))?;
            }
            // urunc's word that the gateway is outside the subnet, which `ip=` shows anyway.
            (b"URUNIT_DEFROUTE", _) => {}
            // The kernel's own defaults must not replace the application's.
            (b"HOME", "/") | (b"TERM", "linux") => {}
            _ => boot.env.push((key, value)),
        }
    }
    Ok(())
}

/// urunc puts single quotes round an argument that has spaces, and the kernel splits it even so.
/// This puts such arguments back together. A quote that is never closed is kept.
fn join_quoted(words: impl Iterator<Item = Bytes>) -> Vec<Bytes> {
    let mut args = Vec::new();
    // The words since an opening quote, with that quote.
    let mut unclosed: Option<Bytes> = None;
    for word in words {
        let text = match unclosed.take() {
            Some(start) => [start, word].join(&b' '),
            None => word,
        };
        match text.as_slice() {
            [b'\'', quoted @ .., b'\''] => args.push(quoted.to_vec()),
            [b'\'', ..] => unclosed = Some(text),
            _ => args.push(text),
        }
    }
    args.extend(unclosed);
    args
}

/// Reads `CLIENT:SERVER:GATEWAY:NETMASK:HOST:DEVICE:AUTOCONF:DNS:DNS`, as Linux has it.
fn parse_ip(text: &str) -> Result<Option<Addressing>> {
    let fields: Vec<&str> = text.split(':').collect();
    let address = match fields[0] {
        "off" | "none" => return Ok(None),
        "" | "dhcp" | "on" | "any" => return Ok(Some(Addressing::Dhcp)),
        client => client.parse().context("the address is wrong")?,
    };
    let gateway = optional_address(&fields, 2)?;
    let netmask = optional_address(&fields, 3)?;
    let mut dns = Vec::new();
    dns.extend(optional_address(&fields, 7)?);
    dns.extend(optional_address(&fields, 8)?);
    Ok(Some(Addressing::Static(Lease { address, prefix: prefix_of(netmask), gateway, dns })))
}

fn optional_address(fields: &[&str], index: usize) -> Result<Option<Ipv4Addr>> {
    match fields.get(index) {
        None | Some(&"") => Ok(None),
        Some(field) => Ok(Some(field.parse().context("an address is wrong")?)),
    }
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
        let variables = variables.map(|(key, value)| (key.into(), value.into()));
        apply(&mut boot, args.into_iter(), variables).unwrap();

        assert_eq!(boot.command, ["-v", "two more words", "'open"].map(Bytes::from));
        assert_eq!(boot.env, [(b"A".into(), b"b".into())]);
        let address = Ipv4Addr::new(10, 4, 0, 9);
        let gateway = Some(Ipv4Addr::new(10, 4, 0, 1));
        let lease = Lease { address, prefix: 16, gateway, dns: Vec::new() };
        let addressing = Addressing::Static(lease);
        assert_eq!(boot.interfaces, [Interface { mac: None, addressing, fallback: false }]);
    }

    #[test]
    fn a_quote_may_stand_alone_or_enclose_one_word() {
        let words = ["'", "a", "'", "'b'", "''", "c'"].map(Bytes::from);
        assert_eq!(join_quoted(words.into_iter()), [" a ", "b", "", "c'"].map(Bytes::from));
    }
}
