//! How much memory a guest needs for its kernel and its files.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_image::Tree;
use ukl_manifest::Size;

use crate::Plan;

/// What the general kernel needs beyond its image, to boot and start a small program.
const WORKING_MEMORY: Size = Size::mebibytes(14);
/// The same for a specialised kernel.
const SPECIALISED_WORKING_MEMORY: Size = Size(1536 * 1024);

const PAGE: u64 = 4096;

/// The archive and its files are in memory together, and the root may take only half of it.
const COPIES_AT_BOOT: u64 = 3;

/// The memory for a guest that boots `kernel` with `files`. A size that the user has chosen stands,
/// unless the kernel would die before it could say that it is too little.
pub fn decide(plan: &Plan, bundle: &Bundle, kernel: &Path, files: &Tree) -> Result<Size> {
    let is_small = bundle.specialized.is_some() || plan.experiment.least_memory;
    let working = if is_small { SPECIALISED_WORKING_MEMORY } else { WORKING_MEMORY };
    let needed_bytes = loaded_size(kernel)? + working.0 + COPIES_AT_BOOT * size_in_memory(files);
    let needed = Size(needed_bytes.next_multiple_of(Size::mebibytes(1).0));

    let memory = plan.memory;
    if plan.memory_may_grow {
        let is_large = needed.0 > memory.0 / 4;
        return Ok(if is_large { Size(memory.0 + needed.0) } else { memory });
    }
    ensure!(
        memory >= needed,
        "{memory} is too little memory: this guest needs at least {needed}; raise --memory"
    );
    Ok(memory)
}

/// The application may never load them, so they must not crowd out a guest of a chosen size.
pub fn has_room_for_companions(plan: &Plan, bundle: &Bundle, files: &Tree) -> bool {
    let kernel_bytes = bundle.vmlinux().metadata().map_or(0, |file| file.len());
    plan.memory_may_grow
        || kernel_bytes + COPIES_AT_BOOT * size_in_memory(files) < plan.memory.0 * 2 / 3
}

/// Files take whole pages, so each wastes half of one on average.
fn size_in_memory(files: &Tree) -> u64 {
    files.size() + files.iter().count() as u64 * PAGE / 2
}

fn loaded_size(kernel: &Path) -> Result<u64> {
    let file = files::read(kernel)?;
    match ukl_elf::load_end(&file) {
        // It is compressed, and will grow.
        Err(ukl_elf::Error::NotElf) => Ok(4 * file.len() as u64),
        other => other.with_context(|| format!("cannot boot {}", kernel.display())),
    }
}
