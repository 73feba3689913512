//! Assembling the trampolines.

use iced_x86::{Code as Op, Encoder, IcedError, Instruction, MemoryOperand, Register};
use ukl_sys::UKL_KEEP_BIT;

use super::code::SYSCALL_SIZE;
use super::plan::{JUMP_SIZE, Plan};
use super::segment::Segment;

/// An instruction of a trampoline.
pub struct StandIn {
    pub address: u64,
    /// The address of the file's own instruction that it stands in for, and whose frame it shares.
    pub original: u64,
}

pub struct Trampolines {
    /// The gate's address, and then the code.
    pub segment: Segment,
    /// Every instruction, in order.
    pub instructions: Vec<StandIn>,
}

impl Trampolines {
    /// Begins a segment at `address`, for trampolines that lead to the kernel address `gate`.
    pub fn new(address: u64, gate: u64) -> Self {
        let segment = Segment { address, bytes: gate.to_le_bytes().to_vec() };
        Self { segment, instructions: Vec::new() }
    }

    /// Adds the trampoline for one site. Returns the code that goes at the plan's start.
    pub fn add(&mut self, plan: &Plan) -> Result<Vec<u8>, IcedError> {
        let site = plan.site();
        let mut in_place = vec![Instruction::with_branch(Op::Jmp_rel32_64, self.segment.end())?];
        let jump_to_gate = Instruction::with1(Op::Jmp_rm64, memory_at(self.segment.address))?;

        let mut ending = Vec::from(test_ring()?);
        if let Some(cancellation) = &plan.cancellation {
            in_place.extend(cancellation.test_again(site, jump_to_gate)?);
            let second_test = plan.start() + JUMP_SIZE as u64;
            ending.push(Instruction::with2(Op::Mov_r32_imm32, Register::ECX, 0)?);
            ending.push(Instruction::with_branch(Op::Jne_rel32_64, second_test)?);
            ending.extend(prepare_for_gate(site)?);
            ending.push(Instruction::with_branch(Op::Jmp_rel32_64, second_test)?);
        } else {
            ending.push(Instruction::with_branch(Op::Jne_rel32_64, site)?);
            ending.extend(prepare_for_gate(site)?);
            ending.push(jump_to_gate);
        }

        let mut encoder = Encoder::new(64);
        for &instruction in &plan.copied {
            self.emit(&mut encoder, instruction, instruction.ip())?;
        }
        for instruction in ending {
            self.emit(&mut encoder, instruction, site)?;
        }
        let mut address = plan.start();
        for instruction in in_place {
            address += encoder.encode(&instruction, address)? as u64;
        }
        Ok(encoder.take_buffer())
    }

    fn emit(
        &mut self,
        encoder: &mut Encoder,
        mut instruction: Instruction,
        original: u64,
    ) -> Result<(), IcedError> {
        let address = self.segment.end();
        // A short branch would not reach its target from here.
        instruction.as_near_branch();
        encoder.encode(&instruction, address)?;
        self.segment.bytes.extend(encoder.take_buffer());
        self.instructions.push(StandIn { address, original });
        Ok(())
    }
}

/// Sets the zero flag in ring 0. An ordinary process may share a library, and must then reach the
/// real `syscall`. The flags are dead, so the test may change them.
fn test_ring() -> Result<[Instruction; 2], IcedError> {
    Ok([
        Instruction::with2(Op::Mov_r32m16_Sreg, Register::ECX, Register::CS)?,
        Instruction::with2(Op::Test_rm8_imm8, Register::CL, 3)?,
    ])
}

/// What the gate needs in place of the `syscall` at `site`. It touches no stack, and only the
/// registers that `syscall` changes too.
fn prepare_for_gate(site: u64) -> Result<[Instruction; 3], IcedError> {
    Ok([
        // Clear the high half of RAX, which the gate would take for a function.
        Instruction::with2(Op::Mov_r32_rm32, Register::EAX, Register::EAX)?,
        // Ask the gate to keep the argument registers, as `syscall` does.
        Instruction::with2(Op::Bts_rm64_imm8, Register::RAX, UKL_KEEP_BIT)?,
        // The gate returns to the address in RCX.
        Instruction::with2(Op::Lea_r64_m, Register::RCX, memory_at(site + SYSCALL_SIZE))?,
    ])
}

fn memory_at(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}
