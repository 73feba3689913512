//! Where a file's bytes are once it is loaded.

use std::ops::Range;

use object::LittleEndian;
use object::elf::{self, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use crate::{ElfFile, LE};

pub const PAGE: u64 = 4096;

/// Processes live below this address.
pub const USER_HALF_END: u64 = 1 << 47;

/// The segments that a loader maps.
pub fn load_segments<'a>(
    file: &ElfFile<'a>,
) -> impl Iterator<Item = &'a ProgramHeader64<LittleEndian>> + use<'a> {
    file.elf_program_headers().iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
}

/// The addresses from the start of the lowest segment to the end of the highest.
pub fn span(file: &ElfFile) -> Range<u64> {
    let starts = load_segments(file).map(|segment| segment.p_vaddr(LE));
    let ends = load_segments(file)
        .map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)).min(USER_HALF_END));
    starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
}

/// The file's bytes, from `address` to the end of its segment.
pub fn bytes_from<'a>(file: &ElfFile<'a>, address: u64) -> Option<&'a [u8]> {
    load_segments(file).find_map(|segment| {
        let bytes = segment.data(LE, file.data()).ok()?;
        let offset = address.checked_sub(segment.p_vaddr(LE))?;
        bytes.get(offset as usize..).filter(|rest| !rest.is_empty())
    })
}

/// The address at which the byte at `offset` in the file is loaded.
pub fn address_of(file: &ElfFile, offset: u64) -> Option<u64> {
    load_segments(file).find_map(|segment| {
        let within = offset.checked_sub(segment.p_offset(LE))?;
        (within < segment.p_filesz(LE)).then(|| segment.p_vaddr(LE).wrapping_add(within))
    })
}

/// Where in the file its table of sections is.
pub fn section_table(file: &ElfFile) -> Range<usize> {
    let start = file.elf_header().e_shoff(LE) as usize;
    start..start + size_of_val(file.elf_section_table().iter().as_slice())
}

/// What has been appended to the file: the bytes after all that its headers describe.
pub fn appended<'a>(file: &ElfFile<'a>) -> &'a [u8] {
    let segments = file.elf_program_headers().iter().map(|segment| segment.file_range(LE));
    let sections = file.elf_section_table().iter().filter_map(|section| section.file_range(LE));
    let ends = segments.chain(sections).map(|(start, size)| start.saturating_add(size) as usize);
    let end = ends.fold(section_table(file).end, usize::max);
    file.data().get(end..).unwrap_or_default()
}

/// Overwrites part of a record, such as one field of a header.
pub fn put(record: &mut [u8], offset: usize, bytes: &[u8]) {
    record[offset..][..bytes.len()].copy_from_slice(bytes);
}
