//! A stopped thread's registers and stack, as a list of named frames.

mod unwind;

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian};
use object::{CompressionFormat, Object, ObjectSection, SectionKind, SymbolMap, SymbolMapName};
pub use unwind::Thread;

use self::unwind::Unwinder;
use crate::eh_frame::{Bytes, UnwindTable};
use crate::{ElfFile, Error, Result, parse};

/// One function in a backtrace. An inlined function shares its caller's address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Where it was running.
    pub address: u64,
    /// Its demangled name.
    pub function: Option<String>,
    /// `FILE:LINE`, where there is debug information.
    pub location: Option<String>,
}

/// What an executable or a kernel says about its own code.
pub struct Symbols<'a> {
    lines: addr2line::Context<Bytes<'a>>,
    names: SymbolMap<SymbolMapName<'a>>,
    code: Vec<Range<u64>>,
    unwinder: Unwinder<'a>,
}

impl<'a> Symbols<'a> {
    /// Reads an ELF file's symbols, line tables and unwind tables.
    pub fn read(executable: &'a [u8]) -> Result<Self> {
        let file = parse(executable)?;
        let load = |id: gimli::SectionId| {
            let bytes = uncompressed_section(&file, id.name()).unwrap_or_default();
            Ok(EndianSlice::new(bytes, LittleEndian))
        };
        let lines = gimli::Dwarf::load(load)
            .and_then(addr2line::Context::from_dwarf)
            .map_err(|error| Error::Damaged(error.to_string()))?;

        let table = UnwindTable::new(
            file.section_by_name(".eh_frame").map_or(0, |section| section.address()),
            uncompressed_section(&file, ".eh_frame").unwrap_or_default(),
        );
        let code = file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text)
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .collect();
        Ok(Self { lines, names: file.symbol_map(), code, unwinder: Unwinder::new(table) })
    }

    /// Whether `address` is in the file's code.
    pub fn covers(&self, address: u64) -> bool {
        self.code.iter().any(|range| range.contains(&address))
    }

    /// The functions at `address`, the innermost first.
    pub fn frames(&self, address: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        if let Ok(mut inlined) = self.lines.find_frames(address).skip_all_loads() {
            while let Ok(Some(frame)) = inlined.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                frames.push(Frame {
                    address,
                    function: name.as_deref().map(demangle).or_else(|| self.symbol_name(address)),
                    location: frame.location.and_then(file_and_line),
                });
            }
        }
        if frames.is_empty() {
            frames.push(Frame { address, function: self.symbol_name(address), location: None });
        }
        frames
    }

    /// An address within the current instruction of each frame of `thread`, the innermost first,
    /// as far as the file describes them.
    pub fn unwind(&self, thread: &Thread) -> Vec<u64> {
        self.unwinder.unwind(thread)
    }

    /// The symbol table's name for the function at `address`.
    fn symbol_name(&self, address: u64) -> Option<String> {
        let symbol = self.names.get(address).filter(|_| self.covers(address))?;
        Some(demangle(symbol.name()))
    }
}

/// A section's bytes. Compressed debug information is as good as none.
fn uncompressed_section<'a>(file: &ElfFile<'a>, name: &str) -> Option<&'a [u8]> {
    let content = file.section_by_name(name)?.compressed_data().ok()?;
    if content.format == CompressionFormat::None { Some(content.data) } else { None }
}

fn demangle(name: &str) -> String {
    addr2line::demangle_auto(name.into(), None).into_owned()
}

fn file_and_line(location: addr2line::Location) -> Option<String> {
    Some(format!("{}:{}", location.file?, location.line?))
}
