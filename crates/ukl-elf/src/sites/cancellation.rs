//! The one site through which musl, and glibc from 2.41, make a call that can be cancelled.
//!
//! Its code tests the thread's flag, moves the arguments into place, and makes the call. The signal
//! of a later `pthread_cancel` acts only if it interrupts that very code, and a trampoline is
//! elsewhere. So this site's trampoline comes back, to test the flag again in the room that the
//! moves leave.

use iced_x86::{Code as Op, IcedError, Instruction, MemoryOperand, Register};

use super::code::Code;

/// The moves, which are the same in both libraries. They leave the flag's address in R11.
const MOVES: [u8; 33] = [
    0x49, 0x89, 0xfb, // mov %rdi, %r11
    0x48, 0x89, 0xf0, // mov %rsi, %rax
    0x48, 0x89, 0xd7, // mov %rdx, %rdi
    0x48, 0x89, 0xce, // mov %rcx, %rsi
    0x4c, 0x89, 0xc2, // mov %r8, %rdx
    0x4d, 0x89, 0xca, // mov %r9, %r10
    0x4c, 0x8b, 0x44, 0x24, 0x08, // mov 8(%rsp), %r8
    0x4c, 0x8b, 0x4c, 0x24, 0x10, // mov 16(%rsp), %r9
    0x4c, 0x89, 0x5c, 0x24, 0x08, // mov %r11, 8(%rsp)
];

/// A library's test for a cancellation.
pub struct Cancellation {
    /// The bits of the flag that mean one.
    mask: i32,
    /// Where the library then goes.
    target: u64,
}

impl Cancellation {
    /// The test before `site` and the moves between them, if it is that one site.
    pub fn before(code: &Code, site: u64) -> Option<(Self, Vec<Instruction>)> {
        let start = site.checked_sub(MOVES.len() as u64)?;
        if !code.bytes_from(start).starts_with(&MOVES) {
            return None;
        }
        let branch = code.reaching(start).next()?;
        let test = code.reaching(branch.ip()).next()?;
        let mask = match test.code() {
            Op::Test_rm32_r32 => !0,
            Op::Test_rm8_imm8 | Op::Test_AL_imm8 => test.immediate8().into(),
            _ => return None,
        };
        let moves = Vec::from_iter(code.within(&(start..site)));
        let is_entered_midway = moves.iter().any(|moving| code.is_branch_target(moving.ip()));
        let is_test = matches!(branch.code(), Op::Jne_rel8_64 | Op::Jne_rel32_64);
        let found = Self { mask, target: branch.near_branch64() };
        (is_test && !is_entered_midway).then_some((found, moves))
    }

    /// The second test. After it, the call is made by the `syscall` at `site` if RCX is 0, and
    /// otherwise by `jump_to_gate`.
    pub fn test_again(
        &self,
        site: u64,
        jump_to_gate: Instruction,
    ) -> Result<[Instruction; 4], IcedError> {
        let flag = MemoryOperand::with_base(Register::R11);
        Ok([
            Instruction::with2(Op::Test_rm32_imm32, flag, self.mask)?,
            Instruction::with_branch(Op::Jne_rel32_64, self.target)?,
            Instruction::with_branch(Op::Jrcxz_rel8_64, site)?,
            jump_to_gate,
        ])
    }
}
