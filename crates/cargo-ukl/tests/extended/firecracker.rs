//! Firecracker's files, on the QEMU machine that is most like Firecracker's own. Both have ACPI
//! without the PC's legacy interrupts, a serial port, a keyboard controller and virtio-mmio.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::report;
use crate::support::*;

/// Firecracker adds these: it names each virtio device here as well as in ACPI.
const ADDED_ARGUMENTS: &str = "pci=off virtio_mmio.device=512@0xfeb00e00:23";

/// Under Firecracker the kernel learns the TSC's rate from KVM, which an emulator lacks.
const EMULATOR_ARGUMENTS: &str = "tsc_early_khz=2000000 tsc=reliable";

/// Exports with `flags`, boots what firecracker.json names, and stops it as `SendCtrlAltDel` does.
/// Returns the kernel's log from before the application started.
fn serve_and_stop(flags: &str) -> String {
    let folder = report::folder();
    let export = format!("export report.c --out out --ip dhcp {flags} -- serve");
    ukl(&export).current_dir(folder.path()).succeeds();
    let configuration = fs::read(folder.join("out/firecracker.json")).unwrap();
    let configuration: Value = serde_json::from_slice(&configuration).unwrap();
    let source = |name: &str| configuration["boot-source"][name].as_str().unwrap();
    let machine = &configuration["machine-config"];

    let port = free_port();
    let script = format!(
        "exec timeout 100 qemu-system-x86_64 -M microvm,acpi=on,ioapic2=off,rtc=off -cpu max \
         -nodefaults -display none -no-reboot -serial stdio -device i8042 \
         -monitor unix:monitor,server=on,wait=off \
         -netdev user,id=n,hostfwd=tcp:127.0.0.1:{port}-:7000 -device virtio-net-device,netdev=n \
         -smp {} -m {} -kernel \"$0\" -initrd \"$1\" -append \"$2\"",
        machine["vcpu_count"], machine["mem_size_mib"]
    );
    let mut boot = shell(&folder.join("out"), &script);
    boot.args([source("kernel_image_path"), source("initrd_path")]);
    boot.arg(format!("{} {ADDED_ARGUMENTS} {EMULATOR_ARGUMENTS}", source("boot_args")));
    let mut qemu = Running::start(&mut boot);

    let log = report::console_until_it_listens(&mut qemu);
    report::assert_serves(port);
    let mut monitor = UnixStream::connect(folder.join("out/monitor")).unwrap();
    writeln!(monitor, "sendkey ctrl-alt-delete").unwrap();
    assert_has(&report::console_at_end(qemu), &["ended with status 7", "Restarting system"]);

    assert_has(&log, &["ACPI: Interpreter enabled", "running in ring 0"]);
    log
}

#[test]
fn firecracker_s_kernel_has_a_console_serves_and_resets_the_machine() {
    assert_has(&serve_and_stop(""), &["e1000"]);
}

#[test]
fn firecracker_s_specialised_kernel_does_too_without_a_pc_s_drivers() {
    let log = serve_and_stop("--specialize");
    assert!(!log.contains("e1000"), "{log}");
}
