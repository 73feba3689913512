//! Where a file says that its functions are: unwind tables, symbols, and Go's own table.

use std::ops::Range;

use object::{Object, ObjectSymbol, SymbolKind};

use super::go;
use crate::ElfFile;
use crate::eh_frame::UnwindTable;

/// Where to find the unwind entry for some code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnwindEntry {
    /// The first address that the entry covers.
    pub code: u64,
    /// The entry's own address.
    pub address: u64,
}

#[derive(Default)]
pub struct Functions {
    /// Sorted, and none overlaps another.
    pub ranges: Vec<Range<u64>>,
    /// The code that Go compiled.
    go: Range<u64>,
    /// The address of `.eh_frame`.
    pub eh_frame: u64,
    pub unwind_entries: Vec<UnwindEntry>,
}

impl Functions {
    pub fn read(file: &ElfFile) -> Self {
        let mut functions = Self::default();
        if let Some(table) = UnwindTable::find(file) {
            functions.add_unwind_table(&table);
        }
        if let Some(table) = go::read_table(file, functions.has_unwind_entries()) {
            functions.go = table.code;
            functions.ranges.extend(table.functions);
        }
        functions.add_symbols(file);

        // The sources describe many of the same functions. The first to start wins.
        functions.ranges.retain(|range| !range.is_empty());
        functions.ranges.sort_by_key(|range| range.start);
        functions.ranges.dedup_by(|next, kept| next.start < kept.end);
        functions
    }

    /// The function that `address` is in.
    pub fn around(&self, address: u64) -> Option<&Range<u64>> {
        let after = self.ranges.partition_point(|range| range.start <= address);
        self.ranges[..after].last().filter(|range| range.contains(&address))
    }

    /// Whether Go compiled the code at `address`. Such code keeps no register across a call, and
    /// has no unwind entries.
    pub fn is_go(&self, address: u64) -> bool {
        self.go.contains(&address)
    }

    pub fn has_unwind_entries(&self) -> bool {
        !self.unwind_entries.is_empty()
    }

    fn add_unwind_table(&mut self, table: &UnwindTable) {
        self.eh_frame = table.address;
        for entry in table.entries().map_while(Result::ok) {
            let code = entry.initial_address();
            self.unwind_entries.push(UnwindEntry { code, address: table.address_of(&entry) });
            // The entry for a return from a signal begins one byte before its code.
            let start = code.saturating_add(entry.is_signal_trampoline().into());
            self.ranges.push(start..entry.end_address());
        }
    }

    fn add_symbols(&mut self, file: &ElfFile) {
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text && symbol.is_definition() {
                self.ranges.push(symbol.address()..symbol.address().saturating_add(symbol.size()));
            }
        }
    }
}
