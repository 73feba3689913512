//! Prefixing, against objcopy, a real link, and generated objects.

use std::fs;
use std::path::Path;
use std::process::Command;

use goblin::elf::Elf;
use goblin::elf::section_header::{SHT_STRTAB, SHT_SYMTAB};
use goblin::elf::sym::{STT_FILE, STT_SECTION};
use object::write::{Comdat, Object, Relocation, StandardSection, Symbol, SymbolSection};
use object::{
    Architecture, BinaryFormat, ComdatKind, Endianness, RelocationFlags, SymbolFlags, SymbolKind,
    SymbolScope,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ukl_elf::{prefix_symbols, unprefix_symbols, verify_executable};

/// COMDAT groups, both kinds of TLS, IFUNC, weak, hidden and common symbols, a section with
/// bounds, and symbols that only the linker defines.
const PROGRAM: &str = r#"
#include <cstdio>
#include <map>
#include <stdexcept>
extern "C" {
extern char __start_table[], __stop_table[], __ehdr_start[], _end[];
int absent() __attribute__((weak));
int etext = 100;
static int chosen() { return 20; }
static void *resolve() { return (void *)chosen; }
int indirect() __attribute__((ifunc("resolve")));
}
__attribute__((used, section("table"))) static const char entry[3] = "ab";
__attribute__((visibility("hidden"))) int hidden = 4000;
__attribute__((tls_model("global-dynamic"))) thread_local int dynamic = 50000;
template <int N> inline int &shared() { static int value = N; return value; }
int main() try {
    std::map<int, int> sum{{0, shared<600000>() + dynamic + hidden + etext + indirect()}};
    throw std::runtime_error(std::to_string(sum[0] + (__stop_table - __start_table) + (absent ? 1 : 0)));
} catch (const std::exception &error) {
    std::printf("%s %.3s %d", error.what(), __ehdr_start + 1, _end > __ehdr_start);
}
"#;

fn shell(dir: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A symbol's name, and all else about it but where its name is.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    name: String,
    info: u8,
    other: u8,
    value: u64,
    size: u64,
    undefined: bool,
}

fn symbols(data: &[u8]) -> Vec<Listed> {
    let elf = Elf::parse(data).unwrap();
    elf.syms
        .iter()
        .filter(|symbol| !matches!(symbol.st_type(), STT_SECTION | STT_FILE) && symbol.st_name != 0)
        .map(|symbol| Listed {
            name: elf.strtab[symbol.st_name].to_owned(),
            info: symbol.st_info,
            other: symbol.st_other,
            value: symbol.st_value,
            size: symbol.st_size,
            undefined: symbol.st_shndx == 0,
        })
        .collect()
}

#[test]
fn a_whole_program_matches_objcopy_and_still_runs() {
    let dir = tempfile::tempdir().unwrap();
    let dir = dir.path();
    fs::write(dir.join("a.cpp"), PROGRAM).unwrap();
    shell(
        dir,
        r#"g++ -c -O1 -fPIC a.cpp; f() { gcc -print-file-name=$1; }
        ld -r -o whole.o $(f crt1.o) $(f crti.o) $(f crtbegin.o) a.o --start-group \
            $(f libstdc++.a) $(f libgcc.a) $(f libgcc_eh.a) $(f libc.a) --end-group $(f crtend.o) $(f crtn.o)
        objcopy --prefix-symbols=ukl_ whole.o theirs.o"#,
    );
    let ours = prefix_symbols(&fs::read(dir.join("whole.o")).unwrap()).unwrap();

    // objcopy also renames what the linker must recognise, which is why we cannot use it.
    let mut kept = Vec::new();
    let mut renamed = symbols(&ours);
    for symbol in &mut renamed {
        if !symbol.name.starts_with("ukl_") {
            kept.push(symbol.name.clone());
            symbol.name.insert_str(0, "ukl_");
        }
    }
    let was_kept = |name: &str| kept.iter().any(|kept| kept == name);
    let mut theirs = symbols(&fs::read(dir.join("theirs.o")).unwrap());
    renamed.sort();
    theirs.sort();
    assert!(renamed == theirs && renamed.len() > 1000);
    for name in ["__start_table", "__ehdr_start", "_end", "__tls_get_addr", "_GLOBAL_OFFSET_TABLE_"]
    {
        assert!(was_kept(name), "{name}");
    }
    assert!(kept.len() < 30 && !was_kept("etext") && !was_kept("absent"), "{kept:?}");

    fs::write(dir.join("ours.o"), ours).unwrap();
    assert_eq!(
        shell(dir, "ld -static --gc-sections --eh-frame-hdr -e ukl__start -o app ours.o; ./app"),
        "654123 ELF 1"
    );
    let linked = fs::read(dir.join("app")).unwrap();
    verify_executable(&linked).unwrap();
    let error = verify_executable(&unprefix_symbols(&linked).unwrap()).unwrap_err();
    assert!(error.to_string().contains("has no prefix"));
}

/// A symbol to generate.
#[derive(Clone, Debug)]
struct Sketch {
    name: String,
    kind: SymbolKind,
    /// Its scope, if it is defined.
    scope: SymbolScope,
    weak: bool,
    defined: bool,
    /// Whether it leads a COMDAT group, if it is defined.
    grouped: bool,
}

fn object_of(sketches: &[Sketch]) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let references = object.section_id(StandardSection::Data);
    for &Sketch { ref name, kind, scope, weak, defined, grouped } in sketches {
        let standard = match kind {
            SymbolKind::Text => StandardSection::Text,
            SymbolKind::Tls => StandardSection::Tls,
            _ => StandardSection::ReadOnlyData,
        };
        let section = object.add_subsection(standard, name.as_bytes());
        let scope = if defined { scope } else { SymbolScope::Dynamic };
        let symbol = object.add_symbol(Symbol {
            name: name.clone().into(),
            value: 0,
            size: 0,
            kind,
            scope,
            weak: weak && scope != SymbolScope::Compilation,
            section: if defined {
                SymbolSection::Section(section)
            } else {
                SymbolSection::Undefined
            },
            flags: SymbolFlags::None,
        });
        if defined && grouped {
            object.add_comdat(Comdat { kind: ComdatKind::Any, symbol, sections: vec![section] });
        }
        let offset = object.append_section_data(references, &[0; 8], 8);
        let flags = RelocationFlags::Elf { r_type: object::elf::R_X86_64_64 };
        object.add_relocation(references, Relocation { offset, symbol, addend: 0, flags }).unwrap();
    }
    object.write().unwrap()
}

fn sketches() -> impl Strategy<Value = Vec<Sketch>> {
    // Few letters, so that names share their tails in the string table.
    let letters = prop::collection::vec(prop::sample::select(vec!["a", "b", "_", ".", "é"]), 1..5);
    let start = prop::sample::select(vec!["x", "", "ukl_", "__start_", "__ukl_import_"]);
    let name = (start, letters).prop_map(|(start, letters)| format!("{start}{}", letters.concat()));
    let kind = prop::sample::select(vec![SymbolKind::Text, SymbolKind::Data, SymbolKind::Tls]);
    let scopes = vec![SymbolScope::Dynamic, SymbolScope::Linkage, SymbolScope::Compilation];
    let rest = (kind, prop::sample::select(scopes), any::<bool>(), any::<bool>(), any::<bool>());
    prop::collection::btree_map(name, rest, 1..40).prop_map(|by_name| {
        let mut sketches = Vec::new();
        for (name, (kind, scope, weak, defined, grouped)) in by_name {
            sketches.push(Sketch { name, kind, scope, weak, defined, grouped });
        }
        sketches
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(612), failure_persistence: None, ..Default::default() })]

    #[test]
    fn only_names_change(sketches in sketches()) {
        let before = object_of(&sketches);
        let after = prefix_symbols(&before).unwrap();

        let mut expected = symbols(&before);
        for Listed { name, undefined, .. } in &mut expected {
            if !(*undefined && name.starts_with("__") && (name.contains("start_") || name.contains("import_"))) {
                name.insert_str(0, "ukl_");
            }
        }
        prop_assert_eq!(symbols(&after), expected);
        prop_assert_eq!(symbols(&unprefix_symbols(&after).unwrap()), symbols(&before));

        // Relocations, groups and data are the same bytes, in the same places.
        let old_headers = Elf::parse(&before).unwrap().section_headers;
        let new_headers = Elf::parse(&after).unwrap().section_headers;
        for (old, new) in old_headers.iter().zip(&new_headers) {
            if !matches!(old.sh_type, SHT_SYMTAB | SHT_STRTAB) {
                prop_assert_eq!(old, new);
                let old_bytes = old.file_range().map(|range| &before[range]);
                let new_bytes = new.file_range().map(|range| &after[range]);
                prop_assert_eq!(old_bytes, new_bytes);
            }
        }
    }

    #[test]
    fn damage_is_an_error_or_harmless(sketches in sketches(), at: prop::sample::Index, byte: u8) {
        let mut object = object_of(&sketches);
        let at = at.index(object.len());
        prop_assert!(prefix_symbols(&object[..at]).is_err());
        object[at] = byte;
        if let Ok(prefixed) = prefix_symbols(&object) {
            prop_assert!(prefixed.len() >= object.len());
        }
    }
}
