//! An OCI image for urunc, which boots the kernel in it under QEMU.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_image::{Content, Node, Process, Tree, write_layout};

use super::container::exposed_ports;
use super::{Standalone, cpio_of};
use crate::Plan;

/// Paths in the image.
const KERNEL: &str = "/unikernel/kernel";
const INITRD: &str = "/unikernel/initrd";

/// Another name for init. urunc writes its configuration file only for an init of this name, and
/// gives any other the variables on the kernel's command line, which holds few.
const INIT: &str = "/urunit";

/// Writes the layout `out`. `bzimage` is the kernel of `bundle`, packed.
pub fn for_urunc(guest: &Standalone, bundle: &Bundle, bzimage: &Path, out: &Path) -> Result<()> {
    let settings = [
        ("unikernelType", "linux"),
        ("hypervisor", "qemu"),
        ("binary", KERNEL),
        ("initrd", INITRD),
        ("cmdline", INIT),
        ("mountRootfs", "false"),
    ];
    let mut annotations = BTreeMap::new();
    // Engines that drop annotations leave urunc to read them from a file, in this encoding.
    let mut encoded = BTreeMap::new();
    for (name, value) in settings {
        let key = format!("com.urunc.unikernel.{name}");
        encoded.insert(key.clone(), BASE64_STANDARD.encode(value));
        annotations.insert(key, value.to_owned());
    }

    let mut tree = Tree::default();
    tree.insert("/urunc.json".as_ref(), Node::file(serde_json::to_vec(&encoded)?, 0o644))?;
    tree.insert(KERNEL.as_ref(), Node::file(files::read(bzimage)?, 0o644))?;
    tree.insert(INITRD.as_ref(), Node::file(initrd(guest, bundle)?, 0o644))?;
    write_layout(out, &tree, &Process { annotations, ..process(&guest.plan)? })
}

fn initrd(guest: &Standalone, bundle: &Bundle) -> Result<Vec<u8>> {
    let mut root = guest.root(bundle)?;
    root.insert(INIT.as_ref(), Node::link("init"))?;
    // urunc appends resolv.conf and hosts, and Linux drops a file whose folder is missing.
    let etc = Path::new("/etc");
    if !root.iter().any(|(path, _)| path == etc) {
        root.insert(etc, Node::new(Content::Folder, 0o755))?;
    }
    cpio_of(&root)
}

/// An engine always passes a user, a working directory and a `PATH`. Unless the image names the
/// plan's, the engine's defaults would replace them.
fn process(plan: &Plan) -> Result<Process> {
    let mut env = Vec::new();
    if let Some(path) = plan.env.get(&"PATH".into()) {
        let path = String::from_utf8(path.to_bytes()).context("PATH is not UTF-8")?;
        env.push(format!("PATH={path}"));
    }
    Ok(Process {
        entrypoint: vec![INIT.into()],
        env,
        user: plan.user.map(|(user, group)| format!("{user}:{group}")),
        workdir: plan.workdir.as_ref().map(|workdir| workdir.as_path().display().to_string()),
        ports: exposed_ports(plan),
        ..Process::default()
    })
}
