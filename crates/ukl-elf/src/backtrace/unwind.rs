//! Walking from a frame to its caller's, by the rules that gimli reads from `.eh_frame`.
//!
//! `framehop` cannot do this for us: it follows only RIP, RSP and RBP, though glibc's `vfork` and
//! `longjmp` keep their frames in other registers, and without rules it guesses from RBP.
//!
//! Rules that are DWARF expressions are not evaluated, so a walk ends at a signal frame.

use gimli::{CfaRule, Register, RegisterRule, UnwindContext, X86_64};

use crate::eh_frame::{Entry, Rules, UnwindTable};

const MAX_FRAMES: usize = 64;

/// The general registers and RIP, by DWARF register number. An unknown value is 0.
type Registers = [u64; 17];

const RSP: usize = X86_64::RSP.0 as usize;
const RIP: usize = X86_64::RA.0 as usize;

/// A thread that has stopped.
#[derive(Clone, Copy, Debug)]
pub struct Thread<'a> {
    /// Its general registers and RIP, by DWARF register number.
    pub registers: [u64; 17],
    /// The address of `stack[0]`.
    pub stack_address: u64,
    /// The top of its stack.
    pub stack: &'a [u8],
}

impl Thread<'_> {
    /// The word at `address`, or 0 if it is not in the part of the stack that we have.
    fn word(&self, address: u64) -> u64 {
        let bytes = self.stack.get(address.wrapping_sub(self.stack_address) as usize..);
        bytes.and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }
}

pub struct Unwinder<'a> {
    table: UnwindTable<'a>,
    /// Sorted by the address of their code.
    entries: Vec<Entry<'a>>,
}

impl<'a> Unwinder<'a> {
    pub fn new(table: UnwindTable<'a>) -> Self {
        let mut entries: Vec<_> = table.entries().flatten().collect();
        entries.sort_by_key(Entry::initial_address);
        Self { table, entries }
    }

    fn rules<'c>(&self, address: u64, context: &'c mut UnwindContext<usize>) -> Option<&'c Rules> {
        let after = self.entries.partition_point(|entry| entry.initial_address() <= address);
        self.table.rules(self.entries[..after].last()?, address, context)
    }
}

/// An address within the current instruction of each frame, the innermost first. `locate` gives
/// the rules for an address, and the address by which those know it.
pub fn walk<'u, 'a: 'u>(
    thread: &Thread,
    locate: impl Fn(u64) -> Option<(&'u Unwinder<'a>, u64)>,
) -> Vec<u64> {
    let mut context = UnwindContext::new();
    let mut registers = thread.registers;
    let mut address = registers[RIP];
    let mut addresses = vec![address];
    while addresses.len() < MAX_FRAMES {
        let rules = locate(address).and_then(|(unwinder, own)| unwinder.rules(own, &mut context));
        let caller = match rules {
            Some(rules) => apply(rules, &registers, thread),
            // A call through a bad pointer has pushed its return address, and no more.
            None if addresses.len() == 1 => Some(pop_return_address(&registers, thread)),
            None => None,
        };
        match caller {
            Some(caller) if caller[RIP] != 0 => registers = caller,
            _ => break,
        }
        // A return address is just past its call, and may be in the next function.
        address = registers[RIP] - 1;
        addresses.push(address);
    }
    addresses
}

/// The caller's registers, given those of the function that it called.
fn apply(rules: &Rules, callee: &Registers, thread: &Thread) -> Option<Registers> {
    // The CFA is what RSP was in the caller. Saved registers are found from there.
    let &CfaRule::RegisterAndOffset { register, offset } = rules.cfa() else { return None };
    let mut caller = *callee;
    caller[RSP] = general_register(callee, register)?.wrapping_add_signed(offset);
    // The outermost frame has no rule for RIP.
    caller[RIP] = 0;
    for (register, rule) in rules.registers().filter(|(register, _)| *register <= X86_64::RA) {
        caller[usize::from(register.0)] = match *rule {
            RegisterRule::Offset(offset) => thread.word(caller[RSP].wrapping_add_signed(offset)),
            RegisterRule::Register(holder) => general_register(callee, holder).unwrap_or(0),
            _ => 0,
        };
    }
    Some(caller)
}

fn pop_return_address(callee: &Registers, thread: &Thread) -> Registers {
    let mut caller = *callee;
    caller[RIP] = thread.word(callee[RSP]);
    caller[RSP] = callee[RSP].wrapping_add(8);
    caller
}

fn general_register(registers: &Registers, register: Register) -> Option<u64> {
    registers[..RIP].get(usize::from(register.0)).copied()
}
