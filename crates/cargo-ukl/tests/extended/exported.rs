//! Exported images, on machines that `run` has no part in.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const EXPORT: &str = "cargo ukl export redis --out out";

/// The requests that a guest serves after its first, one at a time and on one connection.
const PINGS: u64 = 100;

/// Requires that the counters on a guest's `console` show the fast paths to and from its driver.
#[track_caller]
fn assert_took_fast_paths(console: &str) {
    // A packet rightly takes Linux's path now and then, as when it comes before the last one's ACK.
    for name in ["tcp_recv", "tcp_send", "requests", "replies"] {
        assert!(counter(console, name) > PINGS / 2, "too few {name} in:\n{console}");
    }
}

/// Boots Redis under QEMU's `options` with the network card `device`, checks that it serves, and
/// stops it with the monitor command `button`. Returns its count of boots, and then its console.
fn serve(folder: &Path, options: &str, device: &str, button: &str) -> String {
    let port = free_port();
    let network = format!(
        "-netdev user,id=n,hostfwd=tcp:127.0.0.1:{port}-:6379 -device {device},netdev=n,romfile="
    );
    let machine = "exec timeout 200 qemu-system-x86_64 -M q35 -cpu max -m 512 -nodefaults -display none -no-reboot";
    let script = format!("{machine} -monitor unix:monitor,server=on,wait=off {network} {options}");
    let mut qemu = Running::start(&mut shell(folder, &script));
    qemu.expect_line("Ready to accept connections");
    let redis = |words: &str| {
        Command::new("redis-cli").args(format!("-p {port} {words}").split(' ')).succeeds()
    };
    let count = redis("incr boots");
    assert_eq!(redis(&format!("-r {PINGS} ping")), "PONG\n".repeat(PINGS as usize));

    let mut monitor = UnixStream::connect(folder.join("monitor")).unwrap();
    writeln!(monitor, "{button}").unwrap();
    let Ending { status, stdout: console, .. } = qemu.finish();
    assert_has(&console, &["DB saved on disk", "the application ended with status 0"]);
    assert!(!console.lines().any(ukl_guest::is_complaint), "{console}");
    assert_took_fast_paths(&console);
    assert_eq!(status, Some(0));
    count + &console
}

#[test]
fn a_pc_boots_the_bzimage_and_the_efi_file_and_keeps_its_disk() {
    let folder = tempfile::tempdir().unwrap();
    let export = format!("{EXPORT} --ip dhcp --disk /dev/nvme0n1:/data --beside");
    let script = format!(
        "{export} \"$0\"; cargo ukl volume create disk --size 64M
        mkdir -p esp/EFI/BOOT; cp out/ukl.efi esp/EFI/BOOT/BOOTX64.EFI; python3 -m json.tool out/firecracker.json"
    );
    shell(folder.path(), &script).arg(COUNTERS).succeeds();

    let disk =
        "-serial stdio -drive id=d,if=none,format=raw,file=disk -device nvme,drive=d,serial=1";
    let direct =
        format!("{disk} -kernel out/bzImage -initrd out/initramfs.cpio -append console=ttyS0");
    let first = serve(folder.path(), &direct, "e1000", "system_powerdown");
    assert!(first.starts_with("1\n"), "{first}");

    let firmware = format!(
        "{disk} -bios /usr/share/ovmf/OVMF.fd -drive if=virtio,format=raw,readonly=on,file=fat:esp"
    );
    let second = serve(folder.path(), &firmware, "e1000e", "sendkey ctrl-alt-delete");
    assert!(second.starts_with("2\n"), "{second}");
}

#[test]
fn the_urunc_image_boots_with_urunc_s_command_line_on_either_console() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "{EXPORT} --format urunc --beside \"$0\"
        skopeo --insecure-policy copy -q oci:out:latest dir:checked
        umoci unpack --rootless --image out:latest unpacked >&2; skopeo inspect --raw oci:out:latest"
    );
    assert_has(
        &shell(folder.path(), &script).arg(COUNTERS).succeeds(),
        &[r#""com.urunc.unikernel.unikernelType":"linux""#],
    );

    let files = "-kernel unpacked/rootfs/unikernel/kernel -initrd unpacked/rootfs/unikernel/initrd";
    let virtio = "-device virtio-serial-pci -chardev stdio,id=c -device virtconsole,chardev=c";
    for (console, device) in [("ttyS0", "-serial stdio"), ("hvc0", virtio)] {
        let line = format!(
            "panic=-1 console={console} root=/dev/ram0 rw ip=10.0.2.15::10.0.2.2:255.255.255.0:urunc:eth0:off \
             PATH=/bin rdinit=/urunit -- --save '60 1'"
        );
        serve(
            folder.path(),
            &format!("{files} {device} -append \"{line}\""),
            "virtio-net-pci",
            "system_powerdown",
        );
    }
}

#[test]
fn the_self_contained_image_serves_under_runc() {
    let folder = tempfile::tempdir().unwrap();
    let port = free_port();
    let configure = format!(
        "import json; c = json.load(open('config.json')); c['process']['terminal'] = False; \
         c['process']['args'] += ['--timeout=200', '--publish={port}:6379']; json.dump(c, open('config.json', 'w'))"
    );
    let script = "cargo ukl export redis --format container --out out >&2
        skopeo --insecure-policy copy -q oci:out:latest dir:checked
        umoci unpack --rootless --image out:latest unpacked >&2; cd unpacked; python3 -c \"$0\"
        exec runc --root ../state run redis";
    let mut container = Running::start(shell(folder.path(), script).arg(configure));
    container.expect_line("Ready to accept connections");
    let ask = format!("redis-cli -p {port} info server; runc --root state kill redis TERM");
    assert_has(&shell(folder.path(), &ask).succeeds(), &["executable:/ukl/redis-server"]);
    assert_eq!(container.finish().status, Some(0));
}
