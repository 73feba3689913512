//! Go's table of functions, `pclntab`. Go's runtime needs it, so even a stripped file has it.

use std::ops::Range;

use object::{Object, ObjectSection};

use crate::ElfFile;

const SECTION_NAMES: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];

/// How the table begins in Go 1.18, and in Go 1.20 onwards.
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

// The offsets of fields in the table's header.
const FUNCTION_COUNT: u64 = 8;
const TEXT_ADDRESS: u64 = 24;
const LIST_OFFSET: u64 = 64;

/// An item of the list begins with its function's offset in the text, in 32 bits. One more item
/// marks the end of the last function.
const ITEM_SIZE: u64 = 8;

pub struct Table {
    /// All the code that Go compiled.
    pub code: Range<u64>,
    pub functions: Vec<Range<u64>>,
}

/// Reads the table, if the file has one that we understand.
pub fn read_table(file: &ElfFile, has_unwind_entries: bool) -> Option<Table> {
    let section = SECTION_NAMES.iter().find_map(|name| file.section_by_name(name))?;
    let table = section.data().ok()?;
    if !MAGICS.contains(&read_u32(table, 0)?) {
        return None;
    }
    let text = match read_u64(table, TEXT_ADDRESS) {
        Some(address) if address != 0 => address,
        // Later versions leave the address out. Go's code starts `.text` if Go's own linker made
        // the file, and that linker writes no unwind entries.
        _ if !has_unwind_entries => file.section_by_name(".text")?.address(),
        _ => return None,
    };

    let count = read_u64(table, FUNCTION_COUNT)?;
    let list = read_u64(table, LIST_OFFSET)?;
    let start = |index: u64| {
        let item = index.checked_mul(ITEM_SIZE)?.checked_add(list)?;
        text.checked_add(read_u32(table, item)?.into())
    };
    Some(Table {
        code: start(0)?..start(count)?,
        functions: (0..count).map_while(|index| Some(start(index)?..start(index + 1)?)).collect(),
    })
}

fn read_u32(table: &[u8], offset: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*table.get(offset as usize..)?.first_chunk()?))
}

fn read_u64(table: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*table.get(offset as usize..)?.first_chunk()?))
}
