//! A file's instructions, and the ways that control can reach each.
//!
//! Instructions vary in length, and data may lie between them, so a byte does not show whether it
//! starts one. `discover` works that out once, and leaves marks on each byte. This file answers
//! questions from the marks, and decodes an instruction again whenever it is asked for.

mod discover;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use super::functions::Functions;

/// The size of `syscall`.
pub const SYSCALL_SIZE: u64 = 2;

const LONGEST_INSTRUCTION: u64 = 15;

// The marks that a byte can have.
const START: u8 = 1;
const PROVED: u8 = 2;
const ADDRESS_TAKEN: u8 = 4;

/// An executable section or segment.
struct Region<'a> {
    address: u64,
    bytes: &'a [u8],
    /// The marks of each byte.
    marks: Vec<u8>,
}

/// Where a byte is: the index of its region, and its offset there.
struct Position {
    region: usize,
    offset: usize,
}

/// A direct jump or call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Branch {
    target: u64,
    source: u64,
}

/// A jump or call through a pointer at a fixed place, as to another file's function.
pub struct PointerCall {
    /// Where the pointer is.
    pub pointer: u64,
    /// Where the instruction is.
    pub address: u64,
}

#[derive(Default)]
pub struct Code<'a> {
    /// Sorted, and none overlaps another.
    regions: Vec<Region<'a>>,
    /// Sorted by target.
    branches: Vec<Branch>,
    /// What `lea` instructions point to outside the code. Any of it may be a jump table.
    possible_tables: Vec<u64>,
    pub functions: Functions,
    /// The `syscall` instructions, sorted.
    pub sites: Vec<u64>,
    pub pointer_calls: Vec<PointerCall>,
    /// The `hlt` instructions that are proved.
    pub halts: Vec<u64>,
}

impl<'a> Code<'a> {
    /// Whether an instruction seems to start at `address`.
    fn is_start(&self, address: u64) -> bool {
        self.has_mark(address, START)
    }

    /// Whether an instruction is known to start at `address`: its whole function decodes, or
    /// control flows to it from one that does.
    pub fn is_proved(&self, address: u64) -> bool {
        self.has_mark(address, PROVED)
    }

    /// Whether `address` is exported or stored somewhere, so that control may come from anywhere.
    pub fn is_address_taken(&self, address: u64) -> bool {
        self.has_mark(address, ADDRESS_TAKEN)
    }

    /// The instruction at `address`. Outside the code, it is an invalid one.
    pub fn at(&self, address: u64) -> Instruction {
        self.decode_from(address).next().unwrap_or_default()
    }

    /// The instructions that start in `range`, in a straight line.
    pub fn within(&self, range: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
        let end = range.end;
        self.decode_from(range.start).take_while(move |instruction| instruction.ip() < end)
    }

    /// The instructions that begin before `address`, and reach it or run over it, nearest first.
    pub fn reaching(&self, address: u64) -> impl Iterator<Item = Instruction> {
        (address.saturating_sub(LONGEST_INSTRUCTION)..address)
            .rev()
            .filter(|&start| self.is_start(start))
            .map(|start| self.at(start))
            .filter(move |instruction| instruction.next_ip() >= address)
    }

    /// Whether another instruction shares a byte with this one.
    pub fn is_overlapped(&self, instruction: &Instruction) -> bool {
        let start = instruction.ip();
        let mut inner_bytes = start + 1..instruction.next_ip();
        self.reaching(start).any(|earlier| earlier.next_ip() > start)
            || inner_bytes.any(|byte| self.is_start(byte) || self.is_branch_target(byte))
    }

    /// The addresses of the direct jumps and calls to `target`.
    pub fn branches_to(&self, target: u64) -> impl Iterator<Item = u64> {
        let first = self.branches.partition_point(|branch| branch.target < target);
        self.branches[first..]
            .iter()
            .take_while(move |branch| branch.target == target)
            .map(|branch| branch.source)
    }

    pub fn is_branch_target(&self, address: u64) -> bool {
        self.branches_to(address).next().is_some()
    }

    /// Whether `jump` enters the gate in code that was compiled for it: `lea rcx, [after]`, this
    /// indirect jump, and then `syscall`.
    pub fn jumps_to_gate(&self, jump: &Instruction) -> bool {
        let sets_return_address = |before: Instruction| {
            before.mnemonic() == Mnemonic::Lea
                && before.op0_register() == Register::RCX
                && before.ip_rel_memory_address() == jump.next_ip() + SYSCALL_SIZE
        };
        jump.flow_control() == FlowControl::IndirectBranch
            && self.at(jump.next_ip()).mnemonic() == Mnemonic::Syscall
            && self.reaching(jump.ip()).any(sets_return_address)
    }

    /// The bytes from `address` to the end of its region.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        match self.locate(address) {
            Some(Position { region, offset }) => &self.regions[region].bytes[offset..],
            None => &[],
        }
    }

    /// The instructions in those bytes, in a straight line.
    fn decode_from(&self, address: u64) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(64, self.bytes_from(address), address, DecoderOptions::NONE).into_iter()
    }

    fn has_mark(&self, address: u64, mark: u8) -> bool {
        self.locate(address).is_some_and(|Position { region, offset }| {
            self.regions[region].marks[offset] & mark != 0
        })
    }

    fn locate(&self, address: u64) -> Option<Position> {
        let after = self.regions.partition_point(|region| region.address <= address);
        let region = after.checked_sub(1)?;
        let offset = (address - self.regions[region].address) as usize;
        if offset < self.regions[region].bytes.len() {
            Some(Position { region, offset })
        } else {
            None
        }
    }
}

/// Whether control can go on to the next instruction in memory.
pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    let flow = instruction.flow_control();
    !matches!(flow, UnconditionalBranch | IndirectBranch | Return | Exception)
        && !matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3)
}
