//! Whether a site can be rewritten, and where its jump goes.
//!
//! A jump takes five bytes and `syscall` only two. So the jump takes the place of one earlier
//! instruction, and nothing else changes. A branch to any instruction, known or not, then still
//! runs correctly: at worst it reaches the real `syscall`.

use std::collections::BTreeSet;
use std::fmt;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits};

use super::cancellation::Cancellation;
use super::code::{Code, SYSCALL_SIZE, falls_through};

/// The size of `jmp rel32`.
pub const JUMP_SIZE: usize = 5;

// How many instructions each search looks at before it gives up.
const MAX_COPIED: usize = 12;
const MAX_LOOKAHEAD: usize = 200;
const MAX_LOOKBACK: usize = 64;

const RT_SIGRETURN: u32 = 15;

const ARITHMETIC_FLAGS: u32 = RflagsBits::OF
    | RflagsBits::SF
    | RflagsBits::ZF
    | RflagsBits::AF
    | RflagsBits::CF
    | RflagsBits::PF;

/// Why a site stays a `syscall`, which still works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Nothing shows that these bytes are an instruction.
    Unproved,
    /// No instruction just before it can make way for a jump.
    NoRoom,
    /// The code round it may depend on flags that the gate does not keep.
    Flags,
    /// It returns from a signal, and unwinders know it by its bytes.
    SignalReturn,
    /// The file has no program header to spare, or is relocated in its text.
    Layout,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Unproved => "not proved to be code",
            Self::NoRoom => "no room for a jump",
            Self::Flags => "flags may be in use",
            Self::SignalReturn => "signal return",
            Self::Layout => "the file cannot take more code",
        })
    }
}

/// How to rewrite one site.
pub struct Plan {
    /// The instructions from the jump's place up to the site, which its trampoline repeats.
    /// There is at least one.
    pub copied: Vec<Instruction>,
    pub cancellation: Option<Cancellation>,
}

impl Plan {
    pub fn make(code: &Code, site: u64, numbers: &BTreeSet<u32>) -> Result<Self, Obstacle> {
        let syscall = code.at(site);
        let has_prefix = syscall.len() as u64 != SYSCALL_SIZE;
        if !code.is_proved(site) || has_prefix || code.is_overlapped(&syscall) {
            return Err(Obstacle::Unproved);
        }
        if numbers.contains(&RT_SIGRETURN) {
            return Err(Obstacle::SignalReturn);
        }
        if is_direction_flag_set(code, site) || !flags_are_dead(code, syscall.next_ip()) {
            return Err(Obstacle::Flags);
        }

        if let Some((cancellation, copied)) = Cancellation::before(code, site) {
            return Ok(Self { copied, cancellation: Some(cancellation) });
        }

        let mut copied = Vec::new();
        for instruction in instructions_before(code, site).take(MAX_COPIED) {
            if !is_movable(code, &instruction, site) {
                break;
            }
            copied.insert(0, instruction);
            if instruction.len() >= JUMP_SIZE || jump_may_cover_several(code, &copied) {
                return Ok(Self { copied, cancellation: None });
            }
        }
        Err(Obstacle::NoRoom)
    }

    /// Where the jump goes.
    pub fn start(&self) -> u64 {
        self.copied[0].ip()
    }

    /// Where the `syscall` is.
    pub fn site(&self) -> u64 {
        self.copied[self.copied.len() - 1].next_ip()
    }

    /// The size of the whole instructions that `size` new bytes at the start overwrite.
    pub fn overwritten_size(&self, size: usize) -> usize {
        let mut ends =
            self.copied.iter().map(|instruction| (instruction.next_ip() - self.start()) as usize);
        ends.find(|&end| end >= size).unwrap_or(size)
    }
}

/// The instructions that lie before `address`, the nearest first.
fn instructions_before(code: &Code, address: u64) -> impl Iterator<Item = Instruction> {
    let nearest = code.reaching(address).next();
    std::iter::successors(nearest, |later| code.reaching(later.ip()).next())
}

/// Whether `instruction` does the same in the trampoline for `site` as where it is.
fn is_movable(code: &Code, instruction: &Instruction, site: u64) -> bool {
    let address = instruction.ip();
    let has_simple_flow =
        instruction.flow_control() == FlowControl::Next || instruction.is_jcc_short_or_near();
    has_simple_flow
        && !matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Hlt | Mnemonic::Popfq)
        && code.is_proved(address)
        && !code.is_overlapped(instruction)
        && code.functions.around(address) == code.functions.around(site)
        // Go turns a fault into a panic only at an address that it knows.
        && !(code.functions.is_go(address) && may_fault(instruction))
}

/// Whether `instruction` uses memory through a pointer that may be bad.
fn may_fault(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop)
        && !matches!(instruction.memory_base(), Register::RSP | Register::RIP)
}

/// Whether the jump may cover several short instructions. That needs every way into them to be
/// known, which holds in a Go function without a jump table.
fn jump_may_cover_several(code: &Code, copied: &[Instruction]) -> bool {
    let start = copied[0].ip();
    let size: usize = copied.iter().map(Instruction::len).sum();
    if size < JUMP_SIZE || !code.functions.is_go(start) {
        return false;
    }
    let is_entered_midway = copied[1..]
        .iter()
        .map(Instruction::ip)
        .take_while(|address| address - start < JUMP_SIZE as u64)
        .any(|address| code.is_address_taken(address) || code.is_branch_target(address));
    let has_no_jump_table = |function| {
        let mut instructions = code.within(function);
        instructions.all(|instruction| instruction.flow_control() != FlowControl::IndirectBranch)
    };
    !is_entered_midway && code.functions.around(start).is_some_and(has_no_jump_table)
}

/// Whether an `std` just before `site` is still in force. `syscall` clears the direction flag for
/// the kernel, and a jump does not.
fn is_direction_flag_set(code: &Code, site: u64) -> bool {
    for instruction in instructions_before(code, site).take(MAX_LOOKBACK) {
        match instruction.mnemonic() {
            Mnemonic::Std => return true,
            Mnemonic::Cld | Mnemonic::Ret => return false,
            _ => {}
        }
    }
    false
}

/// A point on a way onward from a site.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Lookahead {
    address: u64,
    /// The flags that nothing has set since the site.
    stale_flags: u32,
}

/// Whether every way on from `address` sets each arithmetic flag before it reads it. `syscall`
/// keeps those flags, and the gate does not.
fn flags_are_dead(code: &Code, address: u64) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![Lookahead { address, stale_flags: ARITHMETIC_FLAGS }];
    while let Some(here) = pending.pop() {
        if here.stale_flags == 0 || !seen.insert(here) {
            continue;
        }
        let instruction = code.at(here.address);
        if instruction.is_invalid() || seen.len() > MAX_LOOKAHEAD {
            return false;
        }
        if instruction.mnemonic() == Mnemonic::Syscall {
            // It only saves the flags and restores them.
            pending.push(Lookahead { address: instruction.next_ip(), ..here });
            continue;
        }
        if instruction.rflags_read() & here.stale_flags != 0 {
            return false;
        }
        if !falls_through(&instruction) && instruction.op_count() == 0 {
            // This way ends here, with an instruction such as `ret`, `hlt` or `ud2`.
            continue;
        }

        let stale_flags = here.stale_flags & !instruction.rflags_modified();
        let next = Lookahead { address: instruction.next_ip(), stale_flags };
        let target = Lookahead { address: instruction.near_branch64(), stale_flags };
        match instruction.flow_control() {
            FlowControl::Next => pending.push(next),
            FlowControl::ConditionalBranch => pending.extend([next, target]),
            FlowControl::UnconditionalBranch => pending.push(target),
            // No flag lives across a call or a return.
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::Return => {}
            _ => return false,
        }
    }
    true
}
