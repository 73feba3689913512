//! Checks after the link, with a parser that had no part in it.

use std::mem::{offset_of, size_of};

use goblin::elf::program_header::{PT_DYNAMIC, PT_INTERP, PT_LOAD};
use goblin::elf::{Elf, ProgramHeader, header, sym};
use ukl_sys::{ukl_image, ukl_image_file};

use crate::embed::{DESCRIPTOR, Executable, Settings};
use crate::layout::{PAGE, USER_HALF_END};
use crate::{Error, PREFIX, Result};

const XEN_ELFNOTE_PHYS32_ENTRY: u32 = 18;

/// Checks a freshly linked application: static, in the user half, and wholly prefixed.
pub fn verify_executable(data: &[u8]) -> Result<()> {
    let elf = Elf::parse(data)?;
    let is_dynamic =
        elf.program_headers.iter().any(|segment| matches!(segment.p_type, PT_INTERP | PT_DYNAMIC));
    require(elf.header.e_type == header::ET_EXEC && !is_dynamic, "it is not a static executable")?;
    require(
        loads(&elf).all(|segment| segment.p_vaddr.saturating_add(segment.p_memsz) <= USER_HALF_END),
        "a segment lies outside the user half",
    )?;
    let entry = elf.entry as usize;
    require(
        loads(&elf).any(|segment| segment.is_executable() && segment.vm_range().contains(&entry)),
        "the entry point is not in its code",
    )?;

    for symbol in &elf.syms {
        // ld makes stubs of its own, but never a function with a size.
        if symbol.st_type() == sym::STT_FUNC
            && symbol.st_size > 0
            && let Some(name) = elf.strtab.get_at(symbol.st_name)
            && !name.starts_with(PREFIX)
            && name != "__tls_get_addr"
        {
            return Err(failure(&format!("`{name}` has no prefix")));
        }
    }
    Ok(())
}

/// Checks that `vmlinux` can boot, and that its kernel will find exactly `executables` and
/// `settings`.
pub fn verify_image(vmlinux: &[u8], executables: &[Executable], settings: Settings) -> Result<()> {
    let elf = Elf::parse(vmlinux)?;
    check_bootable(&elf, vmlinux)?;

    let mut symbols = elf.syms.iter();
    let symbol = symbols
        .find(|symbol| elf.strtab.get_at(symbol.st_name) == Some(DESCRIPTOR))
        .ok_or_else(|| failure("it has no image descriptor"))?;
    let descriptor_size = size_of::<ukl_image>() as u64;
    let descriptor = loaded(&elf, vmlinux, Space::Virtual, symbol.st_value, descriptor_size)?;
    let address = word(descriptor, offset_of!(ukl_image, address));
    require(
        word(descriptor, offset_of!(ukl_image, mode)) as u32 == settings.mode
            && word(descriptor, offset_of!(ukl_image, options)) == settings.options
            && word(descriptor, offset_of!(ukl_image, files)) == executables.len() as u64
            && address.is_multiple_of(PAGE),
        "the image descriptor is wrong",
    )?;

    let image_size = word(descriptor, offset_of!(ukl_image, size));
    check_files(loaded(&elf, vmlinux, Space::Physical, address, image_size)?, executables)
}

fn check_bootable(elf: &Elf, vmlinux: &[u8]) -> Result<()> {
    let mut notes = elf.iter_note_headers(vmlinux).into_iter().flatten().flatten();
    require(
        notes.any(|note| note.name == "Xen" && note.n_type == XEN_ELFNOTE_PHYS32_ENTRY),
        "it has no PVH entry point",
    )?;

    let mut ranges: Vec<_> =
        loads(elf).map(|segment| segment.p_paddr..segment.p_paddr + segment.p_memsz).collect();
    ranges.sort_unstable_by_key(|range| (range.start, range.end));
    require(ranges.is_sorted_by(|lower, upper| lower.end <= upper.start), "its segments overlap")
}

/// Checks that the table at the start of `image` leads to each of `executables`.
fn check_files(image: &[u8], executables: &[Executable]) -> Result<()> {
    for (entry, executable) in image.chunks_exact(size_of::<ukl_image_file>()).zip(executables) {
        let offset = word(entry, offset_of!(ukl_image_file, offset)) as usize;
        let size = word(entry, offset_of!(ukl_image_file, size)) as usize;
        let name = entry[offset_of!(ukl_image_file, name)..].split(|&byte| byte == 0).next();
        let data = image.get(offset..).and_then(|rest| rest.get(..size));
        require(
            name == Some(executable.name.as_bytes()) && data == Some(executable.data),
            &format!("`{}` was not embedded whole", executable.name),
        )?;
    }
    Ok(())
}

/// Which of a segment's two addresses is meant.
enum Space {
    Virtual,
    Physical,
}

/// The `size` bytes that are loaded at `address`.
fn loaded<'d>(
    elf: &Elf,
    data: &'d [u8],
    space: Space,
    address: u64,
    size: u64,
) -> Result<&'d [u8]> {
    let part_of = |segment: &ProgramHeader| {
        let base = match space {
            Space::Virtual => segment.p_vaddr,
            Space::Physical => segment.p_paddr,
        };
        let start = address.checked_sub(base)? as usize;
        data.get(segment.file_range())?.get(start..start.checked_add(size as usize)?)
    };
    loads(elf).find_map(part_of).ok_or_else(|| failure("the image is not in a segment"))
}

fn loads<'e>(elf: &'e Elf) -> impl Iterator<Item = &'e ProgramHeader> {
    elf.program_headers.iter().filter(|segment| segment.p_type == PT_LOAD)
}

fn word(record: &[u8], offset: usize) -> u64 {
    record[offset..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

fn failure(why: &str) -> Error {
    Error::Unsuitable(format!("the linked file failed its check: {why}"))
}

fn require(holds: bool, why: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(failure(why)) }
}
