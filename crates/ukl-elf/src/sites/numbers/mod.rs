//! The values that a register can hold at a site, found by following control flow backwards.
//!
//! The search begins with one question: what is in this register, just before this instruction?
//! Each instruction that can run before it either answers with a constant, or turns it into the
//! same question about an earlier place. `undo` does that for one instruction.

mod summary;
mod undo;

use std::collections::{BTreeSet, HashSet};

use iced_x86::{Mnemonic, Register};

use self::undo::{Origin, Place, Undoer};
use super::code::{Code, SYSCALL_SIZE};

/// A search that grows past this many steps gives up, so time grows in line with the file.
const MAX_STEPS: usize = 20_000;

/// What a search found.
#[derive(Default)]
pub struct Traced {
    pub numbers: BTreeSet<u32>,
    /// Whether some way to the instruction could not be followed, so that there may be others.
    pub unknown: bool,
}

/// What is in `place`, just before the instruction at `address`?
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Question {
    address: u64,
    place: Place,
}

/// An instruction that can run just before another, and where the value was before it ran.
struct Predecessor {
    address: u64,
    origin: Origin,
}

pub struct Tracer<'c> {
    code: &'c Code<'c>,
    undoer: Undoer<'c>,
}

impl<'c> Tracer<'c> {
    pub fn new(code: &'c Code<'c>) -> Self {
        Self { code, undoer: Undoer::new(code) }
    }

    /// The numbers that can be in `register` when control reaches `address`.
    pub fn trace(&mut self, address: u64, register: Register) -> Traced {
        let mut traced = Traced::default();
        let mut asked = HashSet::new();
        let mut pending = vec![Question { address, place: Place::Register(register) }];
        while let Some(question) = pending.pop() {
            if asked.len() + pending.len() > MAX_STEPS {
                traced.unknown = true;
                break;
            }
            if !asked.insert(question) {
                continue;
            }

            let predecessors = self.predecessors(question);
            // Padding is never run. Other code with no known way in must have an unknown one.
            let is_orphan = predecessors.is_empty() && !self.is_padding(question.address);
            if is_orphan || self.is_entered_from_anywhere(question.address) {
                traced.unknown = true;
            }
            for Predecessor { address, origin } in predecessors {
                let ask = |place| Question { address, place };
                match origin {
                    Origin::In(place) => pending.push(ask(place)),
                    Origin::Either(one, other) => pending.extend([ask(one), ask(other)]),
                    Origin::Constant(number) => {
                        traced.numbers.insert(number);
                    }
                    Origin::Unknown => traced.unknown = true,
                }
            }
        }
        traced.unknown |= traced.numbers.is_empty();
        traced
    }

    /// The instruction before this one in memory, and those that jump to it or call it.
    fn predecessors(&mut self, Question { address, place }: Question) -> Vec<Predecessor> {
        let mut predecessors = Vec::new();
        for before in self.code.reaching(address).filter(|before| before.next_ip() == address) {
            let origin = if self.code.jumps_to_gate(&before) {
                // The jump stands in for the `syscall` after it, which makes the same call.
                Origin::In(place)
            } else if self.undoer.continues_after(&before) {
                self.undoer.undo(&before, place)
            } else {
                continue;
            };
            predecessors.push(Predecessor { address: before.ip(), origin });
        }

        for source in self.code.branches_to(address).take(MAX_STEPS) {
            let branch = self.code.at(source);
            let origin = if branch.is_call_near() {
                Origin::In(place.in_caller())
            } else {
                self.undoer.undo(&branch, place)
            };
            predecessors.push(Predecessor { address: source, origin });
        }
        predecessors
    }

    fn is_padding(&self, address: u64) -> bool {
        self.code.at(address).mnemonic() == Mnemonic::Nop
    }

    /// The gate's return address is taken, but only the site just before it comes back there.
    fn is_entered_from_anywhere(&self, address: u64) -> bool {
        let mut before_site = self.code.reaching(address.wrapping_sub(SYSCALL_SIZE));
        self.code.is_address_taken(address)
            && !before_site.any(|before| self.code.jumps_to_gate(&before))
    }
}
