//! A network card with a transmit queue for each CPU.

use crate::support::*;

const ROUNDS: u64 = 200;

/// Has `$1` rounds with queues.c, in a network namespace of its own. Prints the guest's console,
/// and how many of its segments came out of order.
const SCRIPT: &str = r#"
ip tuntap add tap0 mode tap multi_queue vnet_hdr
ip address add 192.168.77.1/24 dev tap0
ip link set tap0 up
timeout 200 qemu-system-x86_64 -M q35 -accel tcg,thread=single -cpu max -smp 2 -m 256 \
    -nodefaults -display none -no-reboot -serial file:console \
    -netdev tap,id=n,ifname=tap0,queues=2,script=no,downscript=no \
    -device virtio-net-pci,netdev=n,mq=on,vectors=6,romfile= \
    -kernel out/bzImage -initrd out/initramfs.cpio -append console=ttyS0 & qemu=$!
trap 'kill $qemu; cat console >&2' EXIT
until grep -qs listening console; do kill -0 $qemu; sleep 0.1; done

exec 3<>/dev/tcp/192.168.77.2/7000
for round in $(seq $1); do
    printf . >&3
    read -r -t 60 -N 2 reply <&3
    [ $reply = ab ]
done
exec 3>&-
wait $qemu
trap - EXIT
cat console
nstat -asz TcpExtTCPOFOQueue
"#;

/// Whether /proc/interrupts, which is in `report`, shows that the card has used this queue.
fn has_sent_on(report: &str, queue: u8) -> bool {
    let name = format!("-output.{queue}");
    let line = report.lines().find(|line| line.ends_with(&name)).expect(report);
    line.split_whitespace().skip(1).take(2).any(|count_on_cpu| count_on_cpu != "0")
}

#[test]
fn a_flow_keeps_its_queue_while_a_fast_reply_is_in_the_ring() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("queues.c"), include_str!("queues.c")).unwrap();
    let export = format!("cargo ukl export queues.c --out out --ip 192.168.77.2/24 -- {ROUNDS}");
    shell(folder.path(), &export).succeeds();

    let mut script = shell(folder.path(), r#"unshare -rn bash -ec "$0" - "$1""#);
    let report = script.arg(SCRIPT).arg(ROUNDS.to_string()).succeeds();
    assert!(!report.lines().any(ukl_guest::is_complaint), "{report}");
    assert!(counter(&report, "replies") > ROUNDS / 2, "{report}");
    assert!(has_sent_on(&report, 0) && has_sent_on(&report, 1), "{report}");

    let disorder = report.lines().find_map(|line| line.strip_prefix("TcpExtTCPOFOQueue"));
    assert_eq!(disorder.and_then(|line| line.split_whitespace().next()), Some("0"), "{report}");
}
