//! Unwind information for trampolines, which a signal or a cancellation can interrupt.
//!
//! A trampoline is described as a signal frame of no size, whose caller is the instruction that
//! it stands in for. That instruction's own entry then takes over.
//!
//! gimli writes the entry, but it has no writer for `.eh_frame_hdr`, the sorted index through which
//! a running program finds entries, so that is written here.

use std::ops::Range;

use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, EhFrame, EndianVec, Expression,
    FrameDescriptionEntry, FrameTable,
};
use gimli::{DwEhPe, Encoding, Format, LittleEndian, X86_64};

use super::functions::{Functions, UnwindEntry};
use super::segment::Segment;
use super::trampolines::StandIn;
use crate::eh_frame::UnwindTable;
use crate::{Error, Result};

/// An address as 32 signed bits, counted from where it is stored.
const FROM_HERE: DwEhPe = DwEhPe(gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0);
/// An address as 32 signed bits, counted from the start of the index.
const FROM_INDEX: DwEhPe = DwEhPe(gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata4.0);

const INDEX_VERSION: u8 = 1;

/// An `.eh_frame` ends with a record whose length is 0.
const TERMINATOR: [u8; 4] = [0; 4];

/// Adds one entry for all the `instructions`, with which `segment` ends, and then an index of that
/// entry and the file's own. Returns where the index is.
pub fn append(
    segment: &mut Segment,
    instructions: &[StandIn],
    functions: &Functions,
) -> Result<Range<u64>> {
    let code_end = segment.end();
    let code = instructions.first().map_or(code_end, |first| first.address)..code_end;
    segment.align();
    let table_address = segment.end();
    let table_bytes = write_table(table_address, &code, instructions)
        .map_err(|error| Error::Unsuitable(format!("cannot describe its trampolines: {error}")))?;

    // gimli does not say where it put the entry, so read it back.
    let table = UnwindTable::new(table_address, &table_bytes);
    let mut entries = functions.unwind_entries.clone();
    for entry in table.entries().flatten() {
        entries.push(UnwindEntry { code: code.start, address: table.address_of(&entry) });
    }
    entries.sort_unstable();

    segment.bytes.extend(&table_bytes);
    segment.bytes.extend(TERMINATOR);
    Ok(append_index(segment, functions.eh_frame, &entries))
}

/// An `.eh_frame` that will be loaded at `table_address`, with one entry, for `code`.
fn write_table(
    table_address: u64,
    code: &Range<u64>,
    instructions: &[StandIn],
) -> gimli::write::Result<Vec<u8>> {
    let encoding = Encoding { format: Format::Dwarf32, version: 1, address_size: 8 };
    let mut common = CommonInformationEntry::new(encoding, 1, -8, X86_64::RA);
    common.fde_address_encoding = FROM_HERE;
    // The caller of a signal frame is at the very instruction, not just past a call.
    common.signal_trampoline = true;
    common.add_instruction(CallFrameInstruction::Cfa(X86_64::RSP, 0));

    // gimli takes its table to be at address 0.
    let start = Address::Constant(code.start.wrapping_sub(table_address));
    let mut entry = FrameDescriptionEntry::new(start, (code.end - code.start) as u32);
    for &StandIn { address, original } in instructions {
        // The caller's RIP is a fixed distance from ours, wherever the file is loaded.
        let mut caller = Expression::new();
        caller.op_breg(X86_64::RA, original.wrapping_sub(address) as i64);
        let rule = CallFrameInstruction::ValExpression(X86_64::RA, caller);
        entry.add_instruction((address - code.start) as u32, rule);
    }

    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    table.add_fde(common, entry);
    let mut section = EhFrame(EndianVec::new(LittleEndian));
    table.write_eh_frame(&mut section)?;
    Ok(section.0.into_vec())
}

/// Adds an `.eh_frame_hdr` that lists `entries`, which are sorted. Returns where it is.
fn append_index(segment: &mut Segment, eh_frame: u64, entries: &[UnwindEntry]) -> Range<u64> {
    let distance = |from: u64, to: u64| (to.wrapping_sub(from) as u32).to_le_bytes();
    let start = segment.end();
    // After the version come the encodings of `.eh_frame`'s address, of the count, and of the list.
    segment.bytes.extend([INDEX_VERSION, FROM_HERE.0, gimli::DW_EH_PE_udata4.0, FROM_INDEX.0]);
    segment.bytes.extend(distance(segment.end(), eh_frame));
    segment.bytes.extend((entries.len() as u32).to_le_bytes());
    for entry in entries {
        segment.bytes.extend(distance(start, entry.code));
        segment.bytes.extend(distance(start, entry.address));
    }
    start..segment.end()
}
