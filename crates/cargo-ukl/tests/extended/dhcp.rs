//! init's DHCP client, against dnsmasq.

use crate::report;
use crate::support::*;

/// In a network namespace of its own. The guest's other interface has its address already. dnsmasq
/// pings an address before it offers it, which takes longer than the client waits for one answer.
const SCRIPT: &str = r#"
ip tuntap add tap0 mode tap; ip address add 192.168.77.1/24 dev tap0; ip link set tap0 up; ip link set lo up
python3 dhcp.py >messages & watcher=$!
cp first-options options
offer() {
    dnsmasq --no-daemon --conf-file= --port=0 --interface=tap0 --leasefile-ro --dhcp-authoritative \
        --dhcp-range=$1,$1,2m --dhcp-optsfile=options 2>/dev/null & server=$!
}
offer 192.168.77.50
trap 'kill $server $watcher; cargo ukl stop g >&2' EXIT
until [ -s messages ]; do kill -0 $watcher; sleep 0.1; done

cargo ukl run report.c --timeout 400 -d --name g --tap tap0 --ip dhcp -- serve >&2
cargo ukl wait g --port 7000 >&2
describe() { cargo ukl exec g ip route show dev eth1; cargo ukl exec g cat /sys/class/net/eth1/mtu; }
describe >first
curl -s -m 100 telnet://192.168.77.50:7000

cp second-options options; kill -HUP $server
# The routes change last. Once the guest is past its deadline, `describe` fails the script.
while ! grep -qs 198.51.100 second; do sleep 1; describe >second; done

# The server is away when a renewal is due, and the next one refuses the address.
kill $server; sleep 15
curl -s -m 100 telnet://192.168.77.50:7000
offer 192.168.77.60
while ! grep -qs 77.60 third; do sleep 1; cargo ukl exec g ip address show dev eth1 >third; done
curl -s -m 100 telnet://192.168.77.60:7000
cargo ukl exec g cat /proc/net/packet >packet-sockets
"#;

/// As a cloud might: a lone address, whose gateway only the classless routes lead to.
const FIRST_OPTIONS: &str = "option:T1,5
option:netmask,255.255.255.255
option:mtu,1460
option:router,192.168.77.9
option:classless-static-route,0.0.0.0/0,192.168.77.1,192.168.77.1/32,0.0.0.0,203.0.113.128/25,192.168.77.2
";

const SECOND_OPTIONS: &str = "option:T1,5
option:netmask,255.255.255.255
option:mtu,1400
option:classless-static-route,0.0.0.0/0,192.168.77.1,198.51.100.0/24,192.168.77.1
";

#[test]
fn a_lease_brings_its_mtu_and_routes_and_lasts_until_it_is_refused() {
    let folder = report::folder();
    folder.write("dhcp.py", include_str!("dhcp.py"));
    folder.write("first-options", FIRST_OPTIONS);
    folder.write("second-options", SECOND_OPTIONS);
    let mut script = shell(folder.path(), r#"unshare -rn sh -ec "$0""#);
    let answer = script.arg(SCRIPT).env("UKL_STATE_DIR", folder.join("state")).succeeds();
    assert_eq!(answer, "served from ring 0\n".repeat(3));

    let lines = |name: &str| -> Vec<String> {
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    };
    let default = "default via 192.168.77.1";
    let gateway = "192.168.77.1 scope link";
    let other_gateway = "192.168.77.2 scope link";
    let network = "203.0.113.128/25 via 192.168.77.2";
    assert_eq!(lines("first"), [default, gateway, other_gateway, network, "1460"]);
    assert_eq!(lines("second"), [default, gateway, "198.51.100.0/24 via 192.168.77.1", "1400"]);
    // Only the heading: an open packet socket would turn the fast paths off.
    assert_eq!(lines("packet-sockets").len(), 1);

    let mut messages = lines("messages").split_off(1);
    let id = messages[0].rsplit(' ').next().unwrap().to_owned();
    let discover = format!("discover 0.0.0.0 255.255.255.255 {id}");
    assert_eq!(messages[1], discover, "{messages:?}");
    messages.dedup();
    assert_eq!(messages[..2], [discover, format!("request 0.0.0.0 255.255.255.255 {id}")]);
    assert!(messages[2].starts_with("request 192.168.77.50 192.168.77.1 "), "{messages:?}");
    assert!(!messages[2].ends_with(&id), "{messages:?}");
}
