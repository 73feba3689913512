//! Exported images that a PC's firmware starts.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use crate::report;
use crate::support::*;

const STUB: &str = "/usr/lib/systemd/boot/efi/linuxx64.efi.stub";
const PC: &str = "exec timeout 200 qemu-system-x86_64 -M q35 -cpu max -m 256 \
                  -nodefaults -display none -no-reboot -serial stdio";
const UEFI: &str = "-bios /usr/share/ovmf/OVMF.fd";

/// The host's stub, moved to the base address of systemd 257's. It can run at any address.
fn stub_at_a_high_address() -> Vec<u8> {
    const BASE: u64 = 0x1_4df9_0000;
    const HEADER_POINTER: usize = 0x3c;
    const BASE_IN_HEADER: usize = 48;

    let mut stub = fs::read(STUB).unwrap();
    let header = u32::from_le_bytes(*stub[HEADER_POINTER..].first_chunk().unwrap()) as usize;
    *stub[header + BASE_IN_HEADER..].first_chunk_mut().unwrap() = BASE.to_le_bytes();
    stub
}

#[test]
fn the_efi_file_boots_with_a_stub_whose_sections_lie_where_systemd_257_s_do() {
    let folder = report::folder();
    folder.write("stub", stub_at_a_high_address());
    let export = format!(
        "unshare -rm sh -ec 'mount --bind stub {STUB}; cargo ukl export report.c --out out'
        mkdir -p esp/EFI/BOOT; cp out/ukl.efi esp/EFI/BOOT/BOOTX64.EFI; objdump -p out/ukl.efi"
    );
    assert_has(&shell(folder.path(), &export).succeeds(), &["000000014df90000"]);

    let boot = format!("{PC} {UEFI} -drive if=virtio,format=raw,readonly=on,file=fat:esp");
    let console = report::console_at_end(Running::start(&mut shell(folder.path(), &boot)));
    assert_has(&console, &["running in ring 0", "the application ended with status 0"]);
}

#[test]
fn the_disk_image_is_made_without_privilege_and_boots_by_bios_and_by_uefi() {
    let folder = report::folder();
    // In a user namespace, even the host's root can use no loop device and mount no disk.
    let export = "unshare --map-user=1000 --map-group=1000 \
            cargo ukl export report.c --format disk --ip dhcp --out out -- serve
        ls -A out; sfdisk --verify out/disk.raw; sfdisk --dump out/disk.raw";
    let table = shell(folder.path(), export).succeeds();
    assert!(table.starts_with("disk.raw\nout/disk.raw:\nNo errors detected"), "{table}");
    assert_has(&table, &["label: gpt", "type=C12A7328-F81F-11D2-BA4B-00A0C93EC93B"]);
    assert_eq!(folder.join("out/disk.raw").metadata().unwrap().len(), 1 << 30);

    for firmware in ["", UEFI] {
        for controller in ["virtio-blk-pci", "nvme,serial=1"] {
            let port = free_port();
            let boot = format!(
                "{PC} {firmware} -monitor unix:monitor,server=on,wait=off \
                 -drive id=d,if=none,format=raw,snapshot=on,file=out/disk.raw \
                 -device {controller},drive=d,bootindex=0 \
                 -netdev user,id=n,hostfwd=tcp:127.0.0.1:{port}-:7000 \
                 -device virtio-net-pci,netdev=n,romfile="
            );
            let mut qemu = Running::start(&mut shell(folder.path(), &boot));
            let console = report::console_until_it_listens(&mut qemu);
            assert_eq!(console.contains("efi: EFI v"), firmware == UEFI, "{console}");
            // The boot loader adds nothing to init's own PATH and HOME.
            assert_eq!(console.matches("variable [").count(), 2, "{console}");
            report::assert_serves(port);

            let mut monitor = UnixStream::connect(folder.join("monitor")).unwrap();
            writeln!(monitor, "system_powerdown").unwrap();
            assert_has(&report::console_at_end(qemu), &["ended with status 7"]);
        }
    }
}
