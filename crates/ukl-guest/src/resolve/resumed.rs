//! What a guest is, if it resumes a snapshot. Only its connections to the host can differ.

use anyhow::{Context, Result, bail, ensure};
use ukl_bundle::Defaults;
use ukl_bundle::snapshot::{Hardware, Snapshot};
use ukl_manifest::{Publish, Restart};
use ukl_vm::{Accel, kvm_problem};

use crate::{Flags, Mapping, Plan};

/// The copy of `snapshot` that `flags` ask for. `defaults` are those of its bundle.
pub fn resolve_resumed(flags: Flags, defaults: Defaults, snapshot: Snapshot) -> Result<Plan> {
    let hardware = &snapshot.hardware;
    ensure!(
        flags.restart.is_none_or(|restart| restart == Restart::Never),
        "a snapshot cannot be restarted: that would take it back to the moment when it was saved"
    );
    let allowed = Flags {
        volumes: flags.volumes.clone(),
        publish: flags.publish.clone(),
        tap: flags.tap.clone().filter(|_| hardware.tap.is_some()),
        accel: flags.accel,
        may_emulate: flags.may_emulate,
        access: flags.access,
        terminal: flags.terminal,
        restart: flags.restart,
        stop_signal: flags.stop_signal,
        timeout: flags.timeout,
        kernel_log: flags.kernel_log.clone(),
        ..Flags::default()
    };
    ensure!(
        flags == allowed,
        "a snapshot is running already, so its size, devices, files, variables and arguments are fixed"
    );

    let flags = Flags {
        accel: accelerator(&flags, hardware)?,
        may_emulate: false,
        restart: Some(Restart::Never),
        cpus: Some(hardware.cpus),
        memory: Some(hardware.memory),
        volumes: volumes(&flags.volumes, hardware)?,
        publish: if flags.publish.is_empty() { on_free_ports(hardware) } else { flags.publish },
        tap: flags.tap.or(hardware.tap.clone()),
        ..allowed
    };
    Ok(Plan { snapshot: Some(snapshot), ..super::resolve(flags, defaults)? })
}

/// A machine cannot change between KVM and the emulator, whose CPUs differ.
fn accelerator(flags: &Flags, hardware: &Hardware) -> Result<Accel> {
    if let (true, Some(problem)) = (hardware.kvm, kvm_problem()) {
        bail!("this snapshot needs KVM, which does not work here: {problem}");
    }
    let (needed, name) = if hardware.kvm { (Accel::Kvm, "kvm") } else { (Accel::Tcg, "tcg") };
    ensure!(flags.may_emulate || flags.accel == needed, "this snapshot needs --accel {name}");
    Ok(needed)
}

/// The snapshot's volumes, with each of `copies` in place of the one that is mounted where it is.
fn volumes(copies: &[Mapping], hardware: &Hardware) -> Result<Vec<Mapping>> {
    let saved = hardware.volumes.iter().cloned();
    let mut volumes: Vec<_> = saved.map(|(source, target)| Mapping { source, target }).collect();
    for copy in copies {
        let shown = copy.target.as_path().display();
        let volume = volumes.iter_mut().find(|volume| volume.target == copy.target);
        *volume.with_context(|| format!("this snapshot has no volume on {shown}"))? = copy.clone();
    }
    Ok(volumes)
}

/// The guest's ports, each on a port of the host's that no other copy has.
fn on_free_ports(hardware: &Hardware) -> Vec<Publish> {
    let on_any_port = |port: &Publish| Publish { host: (port.host.ip(), 0).into(), ..*port };
    hardware.publish.iter().map(on_any_port).collect()
}
