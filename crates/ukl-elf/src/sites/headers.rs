//! Adding a segment to a file.
//!
//! The table of program headers has no room to grow where it is. So a new header takes the place
//! of one that no loader needs, or else a longer table goes in the new segment.

use std::mem::{offset_of, size_of};
use std::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian, U32, U64, bytes_of_slice};

use super::segment::Segment;
use crate::layout::{self, PAGE, put};
use crate::{ElfFile, LE};

type Header = ProgramHeader64<LittleEndian>;

/// How far `rel32` reaches, less room for the new segment.
const REACH: u64 = 1 << 30;

/// One header for the new segment, and one for the index of unwind entries.
const MAX_NEW_HEADERS: usize = 2;

/// Whether the file can take trampolines at all.
pub fn can_add_code(file: &ElfFile, has_unwind_entries: bool) -> bool {
    let headers = file.elf_program_headers();
    let needs_index_header = has_unwind_entries && unwind_index_header(headers).is_none();
    let new_headers = 1 + usize::from(needs_index_header);
    let has_room = spare_headers(headers).len() >= new_headers || can_move_table(headers);
    let span = layout::span(file);
    has_room && span.end.wrapping_sub(span.start) < REACH && !relocates_text(file)
}

/// Appends `segment` to `out`, which is a copy of `file`, and makes the program headers say so.
/// `unwind_index` is the part of the segment that is the file's new `.eh_frame_hdr`.
pub fn append_segment(
    out: &mut Vec<u8>,
    file: &ElfFile,
    mut segment: Segment,
    unwind_index: Option<Range<u64>>,
) {
    let address = segment.address;
    let file_offset = (out.len() as u64).next_multiple_of(PAGE);
    let header_for = |kind, flags, part: Range<u64>, align| Header {
        p_type: U32::new(LE, kind),
        p_flags: U32::new(LE, flags),
        p_offset: U64::new(LE, file_offset + part.start - address),
        p_vaddr: U64::new(LE, part.start),
        p_paddr: U64::new(LE, part.start),
        p_filesz: U64::new(LE, part.end - part.start),
        p_memsz: U64::new(LE, part.end - part.start),
        p_align: U64::new(LE, align),
    };

    let mut headers = file.elf_program_headers().to_vec();
    let mut table_offset = file.elf_header().e_phoff(LE) as usize;
    if can_move_table(&headers) && spare_headers(&headers).len() < MAX_NEW_HEADERS {
        headers.extend([header_for(elf::PT_NULL, 0, address..address, 0); MAX_NEW_HEADERS]);
        segment.align();
        table_offset = file_offset as usize + segment.bytes.len();
        segment.bytes.resize(segment.bytes.len() + headers.len() * size_of::<Header>(), 0);
        point_to_table(out, table_offset, headers.len());
    }

    // `can_add_code` has made sure that there are enough.
    let mut spare = spare_headers(&headers);
    if let Some(index) = unwind_index {
        let position = unwind_index_header(&headers).or_else(|| spare.pop()).unwrap_or_default();
        headers[position] = header_for(elf::PT_GNU_EH_FRAME, elf::PF_R, index, 4);
    }
    // Loaders want the segments in order of address, so the new one goes last.
    headers.remove(spare.pop().unwrap_or_default());
    headers.push(header_for(elf::PT_LOAD, elf::PF_R | elf::PF_X, address..segment.end(), PAGE));

    out.resize(file_offset as usize, 0);
    out.extend(segment.bytes);
    put(out, table_offset, bytes_of_slice(&headers));
    repeat_appended(out, file);
}

/// A program finds data that was appended to it by its offset, from the file's end, or from the end
/// of the table of sections. With both of those repeated after the new segment, each way works.
fn repeat_appended(out: &mut Vec<u8>, file: &ElfFile) {
    let appended = layout::appended(file);
    if appended.is_empty() {
        return;
    }
    let table = &file.data()[layout::section_table(file)];
    if !table.is_empty() {
        let offset = out.len().next_multiple_of(8);
        out.resize(offset, 0);
        out.extend(table);
        put(out, offset_of!(FileHeader64<LittleEndian>, e_shoff), &(offset as u64).to_le_bytes());
    }
    out.extend(appended);
}

/// Makes the file's header name a table of `count` program headers at `offset`.
fn point_to_table(out: &mut [u8], offset: usize, count: usize) {
    put(out, offset_of!(FileHeader64<LittleEndian>, e_phoff), &(offset as u64).to_le_bytes());
    put(out, offset_of!(FileHeader64<LittleEndian>, e_phnum), &(count as u16).to_le_bytes());
}

/// Whether the loader patches the file's code. It would not patch the copies in trampolines.
fn relocates_text(file: &ElfFile) -> bool {
    let mut headers = file.elf_program_headers().iter();
    let dynamic = headers.find_map(|header| header.dynamic(LE, file.data()).ok().flatten());
    dynamic.unwrap_or_default().iter().any(|entry| match entry.tag32(LE) {
        Some(elf::DT_TEXTREL) => true,
        Some(elf::DT_FLAGS) => entry.d_val(LE) & u64::from(elf::DF_TEXTREL) != 0,
        _ => false,
    })
}

/// Whether a longer table of headers can go in the new segment. Linux tells a static executable
/// where that is, but a dynamic loader works out its own from the file's start.
fn can_move_table(headers: &[Header]) -> bool {
    headers.iter().all(|header| !matches!(header.p_type(LE), elf::PT_DYNAMIC | elf::PT_PHDR))
}

/// The position of the header that names `.eh_frame_hdr`.
fn unwind_index_header(headers: &[Header]) -> Option<usize> {
    headers.iter().position(|header| header.p_type(LE) == elf::PT_GNU_EH_FRAME)
}

/// The positions of the headers that no loader needs, the least useful last. The notes stay, as
/// sections.
fn spare_headers(headers: &[Header]) -> Vec<usize> {
    let mut spare = Vec::new();
    for kind in [elf::PT_NOTE, elf::PT_GNU_PROPERTY, elf::PT_NULL] {
        for (position, header) in headers.iter().enumerate().rev() {
            if header.p_type(LE) == kind {
                spare.push(position);
            }
        }
    }
    spare
}
