//! Sending a file's sites to the gate.

use super::analysis::{Site, Survey, survey};
use super::code::Code;
use super::plan::Plan;
use super::trampolines::Trampolines;
use super::{headers, unwind};
use crate::layout::{self, PAGE, put};
use crate::{ElfFile, Error, Result, parse};

const SYSCALL: [u8; 2] = [0x0f, 0x05];
const INT3: u8 = 0xcc;

/// `push es`, which 64-bit mode does not have.
const INVALID_OPCODE: u8 = 0x06;

/// Returns `data` with its sites sent to the gate at the kernel address `gate`, and the sites.
/// In ring 3 the file still works as it did.
pub fn rewrite(data: &[u8], gate: u64) -> Result<(Vec<u8>, Vec<Site>)> {
    let file = parse(data)?;
    if !data.windows(2).any(|pair| pair == SYSCALL) {
        return Ok((data.to_vec(), Vec::new()));
    }
    let code = Code::read(&file)?;
    let Survey { sites, plans } = survey(&file, &code);

    let mut out = data.to_vec();
    let mut trampolines = Trampolines::new(layout::span(&file).end.next_multiple_of(PAGE), gate);
    for plan in &plans {
        let jump = trampolines
            .add(plan)
            .map_err(|error| Error::Unsuitable(format!("at {:#x}: {error}", plan.start())))?;
        write_jump(&mut out, &file, plan, &jump)?;
    }
    make_halts_fault(&mut out, &file, &code)?;

    if !plans.is_empty() {
        let Trampolines { mut segment, instructions } = trampolines;
        let unwind_index = if code.functions.has_unwind_entries() {
            Some(unwind::append(&mut segment, &instructions, &code.functions)?)
        } else {
            None
        };
        headers::append_segment(&mut out, &file, segment, unwind_index);
    }
    Ok((out, sites))
}

fn write_jump(out: &mut [u8], file: &ElfFile, plan: &Plan, jump: &[u8]) -> Result<()> {
    let offset = file_offset(file, plan.start(), plan.site() - plan.start())?;
    put(out, offset, jump);
    // The rest of the last instruction that it covers is never run.
    out[offset + jump.len()..offset + plan.overwritten_size(jump.len())].fill(INT3);
    Ok(())
}

/// C libraries crash on purpose with `hlt`, which in ring 0 would only wait.
fn make_halts_fault(out: &mut [u8], file: &ElfFile, code: &Code) -> Result<()> {
    for &halt in &code.halts {
        if !code.is_overlapped(&code.at(halt)) {
            out[file_offset(file, halt, 1)?] = INVALID_OPCODE;
        }
    }
    Ok(())
}

/// Where in the file the `size` bytes at `address` are.
fn file_offset(file: &ElfFile, address: u64, size: u64) -> Result<usize> {
    match layout::bytes_from(file, address) {
        Some(bytes) if bytes.len() as u64 >= size => {
            Ok(bytes.as_ptr().addr() - file.data().as_ptr().addr())
        }
        _ => Err(Error::Damaged("code lies outside its segments".into())),
    }
}
