//! Running one instruction backwards: given where a value is after it, where was it before?

use iced_x86::Register::{R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RSP};
use iced_x86::{
    ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use super::summary::Summaries;
use crate::sites::code::{Code, falls_through};

const CHANGED_BY_SYSCALL: [Register; 3] = [RAX, RCX, R11];
const KEPT_BY_CALL: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

/// Only the low 32 bits of a call number matter.
const VALUE_SIZE: usize = 4;

/// Where a value is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Register(Register),
    /// On the stack, this far above RSP.
    Slot(i64),
}

impl Place {
    /// The same place as the caller knew it, before its call pushed a return address.
    pub fn in_caller(self) -> Self {
        match self {
            Self::Register(_) => self,
            Self::Slot(offset) => Self::Slot(offset - 8),
        }
    }
}

/// Where a value was before an instruction.
pub enum Origin {
    In(Place),
    /// A conditional move chose between two places.
    Either(Place, Place),
    Constant(u32),
    Unknown,
}

pub struct Undoer<'c> {
    code: &'c Code<'c>,
    effects: InstructionInfoFactory,
    summaries: Summaries<'c>,
}

impl<'c> Undoer<'c> {
    pub fn new(code: &'c Code<'c>) -> Self {
        Self { code, effects: InstructionInfoFactory::new(), summaries: Summaries::new(code) }
    }

    /// Whether the next instruction in memory can run after this one.
    pub fn continues_after(&mut self, instruction: &Instruction) -> bool {
        if instruction.is_call_near() {
            self.summaries.around(instruction.near_branch64()).returns
        } else {
            falls_through(instruction)
        }
    }

    /// Where the value that is in `place` after `instruction` was before it. A call counts as one
    /// instruction, with all that its function does.
    pub fn undo(&mut self, instruction: &Instruction, place: Place) -> Origin {
        let unchanged_if = |kept: bool| if kept { Origin::In(place) } else { Origin::Unknown };
        let is_call =
            matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
        match place {
            Place::Register(register) if instruction.mnemonic() == Mnemonic::Syscall => {
                unchanged_if(!CHANGED_BY_SYSCALL.contains(&register))
            }
            Place::Register(register) if is_call => unchanged_if(
                KEPT_BY_CALL.contains(&register) && !self.code.functions.is_go(instruction.ip()),
            ),
            Place::Register(register) if self.writes(instruction, register) => {
                assignment(instruction, register)
            }
            Place::Register(_) => Origin::In(place),
            // What is below RSP belongs to the function that is called.
            Place::Slot(offset) if is_call => {
                unchanged_if(offset >= 0 && !self.summaries.around(instruction.ip()).shares_frame)
            }
            Place::Slot(offset) => self.undo_for_slot(instruction, offset),
        }
    }

    /// An instruction may move RSP, which changes a slot's offset, and may store to the slot.
    fn undo_for_slot(&mut self, instruction: &Instruction, offset: i64) -> Origin {
        if instruction.op0_register() == RSP && self.writes(instruction, RSP) {
            return match (instruction.mnemonic(), instruction.try_immediate(1)) {
                (Mnemonic::Add, Ok(amount)) => Origin::In(Place::Slot(offset + amount as i64)),
                (Mnemonic::Sub, Ok(amount)) => Origin::In(Place::Slot(offset - amount as i64)),
                _ => Origin::Unknown,
            };
        }
        // Pushes and pops move RSP by a known amount. Others, such as `leave`, do not.
        let increment = instruction.stack_pointer_increment();
        if increment == 0 && self.writes(instruction, RSP) {
            return Origin::Unknown;
        }
        self.undo_stores(instruction, offset + i64::from(increment))
    }

    /// `offset` is from RSP as it was before `instruction`, as the addresses of its stores are.
    fn undo_stores(&mut self, instruction: &Instruction, offset: i64) -> Origin {
        let shares_frame = self.summaries.around(instruction.ip()).shares_frame;
        let accesses = self.effects.info(instruction).used_memory();
        for store in accesses.iter().filter(|memory| is_write(memory.access())) {
            let size = store.memory_size().size();
            let is_known_slot = store.base() == RSP && store.index() == Register::None && size > 0;
            if !is_known_slot {
                if shares_frame || store.base() == RSP {
                    return Origin::Unknown;
                }
                continue;
            }

            let start = store.displacement() as i64;
            let overlaps = start < offset + VALUE_SIZE as i64 && offset < start + size as i64;
            if overlaps {
                let is_copy = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Push);
                return if is_copy && start == offset && size >= VALUE_SIZE {
                    operand(instruction, instruction.op_count() - 1)
                } else {
                    Origin::Unknown
                };
            }
        }
        Origin::In(Place::Slot(offset))
    }

    /// Whether `instruction` may change any part of `register`. An interrupt may change them all.
    fn writes(&mut self, instruction: &Instruction, register: Register) -> bool {
        let mut uses = self.effects.info(instruction).used_registers().iter();
        instruction.flow_control() == FlowControl::Interrupt
            || uses
                .any(|used| used.register().full_register() == register && is_write(used.access()))
    }
}

/// What `instruction` puts in `register`, which it writes.
fn assignment(instruction: &Instruction, register: Register) -> Origin {
    let target = instruction.op0_register();
    if target.full_register() != register || target.size() < VALUE_SIZE {
        return Origin::Unknown;
    }
    match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movsxd => operand(instruction, 1),
        Mnemonic::Xor | Mnemonic::Sub if instruction.op1_register() == target => {
            Origin::Constant(0)
        }
        Mnemonic::Pop => Origin::In(Place::Slot(0)),
        // Only CMOVcc has both a condition and a whole register to write.
        _ if instruction.condition_code() != ConditionCode::None => match operand(instruction, 1) {
            Origin::In(other) => Origin::Either(Place::Register(register), other),
            _ => Origin::Unknown,
        },
        _ => Origin::Unknown,
    }
}

/// Where the operand at `index` gets its value.
fn operand(instruction: &Instruction, index: u32) -> Origin {
    let is_slot = instruction.memory_base() == RSP
        && instruction.memory_index() == Register::None
        && !instruction.has_segment_prefix();
    match instruction.op_kind(index) {
        OpKind::Register if instruction.op_register(index).is_gpr() => {
            Origin::In(Place::Register(instruction.op_register(index).full_register()))
        }
        OpKind::Memory if is_slot => {
            Origin::In(Place::Slot(instruction.memory_displacement64() as i64))
        }
        _ => match instruction.try_immediate(index) {
            Ok(constant) => Origin::Constant(constant as u32),
            Err(_) => Origin::Unknown,
        },
    }
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
