//! Where an executable begins, for a debugger that has to find it in memory.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Object, ObjectSymbol, elf};

use crate::{ElfFile, LE, Result, layout, parse};

/// An executable's landmarks, each at the address that the file itself gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    /// Whether it is position-independent, and so is loaded at some other address.
    pub is_movable: bool,
    /// Its first instruction.
    pub entry: u64,
    /// Its program headers.
    pub headers: u64,
    /// Where its own code begins.
    pub main: Main,
    /// Where the loader leaves the address of its `r_debug`, if there is a loader.
    pub loader_pointer: Option<u64>,
}

/// Where a program's own code begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Main {
    /// In this function, as a debugger names it.
    Named(String),
    /// Here, in a file without symbols.
    At(u64),
}

impl Start {
    /// That of the executable `data`.
    pub fn read(data: &[u8]) -> Result<Self> {
        let file = parse(data)?;
        let header = file.elf_header();
        let entry = header.e_entry(LE);
        let unnamed = || Main::At(main_argument(&file, entry).unwrap_or(entry));
        Ok(Self {
            is_movable: header.e_type(LE) != elf::ET_EXEC,
            entry,
            headers: layout::address_of(&file, header.e_phoff(LE)).unwrap_or_default(),
            main: main_name(&file).map_or_else(unnamed, Main::Named),
            loader_pointer: loader_pointer(&file),
        })
    }
}

fn main_name(file: &ElfFile) -> Option<String> {
    let mains = file
        .symbols()
        .chain(file.dynamic_symbols())
        .filter(|symbol| !symbol.is_undefined())
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| name.contains("main"))
        .map(|name| addr2line::demangle_auto(name.into(), None).into_owned())
        .filter(|name| is_main(name));
    // A Rust or Go program may have C's `main` too, and its own has the longer name.
    mains.max_by_key(String::len)
}

/// Whether `name` is C's `main`, Rust's `CRATE::main` or Go's `main.main`.
fn is_main(name: &str) -> bool {
    let within_crate = name.split_once("::").map_or(name, |(_, rest)| rest);
    matches!(within_crate, "main" | "main.main")
}

/// glibc's `_start` passes the address of `main` in RDI, to the first function that it calls.
fn main_argument(file: &ElfFile, entry: u64) -> Option<u64> {
    let decoder =
        Decoder::with_ip(64, layout::bytes_from(file, entry)?, entry, DecoderOptions::NONE);
    let mut before_call =
        decoder.into_iter().take_while(|step| step.flow_control() == FlowControl::Next);
    let load =
        before_call.find(|step| matches!(step.op0_register(), Register::RDI | Register::EDI))?;
    match (load.mnemonic(), load.op1_kind()) {
        (Mnemonic::Lea, _) if load.is_ip_rel_memory_operand() => Some(load.ip_rel_memory_address()),
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => Some(load.immediate(1)),
        _ => None,
    }
}

fn loader_pointer(file: &ElfFile) -> Option<u64> {
    let segments = file.elf_program_headers();
    segments.iter().find(|segment| segment.p_type(LE) == elf::PT_INTERP)?;
    let segment = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC)?;
    let entries = segment.dynamic(LE, file.data()).ok()??;
    let index = entries.iter().position(|entry| entry.tag32(LE) == Some(elf::DT_DEBUG))?;
    // An entry is a tag, and then its value.
    Some(segment.p_vaddr(LE) + 16 * index as u64 + 8)
}
