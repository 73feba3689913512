//! The core dump helper. It keeps the crashed thread's registers and the top of its stack,
//! which the host turns into a backtrace.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use ukl_protocol::Crash;

use super::maps;
use crate::system::kernel::sysctl;

/// The argument with which the kernel runs this program as the helper.
pub const ARGUMENT: &str = "--crash";

const PAGE: u64 = 4096;
const STACK_PAGES: u64 = 32;

// Offsets in ELF's file header, program header and note header.
const E_PHOFF: usize = 32;
const P_OFFSET: usize = 8;
const N_NAMESZ: usize = 0;
const N_DESCSZ: usize = 4;
const N_TYPE: usize = 8;
const NOTE_HEADER_SIZE: usize = 12;

// The two kinds of note that matter, and offsets in them.
const NT_PRSTATUS: u32 = 1;
const NT_SIGINFO: u32 = 0x5349_4749;
const PRSTATUS_REGISTERS: usize = 112;
const SIGINFO_CODE: usize = 8;
const SIGINFO_ADDRESS: usize = 16;

/// The index in `user_regs_struct` of each DWARF register.
const DWARF_ORDER: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
const DWARF_RSP: usize = 7;

/// Makes this program the kernel's helper, if the kernel dumps cores at all.
pub fn install() -> Result<()> {
    if !fs::exists("/proc/sys/kernel/core_pattern")? {
        return Ok(());
    }
    // The limit makes the kernel keep the process until the helper has read its stack.
    sysctl("kernel.core_pipe_limit", "16")?;
    // A root on disk has no file of this program.
    sysctl("kernel.core_pattern", &format!("|/proc/1/exe {ARGUMENT} %P"))?;
    sysctl("fs.suid_dumpable", "2")
}

/// The record of `pid`, if it crashed.
pub fn take(pid: i32) -> Option<Crash> {
    let json = fs::read(record_path(&pid.to_string())).ok()?;
    serde_json::from_slice(&json).ok()
}

/// Writes the record of `pid`, whose core dump is on standard input.
pub fn record(pid: &str) -> Result<()> {
    // Only the application's crash is reported, and its parent is init.
    if !fs::read_to_string(format!("/proc/{pid}/status"))?.contains("\nPPid:\t1\n") {
        return Ok(());
    }

    let mut crash = parse_notes(&read_notes()?)?;
    copy_stack(pid, &mut crash)?;
    crash.maps = maps::code_of(pid.parse()?);
    Ok(fs::write(record_path(pid), serde_json::to_vec(&crash)?)?)
}

/// Reads the core dump as far as the first of its notes, which are its first segment.
fn read_notes() -> Result<Vec<u8>> {
    let mut core = Vec::new();
    io::stdin().take(2 * PAGE).read_to_end(&mut core)?;
    let first_program_header = u64_at(&core, E_PHOFF)? as usize;
    let notes_offset = u64_at(&core, first_program_header + P_OFFSET)?;
    // Reading that much more gives two pages of notes, however many program headers precede them.
    io::stdin().take(notes_offset).read_to_end(&mut core)?;
    Ok(core.get(notes_offset as usize..).context("no notes")?.to_vec())
}

/// The notes begin with those of the thread that crashed: its registers, then its signal.
fn parse_notes(mut notes: &[u8]) -> Result<Crash> {
    let mut crash = Crash::default();
    loop {
        let start = NOTE_HEADER_SIZE + (u32_at(notes, N_NAMESZ)? as usize).next_multiple_of(4);
        let end = start + (u32_at(notes, N_DESCSZ)? as usize).next_multiple_of(4);
        let note = notes.get(start..end).context("a note is cut short")?;
        match u32_at(notes, N_TYPE)? {
            NT_PRSTATUS => {
                let register = |index| u64_at(note, PRSTATUS_REGISTERS + 8 * index);
                crash.registers = DWARF_ORDER.into_iter().map(register).collect::<Result<_>>()?;
            }
            NT_SIGINFO if !crash.registers.is_empty() => {
                let code = u32_at(note, SIGINFO_CODE)? as i32;
                let is_from_fault = (1..libc::SI_KERNEL).contains(&code);
                if is_from_fault {
                    crash.fault_address = Some(u64_at(note, SIGINFO_ADDRESS)?);
                }
                return Ok(crash);
            }
            _ => {}
        }
        notes = &notes[end..];
    }
}

/// Copies the first readable pages at or above RSP. After a stack overflow, RSP is in the guard
/// and the stack starts above it.
fn copy_stack(pid: &str, crash: &mut Crash) -> Result<()> {
    let memory = File::open(format!("/proc/{pid}/mem"))?;
    let first_page = crash.registers[DWARF_RSP] & !(PAGE - 1);
    let mut page = [0; PAGE as usize];
    for index in 0..STACK_PAGES {
        let address = first_page.wrapping_add(index * PAGE);
        if memory.read_exact_at(&mut page, address).is_ok() {
            if crash.stack.is_empty() {
                crash.stack_address = address;
            }
            crash.stack.extend(page);
        } else if !crash.stack.is_empty() {
            break;
        }
    }
    Ok(())
}

fn u32_at(bytes: &[u8], offset: usize) -> Result<u32> {
    Ok(u32::from_le_bytes(array_at(bytes, offset)?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Result<u64> {
    Ok(u64::from_le_bytes(array_at(bytes, offset)?))
}

fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    let array = bytes.get(offset..).and_then(|rest| rest.first_chunk());
    array.copied().context("the core dump is cut short")
}

fn record_path(pid: &str) -> String {
    format!("/run/crash-{pid}.json")
}
