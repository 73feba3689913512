//! Exported images that a PC's firmware starts.

use std::fs;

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
