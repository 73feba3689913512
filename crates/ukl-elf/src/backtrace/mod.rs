//! A stopped thread's registers and stack, as a list of named frames.

mod unwind;

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian};
use object::{
    CompressionFormat, Object, ObjectKind, ObjectSection, ObjectSymbol, SectionKind, SymbolMap,
    SymbolMapName,
};
pub use unwind::Thread;

use self::unwind::Unwinder;
use crate::eh_frame::{Bytes, UnwindTable};
use crate::{ElfFile, Error, Result, layout, parse};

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
    file: ElfFile<'a>,
    names: SymbolMap<SymbolMapName<'a>>,
    /// If the file is stripped, the code of the functions that it still names, in order.
    exported: Option<Vec<Range<u64>>>,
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
        let exported = file.symbols().next().is_none().then(|| exported_code(&file));
        Ok(Self {
            lines,
            names: file.symbol_map(),
            exported,
            code,
            unwinder: Unwinder::new(table),
            file,
        })
    }

    /// The file's own address for the code that a process has at `address`, from `offset` in the file.
    pub fn own_address(&self, address: u64, offset: u64) -> Option<u64> {
        match self.file.kind() {
            ObjectKind::Executable => Some(address),
            _ => layout::address_of(&self.file, offset),
        }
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

    /// The symbol table's name for the function at `address`.
    fn symbol_name(&self, address: u64) -> Option<String> {
        let symbol = self.names.get(address).filter(|_| self.covers(address))?;
        if let Some(exported) = &self.exported {
            // The nearest name would be wrong for each of the functions that have lost theirs.
            let after = exported.partition_point(|code| code.start <= address);
            exported[..after].last().filter(|code| code.contains(&address))?;
        }
        Some(demangle(symbol.name()))
    }
}

/// An address within the current instruction of each frame of `thread`, the innermost first, as far
/// as the files describe them. `locate` gives the file that has an address, and its own for that.
pub fn unwind<'s, 'a: 's>(
    thread: &Thread,
    locate: impl Fn(u64) -> Option<(&'s Symbols<'a>, u64)>,
) -> Vec<u64> {
    unwind::walk(thread, |address| locate(address).map(|(symbols, own)| (&symbols.unwinder, own)))
}

fn exported_code(file: &ElfFile) -> Vec<Range<u64>> {
    let functions = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
    let mut code: Vec<_> = functions
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect();
    code.sort_by_key(|code| (code.start, code.end));
    code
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
