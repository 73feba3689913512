//! What is true of a whole function.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::Register::{RBP, RSP};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use crate::sites::code::{Code, falls_through};

#[derive(Clone, Copy)]
pub struct Summary {
    /// A call to it may come back, unlike one to `abort`.
    pub returns: bool,
    /// A pointer to its frame exists, so a call or any store may change its stack slots.
    pub shares_frame: bool,
}

/// Summaries, each made when it is first needed.
pub struct Summaries<'c> {
    code: &'c Code<'c>,
    by_start: HashMap<u64, Summary>,
}

impl<'c> Summaries<'c> {
    pub fn new(code: &'c Code<'c>) -> Self {
        Self { code, by_start: HashMap::new() }
    }

    /// The summary of the function that `address` is in. Code in no known function may do anything.
    pub fn around(&mut self, address: u64) -> Summary {
        let code = self.code;
        let Some(function) = code.functions.around(address) else {
            return Summary { returns: true, shares_frame: true };
        };
        *self.by_start.entry(function.start).or_insert_with(|| Summary {
            returns: code.within(function).any(|instruction| may_leave(&instruction, function)),
            shares_frame: code.within(function).any(|instruction| copies_rsp(&instruction, code)),
        })
    }
}

/// Whether `instruction` may return from `function`, or go on to other code that does.
fn may_leave(instruction: &Instruction, function: &Range<u64>) -> bool {
    match instruction.flow_control() {
        FlowControl::Return | FlowControl::IndirectBranch => true,
        // A compiler ends a function with a call only if that call never returns.
        FlowControl::Call if instruction.is_call_near() => false,
        _ => {
            let jumps_out = instruction.op0_kind() == OpKind::NearBranch64
                && !function.contains(&instruction.near_branch64());
            let runs_off_the_end =
                instruction.next_ip() == function.end && falls_through(instruction);
            jumps_out || runs_off_the_end
        }
    }
}

/// Whether `instruction` makes a pointer into the stack.
fn copies_rsp(instruction: &Instruction, code: &Code) -> bool {
    let copies = instruction.op1_register() == RSP
        || (instruction.mnemonic() == Mnemonic::Lea && instruction.memory_base() == RSP);
    // Go's RBP only links frames together.
    copies && !(instruction.op0_register() == RBP && code.functions.is_go(instruction.ip()))
}
