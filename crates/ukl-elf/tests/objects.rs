//! Questions about object files, which the assembler makes.

use std::fs;
use std::process::Command;

use ukl_elf::objects::{assumes_ring3, code};

fn assemble(source: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.s"), format!("{source}\n")).unwrap();
    assert!(Command::new("as").arg("a.s").current_dir(&folder).status().unwrap().success());
    fs::read(folder.path().join("a.out")).unwrap()
}

#[test]
fn code_is_found_in_every_section_that_can_run() {
    let object = assemble("nop; .data; .byte 1; .section cold, \"ax\"; ret");
    assert_eq!(code(&object).unwrap(), [[0x90], [0xc3]]);
}

#[test]
fn only_a_real_system_call_or_halt_assumes_ring_3() {
    for source in ["syscall", "nop; hlt", "ret; .section cold, \"ax\"; syscall"] {
        assert!(assumes_ring3(&assemble(source)).unwrap(), "{source}");
    }
    for source in ["", "mov $0xf4050f, %eax", ".data; syscall"] {
        assert!(!assumes_ring3(&assemble(source)).unwrap(), "{source}");
    }
}
