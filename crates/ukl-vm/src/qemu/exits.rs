//! KVM's counts of VM exits, which QEMU passes on with no privilege.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::qmp::Qmp;
use crate::Exits;

/// The sums over all the machine's CPUs.
pub fn read(qmp: &mut Qmp) -> Result<Exits> {
    let cpus = qmp.execute("query-stats", json!({ "target": "vcpu" }));
    sum(&cpus.context("counting VM exits needs QEMU 7.1 or later")?)
}

fn sum(cpus: &Value) -> Result<Exits> {
    let mut counters = Vec::new();
    for cpu in cpus.as_array().into_iter().flatten() {
        counters.extend(cpu["stats"].as_array().into_iter().flatten());
    }
    ensure!(!counters.is_empty(), "counting VM exits needs KVM, on Linux 5.14 or later");

    let total = |name: &str| {
        let named = counters.iter().filter(|counter| counter["name"] == name);
        named.filter_map(|counter| counter["value"].as_u64()).sum()
    };
    Ok(Exits {
        all: total("exits"),
        port: total("io_exits"),
        memory_mapped: total("mmio_exits"),
        halt: total("halt_exits"),
        interrupt: total("irq_exits"),
        page_fault: total("pf_fixed"),
    })
}
