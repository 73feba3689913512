//! An OCI image that carries QEMU, for any runtime.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use ukl_bundle::Bundle;
use ukl_host::process::{command, output};
use ukl_host::{files, this_program};
use ukl_image::{Content, Links, Node, Process, Tree, program_files, write_layout};
use ukl_manifest::Publish;

use crate::Plan;

/// Paths in the image.
const TOOL: &str = "/usr/bin/cargo-ukl";
const BUNDLE: &str = "/bundle";

/// Writes the layout `out`, with `bundle`, this program and the host's QEMU. The container does
/// `run`, which resolves the guest from the container's arguments, so only the ports are of `plan`.
pub fn with_qemu(plan: &Plan, bundle: &Bundle, out: &Path) -> Result<()> {
    let mut tree = Tree::default();
    add_this_program(&mut tree)?;
    add_qemu(&mut tree)?;
    // The folder may be a snapshot's, whose memory must not reach a registry.
    let staging = tempfile::tempdir()?;
    let copy = staging.path().join("bundle");
    files::create_dir(&copy)?;
    bundle.copy_files(&copy)?;
    tree.add(&copy, BUNDLE.as_ref(), Links::Follow)?;
    tree.insert("/tmp".as_ref(), Node::new(Content::Folder, 0o1777))?;

    let mut entrypoint = [TOOL, "run", BUNDLE].map(String::from).to_vec();
    for &port in &plan.publish {
        // A container has a network of its own, which is reached from outside its loopback.
        let on_every_address = Publish { host: (Ipv4Addr::UNSPECIFIED, port.guest).into(), ..port };
        let flag = format!("--publish={on_every_address}");
        if !entrypoint.contains(&flag) {
            entrypoint.push(flag);
        }
    }
    let process = Process {
        entrypoint,
        ports: exposed_ports(plan),
        env: ["PATH=/usr/bin", "UKL_CACHE_DIR=/tmp/ukl"].map(String::from).to_vec(),
        ..Process::default()
    };
    write_layout(out, &tree, &process)
}

/// Adds this program, stripped, with its libraries.
fn add_this_program(tree: &mut Tree) -> Result<()> {
    let program = this_program::path()?;
    let name = program.to_str().context("this program's path is not UTF-8")?;
    for library in program_files(name)?.iter().filter(|file| file.host != program) {
        tree.add(&library.host, &library.guest, Links::Follow)?;
    }
    let stripped = tempfile::NamedTempFile::new()?;
    output(command("objcopy").arg("--strip-all").arg(program).arg(stripped.path()))?;
    tree.insert(TOOL.as_ref(), Node::file(files::read(stripped.path())?, 0o755))
}

/// Adds QEMU, with its libraries and the files that it loads by name.
fn add_qemu(tree: &mut Tree) -> Result<()> {
    for file in program_files(ukl_vm::PROGRAM)? {
        tree.add(&file.host, &file.guest, Links::Follow)?;
    }
    for path in ukl_vm::runtime_files()? {
        tree.add(&path, &path, Links::Follow)?;
    }
    Ok(())
}

/// The guest's published ports, as an image's configuration lists them.
pub fn exposed_ports(plan: &Plan) -> Vec<String> {
    let protocol = |port: &Publish| if port.udp { "udp" } else { "tcp" };
    plan.publish.iter().map(|port| format!("{}/{}", port.guest, protocol(port))).collect()
}
