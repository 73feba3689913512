//! OCI images of a guest.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ukl_build::Bundle;
use ukl_host::process::{command, output};
use ukl_host::{files, tools};
use ukl_image::{Content, Node, Process, Tree, write_layout};
use ukl_manifest::Publish;

use super::Standalone;

const QEMU: &str = "qemu-system-x86_64";

/// What `microvm` loads, from QEMU's data folders.
const FIRMWARE: [&str; 5] =
    ["bios-microvm.bin", "qboot.rom", "pvh.bin", "kvmvapic.bin", "linuxboot_dma.bin"];

/// Where Debian keeps QEMU's emulator, as a module.
const TCG_MODULE: &str = "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so";

pub fn for_urunc(Standalone { bundle, bzimage, initramfs }: Standalone, out: &Path) -> Result<()> {
    let (kernel, initrd) = ("/unikernel/kernel", "/unikernel/initrd");
    let settings = [
        ("unikernelType", "linux"),
        ("hypervisor", "qemu"),
        ("binary", kernel),
        ("initrd", initrd),
        ("cmdline", "/init"),
        ("mountRootfs", "false"),
    ];
    let annotations =
        settings.map(|(key, value)| (format!("com.urunc.unikernel.{key}"), value.to_owned()));
    // Engines that drop annotations leave urunc to read them from this file.
    let encoded: BTreeMap<_, _> =
        annotations.iter().map(|(key, it)| (key, BASE64_STANDARD.encode(it))).collect();

    let mut tree = Tree::default();
    tree.insert("/urunc.json".as_ref(), Node::file(serde_json::to_vec(&encoded)?, 0o644))?;
    tree.insert(kernel.as_ref(), Node::file(files::read(&bzimage)?, 0o644))?;
    tree.insert(initrd.as_ref(), Node::file(initramfs, 0o644))?;
    let (entrypoint, annotations) = (vec!["/init".into()], annotations.into());
    write_layout(
        out,
        &tree,
        &Process { entrypoint, annotations, ports: ports(&bundle), env: vec![] },
    )
}

/// The bundle, this program and the host's QEMU.
pub fn with_qemu(bundle: &Bundle, out: &Path) -> Result<()> {
    let stripped = tempfile::NamedTempFile::new()?;
    let runner = env::current_exe()?;
    output(command("objcopy").arg("--strip-all").arg(&runner).arg(stripped.path()))?;
    let mut wanted =
        ukl_image::program_files(runner.to_str().context("this program's path is not UTF-8")?)?
            .into_iter()
            .map(Into::into)
            .collect::<Vec<(std::path::PathBuf, std::path::PathBuf)>>();
    wanted.pop();
    wanted.extend(ukl_image::program_files(QEMU)?.into_iter().map(Into::into));
    wanted.extend(tools::find(TCG_MODULE).map(|path| (path.clone(), path)));
    for folder in output(command(QEMU).args(["-L", "help"]))?.lines().map(Path::new) {
        let found = FIRMWARE.iter().map(|name| folder.join(name)).filter(|path| path.exists());
        wanted.extend(found.map(|path| (path.clone(), path)));
    }
    wanted.push((bundle.dir().into(), "/bundle".into()));

    let mut tree = Tree::default();
    wanted.iter().try_for_each(|(host, path)| tree.add(host, path))?;
    tree.insert("/usr/bin/cargo-ukl".as_ref(), Node::file(files::read(stripped.path())?, 0o755))?;
    tree.insert("/tmp".as_ref(), Node::new(Content::Folder, 0o1777))?;

    // A container has a network of its own, which is reached from outside its loopback.
    let publish =
        bundle.run.publish.iter().map(|it| Publish { host: ([0u8; 4], it.guest).into(), ..*it });
    let mut entrypoint = ["/usr/bin/cargo-ukl", "run", "/bundle"].map(String::from).to_vec();
    entrypoint.extend(publish.map(|it| format!("--publish={it}")));
    let env = ["PATH=/usr/bin", "UKL_CACHE_DIR=/tmp/ukl"].map(String::from).to_vec();
    write_layout(
        out,
        &tree,
        &Process { entrypoint, env, ports: ports(bundle), ..Process::default() },
    )
}

fn ports(bundle: &Bundle) -> Vec<String> {
    bundle
        .run
        .publish
        .iter()
        .map(|it| format!("{}/{}", it.guest, if it.udp { "udp" } else { "tcp" }))
        .collect()
}
