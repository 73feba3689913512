//! The urunc image, under QEMU, with the command line and the files that urunc would give it.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::report;
use crate::support::*;

const MANIFEST: &str = r#"
version = 1
[build]
sources = ["report.c"]
[run]
workdir = "/data"
user = [33, 34]
env = { KEPT = "the image's", REPLACED = "the image's", PATH = "/own" }
"#;

const RESOLV_CONF: &str = "search default.svc.cluster.local\nnameserver 10.96.0.10\n";

/// Appends an archive of one file, as urunc does. It has no entry for the file's folder.
fn append(initrd: &Path, path: &str, content: &str) {
    let archive = OpenOptions::new().append(true).open(initrd).unwrap();
    let mut file =
        cpio::NewcBuilder::new(path).mode(0o100_644).write(archive, content.len() as u32);
    file.write_all(content.as_bytes()).unwrap();
    cpio::newc::trailer(file.finish().unwrap()).unwrap();
}

#[test]
fn urunc_s_files_give_a_pod_its_variables_user_folder_and_name_servers() {
    let folder = report::folder();
    folder.write("ukl.toml", MANIFEST);
    let export = "cargo ukl export . --format urunc --out out >&2
        umoci unpack --rootless --image out:latest unpacked >&2
        skopeo inspect --config oci:out:latest";
    let image: Value = serde_json::from_str(&shell(folder.path(), export).succeeds()).unwrap();
    assert_eq!(image["config"]["Entrypoint"], json!(["/urunit"]));
    assert_eq!(image["config"]["WorkingDir"], "/data");
    assert_eq!(image["config"]["User"], "33:34");
    assert_eq!(image["config"]["Env"], json!(["PATH=/own"]));

    // Linux panics at more than 32 on its command line.
    let services: Vec<_> = (0..200).map(|n| format!("SERVICE_{n}_HOST=10.96.0.{n}")).collect();
    let configuration = format!(
        "UES\n{}\nREPLACED=the pod's\nip=not ours\nUEE\n\
         UCS\nUID:1000\nGID:2000\nWD:/work here\nUCE\nUBS\nUBE\n",
        services.join("\n")
    );
    let initrd = folder.join("unpacked/rootfs/unikernel/initrd");
    append(&initrd, "/etc/resolv.conf", RESOLV_CONF);
    append(&initrd, "/urunit.conf", &configuration);

    let command_line = "panic=-1 console=hvc0 8250.nr_uarts=0 root=/dev/ram0 rw \
        ip=10.0.2.15::10.0.2.2:255.255.255.255:urunc:eth0:off URUNIT_CONFIG=/urunit.conf \
        URUNIT_DEFROUTE=1 rdinit=/urunit -- /etc/resolv.conf 'two words' serve";
    let port = free_port();
    let boot = format!(
        "exec timeout 200 qemu-system-x86_64 -m 256 -cpu max -nodefaults -display none -no-reboot \
         -chardev stdio,id=c -device virtio-serial-pci -device virtconsole,chardev=c \
         -netdev user,id=n,hostfwd=tcp:127.0.0.1:{port}-:7000 -device virtio-net-pci,netdev=n \
         -kernel kernel -initrd initrd -append \"$0\""
    );
    let mut qemu = Running::start(shell(initrd.parent().unwrap(), &boot).arg(command_line));
    let console = report::console_until_it_listens(&mut qemu);
    report::assert_serves(port);
    // This is how urunc stops it. `timeout` passes the signal on.
    qemu.signal(Signal::TERM);
    qemu.finish();

    assert_has(&console, &["running in ring 0 as 1000:2000 in /work here", RESOLV_CONF]);
    assert_has(&console, &["[KEPT=the image's]", "[REPLACED=the pod's]", "[ip=not ours]"]);
    assert_has(&console, &["argument [two words]"]);
    for service in services {
        assert_has(&console, &[&format!("variable [{service}]")]);
    }
    assert!(!console.contains("variable [URUNIT"), "{console}");
}
