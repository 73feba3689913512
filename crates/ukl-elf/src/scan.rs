//! Questions about ELF files.

use std::collections::HashMap;

use object::read::elf::{ElfSymbol64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, elf};

use crate::{ElfFile, Error, IMPORT_PREFIX, LE, Result, parse};

/// How an executable is linked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// It needs no other file.
    Static,
    /// It needs the loader at this path.
    Dynamic(String),
}

/// Checks that `data` is a whole x86-64 executable, and says how it is linked.
pub fn executable(data: &[u8]) -> Result<Linkage> {
    let file = parse(data)?;
    let header = file.elf_header();
    if !matches!(header.e_type(LE), elf::ET_EXEC | elf::ET_DYN) || header.e_entry(LE) == 0 {
        return Err(Error::Unsuitable("it is an ELF file, but not an executable".to_owned()));
    }
    let mut linkage = Linkage::Static;
    for segment in file.elf_program_headers() {
        segment.data(LE, data).map_err(|()| Error::Damaged("a segment is cut short".to_owned()))?;
        if let Some(loader) = segment.interpreter(LE, data)? {
            linkage = Linkage::Dynamic(String::from_utf8_lossy(loader).into_owned());
        }
    }
    Ok(linkage)
}

/// What a file asks of the loader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Libraries, by name.
    pub libraries: Vec<String>,
    /// Folders to look in first.
    pub folders: Vec<String>,
    /// Whether those are `DT_RUNPATH`, which glibc applies to this file's own libraries only. The
    /// older `DT_RPATH` applies to their libraries too.
    pub is_runpath: bool,
    /// The name by which other files ask for it.
    pub soname: Option<String>,
}

/// What an x86-64 executable or shared library needs.
pub fn needs(data: &[u8]) -> Result<Needs> {
    if !matches!(parse(data)?.elf_header().e_type(LE), elf::ET_EXEC | elf::ET_DYN) {
        return Err(Error::Unsuitable("it is neither an executable nor a library".to_owned()));
    }
    let file = goblin::elf::Elf::parse(data)?;
    let is_runpath = !file.runpaths.is_empty();
    let lists = if is_runpath { &file.runpaths } else { &file.rpaths };
    Ok(Needs {
        libraries: file.libraries.iter().map(ToString::to_string).collect(),
        folders: lists.iter().flat_map(|list| list.split(':')).map(Into::into).collect(),
        is_runpath,
        soname: file.soname.map(Into::into),
    })
}

/// Whether the executable asks for a stack on which code can run.
pub fn has_executable_stack(data: &[u8]) -> Result<bool> {
    let file = parse(data)?;
    let mut segments = file.elf_program_headers().iter();
    let stack = segments.find(|segment| segment.p_type(LE) == elf::PT_GNU_STACK);
    Ok(stack.is_some_and(|stack| stack.p_flags(LE) & elf::PF_X != 0))
}

/// Whether the file has a global definition of `name`.
pub fn defines(data: &[u8], name: &str) -> Result<bool> {
    let file = parse(data)?;
    let mut symbols = file.symbols();
    Ok(symbols
        .any(|symbol| symbol.is_global() && !symbol.is_undefined() && symbol.name() == Ok(name)))
}

/// The kernel's name for each function that the object imports.
pub fn imports(object: &[u8]) -> Result<Vec<String>> {
    let file = parse(object)?;
    let undefined = file.symbols().filter(ObjectSymbol::is_undefined);
    Ok(undefined
        .filter_map(|symbol| symbol.name().ok()?.strip_prefix(IMPORT_PREFIX))
        .map(Into::into)
        .collect())
}

/// The address of each import in `vmlinux`. Every one that cannot be called is named.
pub fn resolve(vmlinux: &[u8], imports: &[String]) -> Result<Vec<u64>> {
    let kernel = parse(vmlinux)?;
    let mut found: HashMap<_, Vec<_>> =
        imports.iter().map(|name| (name.as_str(), vec![])).collect();
    for symbol in kernel.symbols() {
        if let Some(candidates) = found.get_mut(symbol.name()?) {
            candidates.push(symbol);
        }
    }

    let mut problems = Vec::new();
    let mut addresses = Vec::new();
    for import in imports {
        match callable_address(&kernel, &found[import.as_str()]) {
            Ok(address) => addresses.push(address),
            Err(why) => problems.push(format!("the kernel import `{import}` {why}")),
        }
    }
    if problems.is_empty() { Ok(addresses) } else { Err(Error::Unsuitable(problems.join("\n"))) }
}

/// The address to call, given the kernel's symbols of one name; or why there is none.
fn callable_address(
    kernel: &ElfFile,
    candidates: &[ElfSymbol64<LittleEndian>],
) -> std::result::Result<u64, &'static str> {
    let symbol = match candidates {
        [] => return Err("is not in this kernel; it may be misspelt, inlined or configured out"),
        [symbol] => symbol,
        _ => return Err("names several functions in this kernel"),
    };
    let section = symbol.section_index().and_then(|index| kernel.section_by_index(index).ok());
    match section.as_ref().and_then(|section| section.name().ok()) {
        Some(".text") if symbol.kind() != SymbolKind::Data => Ok(symbol.address()),
        Some(".init.text" | ".exit.text") => Err("is freed when the kernel has booted"),
        _ => Err("is not a function"),
    }
}
