//! A [`Boot`] as JSON that every init and every `run` of bundle format 1 understands.
//!
//! The first release's init is not told its transport, interfaces or names. It reads two other
//! keys, `standalone` and `network`, and takes the rest to be as on QEMU's user network. So the
//! JSON has those keys too, and JSON that has only those is completed here.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::{Addressing, Boot, Interface, Transport};

/// The addresses of QEMU's user network. The first release's init has them built in, so `run`
/// must keep to them for as long as it boots format 1 bundles.
pub mod user_network {
    use std::net::Ipv4Addr;

    use crate::{Addressing, Interface, Lease, Names};

    /// The hardware address of the guest's interface.
    pub const MAC: &str = "52:54:00:12:34:56";
    /// The guest's address.
    pub const GUEST: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);
    const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);
    const NAME_SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 3);
    const HOSTNAME: &str = "ukl";

    /// The guest's interface.
    pub fn interface() -> Interface {
        let lease = Lease { address: GUEST, prefix: 24, gateway: Some(GATEWAY), dns: Vec::new() };
        Interface { mac: Some(MAC.into()), addressing: Addressing::Static(lease), fallback: true }
    }

    /// The names of the guest and of the host, and QEMU's name server.
    pub fn names() -> Names {
        Names {
            hostname: HOSTNAME.into(),
            hosts: vec![(GUEST, HOSTNAME.into()), (GATEWAY, "host".into())],
            servers: vec![NAME_SERVER],
        }
    }
}

/// The keys of the first release.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FirstRelease {
    /// Whether the transport is the console.
    standalone: bool,
    /// How to address the interface that is not on the user network.
    network: Option<Addressing>,
    /// Present in the JSON of every later release.
    #[serde(skip_serializing)]
    transport: Option<IgnoredAny>,
}

/// One JSON object with the keys of both.
#[derive(Serialize)]
struct BothReleases<'a> {
    #[serde(flatten)]
    boot: &'a Boot,
    #[serde(flatten)]
    first_release: FirstRelease,
}

impl Boot {
    /// The content of the file at [`BOOT_PATH`](crate::BOOT_PATH).
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let other_interface = self.interfaces.iter().find(|interface| !interface.fallback);
        let first_release = FirstRelease {
            standalone: self.transport == Transport::Console,
            network: other_interface.map(|interface| interface.addressing.clone()),
            transport: None,
        };
        serde_json::to_vec(&BothReleases { boot: self, first_release })
    }

    /// Reads that file.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let mut boot: Self = serde_json::from_slice(json)?;
        let first_release: FirstRelease = serde_json::from_slice(json)?;
        let is_from_later_release = first_release.transport.is_some();
        if is_from_later_release {
            return Ok(boot);
        }

        if first_release.standalone {
            boot.transport = Transport::Console;
        } else {
            boot.interfaces.push(user_network::interface());
        }
        if let Some(addressing) = first_release.network {
            boot.interfaces.push(Interface { mac: None, addressing, fallback: false });
        }
        boot.names = user_network::names();
        Ok(boot)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use serde_json::{Value, json};

    use super::*;
    use crate::{Lease, Names};

    const STATIC_JSON: &str = concat!(
        r#"{"Static":{"address":"192.168.77.2","prefix":24,"gateway":"192.168.77.1","#,
        r#""dns":["192.168.77.3"]}}"#
    );

    /// Every key that the first release wrote, in its order.
    fn first_release_json(network: &str, standalone: bool) -> String {
        let other_keys = concat!(
            r#""command":[[47,97]],"env":[[[75],[86]]],"workdir":[47,119],"beside":[[98]],"#,
            r#""volumes":[[47,118]],"terminal":true,"seed":[1,2],"modules":[[109]],"#,
            r#""sysctls":[["a.b","1"]],"limits":[[7,64]],"startup":[[115]],"user":[5,6],"#,
            r#""launcher":true"#
        );
        let disks = r#""disks":[[[100],[47,100]]]"#;
        format!(r#"{{{other_keys},"network":{network},"standalone":{standalone},{disks}}}"#)
    }

    /// What that JSON means, with this transport and these interfaces.
    fn boot(transport: Transport, interfaces: Vec<Interface>) -> Boot {
        let names = Names {
            hostname: "ukl".into(),
            hosts: vec![
                (Ipv4Addr::new(10, 0, 2, 15), "ukl".into()),
                (Ipv4Addr::new(10, 0, 2, 2), "host".into()),
            ],
            servers: vec![Ipv4Addr::new(10, 0, 2, 3)],
        };
        Boot {
            transport,
            interfaces,
            names,
            command: vec!["/a".into()],
            env: vec![("K".into(), "V".into())],
            workdir: "/w".into(),
            beside: vec!["b".into()],
            volumes: vec!["/v".into()],
            terminal: true,
            seed: vec![1, 2],
            modules: vec!["m".into()],
            sysctls: vec![("a.b".into(), "1".into())],
            limits: vec![(7, 64)],
            startup: vec!["s".into()],
            user: Some((5, 6)),
            launcher: true,
            disks: vec![("d".into(), "/d".into())],
            ..Boot::default()
        }
    }

    /// The interface that the first release's init has built in.
    fn built_in() -> Interface {
        let lease = Lease {
            address: Ipv4Addr::new(10, 0, 2, 15),
            prefix: 24,
            gateway: Some(Ipv4Addr::new(10, 0, 2, 2)),
            dns: Vec::new(),
        };
        let mac = Some("52:54:00:12:34:56".into());
        Interface { mac, addressing: Addressing::Static(lease), fallback: true }
    }

    fn leased() -> Interface {
        Interface { mac: None, addressing: Addressing::Dhcp, fallback: false }
    }

    fn fixed() -> Interface {
        let lease = Lease {
            address: Ipv4Addr::new(192, 168, 77, 2),
            prefix: 24,
            gateway: Some(Ipv4Addr::new(192, 168, 77, 1)),
            dns: vec![Ipv4Addr::new(192, 168, 77, 3)],
        };
        Interface { mac: None, addressing: Addressing::Static(lease), fallback: false }
    }

    /// Each kind of boot that the first release could describe, and its JSON.
    fn first_release_boots() -> [(Boot, String); 6] {
        use Transport::{Console, VirtioPort};
        [
            (boot(VirtioPort, vec![built_in()]), first_release_json("null", false)),
            (boot(VirtioPort, vec![built_in(), fixed()]), first_release_json(STATIC_JSON, false)),
            (boot(VirtioPort, vec![built_in(), leased()]), first_release_json(r#""Dhcp""#, false)),
            (boot(Console, Vec::new()), first_release_json("null", true)),
            (boot(Console, vec![fixed()]), first_release_json(STATIC_JSON, true)),
            (boot(Console, vec![leased()]), first_release_json(r#""Dhcp""#, true)),
        ]
    }

    #[test]
    fn the_first_release_s_json_is_completed() {
        for (boot, json) in first_release_boots() {
            assert_eq!(Boot::from_json(json.as_bytes()).unwrap(), boot, "{json}");
        }
    }

    #[test]
    fn today_s_json_is_the_first_release_s_with_more_keys() {
        for (boot, json) in first_release_boots() {
            let mut written: Value = serde_json::from_slice(&boot.to_json().unwrap()).unwrap();
            let of_revision_1 = ["transport", "interfaces", "names", "peers", "quiet", "keep_time"];
            let of_revision_2 = [
                "application",
                "groups",
                "setup",
                "root",
                "main_process",
                "touch_ups",
                "shares",
                "window",
                "stop_signal",
                "health",
                "default_program",
            ];
            for key in of_revision_1.into_iter().chain(of_revision_2) {
                written.as_object_mut().unwrap().remove(key).expect(key);
            }
            assert_eq!(written, serde_json::from_str::<Value>(&json).unwrap());
        }
    }

    #[test]
    fn today_s_json_round_trips() {
        for (boot, _) in first_release_boots() {
            assert_eq!(Boot::from_json(&boot.to_json().unwrap()).unwrap(), boot);
        }
    }

    #[test]
    fn nothing_is_added_to_today_s_json() {
        let bare = Boot::default();
        let json = bare.to_json().unwrap();
        assert_eq!(Boot::from_json(&json).unwrap(), bare);

        let written: Value = serde_json::from_slice(&json).unwrap();
        assert_eq!(written["standalone"], json!(false));
        assert_eq!(written.get("network"), Some(&Value::Null));
    }
}
