//! Finding a file's instructions, from the surest evidence to the weakest.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind};
use object::read::elf::{ProgramHeader, SectionHeader};
use object::{Object, ObjectSymbol, elf};

use super::{
    ADDRESS_TAKEN, Branch, Code, PROVED, PointerCall, Position, Region, START, falls_through,
};
use crate::layout::{self, USER_HALF_END};
use crate::sites::functions::Functions;
use crate::{ElfFile, LE, Result};

impl<'a> Code<'a> {
    pub fn read(file: &ElfFile<'a>) -> Result<Self> {
        let mut code =
            Self { regions: regions(file)?, functions: Functions::read(file), ..Self::default() };
        code.prove_whole_functions();
        code.prove_what_control_reaches(file.entry());
        code.guess_the_rest();

        // These mark too much sooner than too little.
        code.mark_exports(file);
        code.mark_stored_pointers(file);
        code.mark_jump_table_targets(file);

        code.branches.sort_unstable();
        code.sites.sort_unstable();
        Ok(code)
    }

    /// A function whose instructions are all valid, and end exactly at its end, holds no data.
    fn prove_whole_functions(&mut self) {
        for function in self.functions.ranges.clone() {
            let valid = self.within(&function).take_while(|instruction| !instruction.is_invalid());
            if valid.last().is_some_and(|last| last.next_ip() == function.end) {
                self.sweep(function, START | PROVED);
            }
        }
    }

    /// Follows control from `entry`, and from every branch, including those found on the way.
    fn prove_what_control_reaches(&mut self, entry: u64) {
        self.prove_straight_line(entry);
        let mut followed = 0;
        while let Some(&Branch { target, .. }) = self.branches.get(followed) {
            self.prove_straight_line(target);
            followed += 1;
        }
    }

    fn prove_straight_line(&mut self, address: u64) {
        for instruction in self.decode_from(address) {
            if instruction.is_invalid() || self.is_start(instruction.ip()) {
                break;
            }
            self.record(&instruction, START | PROVED);
            if !falls_through(&instruction) {
                break;
            }
        }
    }

    /// What is left may be code or data. Its sites are reported, but never rewritten.
    fn guess_the_rest(&mut self) {
        for index in 0..self.regions.len() {
            let Region { address, bytes, .. } = self.regions[index];
            self.sweep(address..address + bytes.len() as u64, START);
        }
    }

    /// Records the instructions of `range` that are not yet known, in a straight line. After a
    /// byte that starts no instruction, decoding begins again at the next.
    fn sweep(&mut self, range: Range<u64>, marks: u8) {
        let mut address = range.start;
        while address < range.end {
            let rest = address..range.end;
            for instruction in self.within(&rest) {
                let start = instruction.ip();
                let end = instruction.next_ip();
                let is_new = !self.is_start(start);
                // What runs over the start of a known instruction is padding or data.
                let is_stray = is_new && (start + 1..end).any(|byte| self.is_start(byte));
                if is_stray || instruction.is_invalid() {
                    address = start + 1;
                    break;
                }
                if is_new {
                    self.record(&instruction, marks);
                }
                address = end;
            }
            if address == rest.start {
                // The range has run out of its region.
                return;
            }
        }
    }

    /// Marks an instruction, and notes what it says about the rest of the code.
    fn record(&mut self, instruction: &Instruction, marks: u8) {
        let address = instruction.ip();
        let mnemonic = instruction.mnemonic();
        self.mark(address, marks);
        if mnemonic == Mnemonic::Syscall {
            self.sites.push(address);
        } else if mnemonic == Mnemonic::Hlt && marks & PROVED != 0 {
            self.halts.push(address);
        } else if is_pointer_call(instruction) {
            let pointer = instruction.ip_rel_memory_address();
            self.pointer_calls.push(PointerCall { pointer, address });
        } else if instruction.op0_kind() == OpKind::NearBranch64 {
            self.branches.push(Branch { target: instruction.near_branch64(), source: address });
        } else if mnemonic == Mnemonic::Lea && instruction.is_ip_rel_memory_operand() {
            let target = instruction.ip_rel_memory_address();
            let is_code = self.mark(target, ADDRESS_TAKEN);
            if !is_code {
                self.possible_tables.push(target);
            }
        } else if matches!(mnemonic, Mnemonic::Mov | Mnemonic::Push)
            && let Ok(constant) = instruction.try_immediate(instruction.op_count() - 1)
        {
            // In a file with fixed addresses, a constant may be a pointer.
            self.mark(constant, ADDRESS_TAKEN);
        }
    }

    fn mark_exports(&mut self, file: &ElfFile) {
        self.mark(file.entry(), ADDRESS_TAKEN);
        for symbol in file.dynamic_symbols().filter(ObjectSymbol::is_definition) {
            self.mark(symbol.address(), ADDRESS_TAKEN);
        }
    }

    /// Any aligned word of the file may be a pointer.
    fn mark_stored_pointers(&mut self, file: &ElfFile) {
        for segment in layout::load_segments(file) {
            let bytes = segment.data(LE, file.data()).unwrap_or_default();
            let first_word = segment.p_vaddr(LE).wrapping_neg() % 8;
            let (words, _) = bytes.get(first_word as usize..).unwrap_or_default().as_chunks();
            for word in words {
                self.mark(u64::from_le_bytes(*word), ADDRESS_TAKEN);
            }
        }
    }

    /// A jump table lists its targets as 32-bit distances from its own start. It is taken to end
    /// at the next table, or at the first entry that does not lead into the code.
    fn mark_jump_table_targets(&mut self, file: &ElfFile) {
        let mut tables = std::mem::take(&mut self.possible_tables);
        tables.sort_unstable();
        tables.dedup();
        for (index, &table) in tables.iter().enumerate() {
            let max_entries = tables.get(index + 1).map_or(u64::MAX, |next| (next - table) / 4);
            let (entries, _) = layout::bytes_from(file, table).unwrap_or_default().as_chunks();
            for entry in entries.iter().take(max_entries as usize) {
                let target = table.wrapping_add_signed(i32::from_le_bytes(*entry).into());
                let is_code = self.mark(target, ADDRESS_TAKEN);
                if !is_code {
                    break;
                }
            }
        }
    }

    /// Marks the byte at `address`, and returns whether the code has such a byte.
    fn mark(&mut self, address: u64, marks: u8) -> bool {
        let Some(Position { region, offset }) = self.locate(address) else { return false };
        self.regions[region].marks[offset] |= marks;
        true
    }
}

fn is_pointer_call(instruction: &Instruction) -> bool {
    (instruction.is_jmp_near_indirect() || instruction.is_call_near_indirect())
        && instruction.is_ip_rel_memory_operand()
}

/// The executable sections, or in a file without any the executable segments.
fn regions<'a>(file: &ElfFile<'a>) -> Result<Vec<Region<'a>>> {
    let unmarked = |address, bytes| Region { address, bytes, marks: Vec::new() };
    let mut regions = Vec::new();
    for section in file.elf_section_table().iter() {
        if section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0 {
            regions.push(unmarked(section.sh_addr(LE), section.data(LE, file.data())?));
        }
    }
    if regions.is_empty() {
        for segment in file.elf_program_headers() {
            if segment.p_flags(LE) & elf::PF_X != 0 {
                let bytes = segment.data(LE, file.data()).unwrap_or_default();
                regions.push(unmarked(segment.p_vaddr(LE), bytes));
            }
        }
    }

    regions.retain(|region| region.address < USER_HALF_END && !region.bytes.is_empty());
    regions.sort_by_key(|region| region.address);
    regions.dedup_by(|next, kept| next.address < kept.address + kept.bytes.len() as u64);
    for region in &mut regions {
        region.marks = vec![0; region.bytes.len()];
    }
    Ok(regions)
}
