//! Renaming symbols.
//!
//! Only names change. Symbols keep their indices, so relocations and section groups stay
//! right without being understood: a new string table is appended, and each symbol's name
//! offset is patched in place.

use std::mem::{offset_of, size_of};

use object::LittleEndian;
use object::elf::{self, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::layout::put;
use crate::{Error, IMPORT_PREFIX, LE, PREFIX, Result, parse};

type Symbol = Sym64<LittleEndian>;
type Header = SectionHeader64<LittleEndian>;

/// The symbols that `ld` defines, itself or in its default script.
const LINKER_DEFINED: [&str; 23] = [
    "_DYNAMIC",
    "_GLOBAL_OFFSET_TABLE_",
    "_TLS_MODULE_BASE_",
    "__GNU_EH_FRAME_HDR",
    "__bss_start",
    "__ehdr_start",
    "__etext",
    "__executable_start",
    "__fini_array_end",
    "__fini_array_start",
    "__init_array_end",
    "__init_array_start",
    "__preinit_array_end",
    "__preinit_array_start",
    "__rela_iplt_end",
    "__rela_iplt_start",
    "__tdata_start",
    "_edata",
    "_end",
    "_etext",
    "edata",
    "end",
    "etext",
];

/// Gives [`PREFIX`] to the symbols of a relocatable object, apart from those that the final
/// link must recognise: the linker's own, and imports from the kernel.
pub fn prefix_symbols(object: &[u8]) -> Result<Vec<u8>> {
    if parse(object)?.elf_header().e_type(LE) != elf::ET_REL {
        return Err(Error::Unsuitable("it is not a relocatable object".to_owned()));
    }
    rename(object, |name, symbol| {
        if keeps_its_name(name, symbol) { None } else { Some([PREFIX.as_bytes(), name].concat()) }
    })
}

/// Takes [`PREFIX`] off again, so that debuggers and profilers show the application's own names.
pub fn unprefix_symbols(executable: &[u8]) -> Result<Vec<u8>> {
    rename(executable, |name, _| name.strip_prefix(PREFIX.as_bytes()).map(<[u8]>::to_vec))
}

fn keeps_its_name(name: &[u8], symbol: &Symbol) -> bool {
    // ld knows a general-dynamic TLS sequence by the name of the function that it calls.
    name == b"__tls_get_addr" || (symbol.is_undefined(LE) && is_defined_by_the_link(name))
}

fn is_defined_by_the_link(name: &[u8]) -> bool {
    let prefixes = ["__start_", "__stop_", IMPORT_PREFIX];
    LINKER_DEFINED.iter().any(|known| known.as_bytes() == name)
        || prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Gives each symbol the name that `new_name` returns for it, if any.
fn rename(data: &[u8], new_name: impl Fn(&[u8], &Symbol) -> Option<Vec<u8>>) -> Result<Vec<u8>> {
    let file = parse(data)?;
    let sections = file.elf_section_table();
    let symbols = file.elf_symbol_table();
    if symbols.is_empty() {
        return Ok(data.to_vec());
    }
    let table_offset = sections.section(symbols.section())?.sh_offset(LE) as usize;

    // The old strings stay, because some compilers keep section names in the same table.
    let mut strings = sections.section(symbols.string_section())?.data(LE, data)?.to_vec();
    let mut out = data.to_vec();
    for (index, symbol) in symbols.enumerate() {
        let name = symbols.symbol_name(LE, symbol)?;
        if name.is_empty() || matches!(symbol.st_type(), elf::STT_SECTION | elf::STT_FILE) {
            continue;
        }
        if let Some(name) = new_name(name, symbol) {
            let offset = u32::try_from(strings.len())
                .map_err(|_| Error::Unsuitable("its names take over 4 GiB".to_owned()))?;
            let entry = table_offset + index.0 * size_of::<Symbol>();
            put(&mut out, entry + offset_of!(Symbol, st_name), &offset.to_le_bytes());
            strings.extend(name);
            strings.push(0);
        }
    }

    // Point the string table's header at the new table, which goes at the end of the file.
    let header =
        file.elf_header().e_shoff(LE) as usize + symbols.string_section().0 * size_of::<Header>();
    let strings_offset = out.len() as u64;
    put(&mut out, header + offset_of!(Header, sh_offset), &strings_offset.to_le_bytes());
    put(&mut out, header + offset_of!(Header, sh_size), &(strings.len() as u64).to_le_bytes());
    out.extend(strings);
    Ok(out)
}
