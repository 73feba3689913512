//! Questions about the code in an object file, as a compiler leaves it.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{Object, ObjectSection, SectionKind};

use crate::{Result, parse};

/// The contents of each section of `object` that holds code.
pub fn code(object: &[u8]) -> Result<Vec<&[u8]>> {
    let file = parse(object)?;
    let sections = file.sections().filter(|section| section.kind() == SectionKind::Text);
    sections.map(|section| Ok(section.data()?)).collect()
}

/// Whether `object` has an instruction that ring 0 needs in another form. That is `syscall`, and
/// `hlt`, which a program uses to crash.
pub fn assumes_ring3(object: &[u8]) -> Result<bool> {
    let sections = code(object)?.into_iter();
    let mut instructions = sections.flat_map(|code| Decoder::new(64, code, DecoderOptions::NONE));
    Ok(instructions.any(|found| matches!(found.mnemonic(), Mnemonic::Syscall | Mnemonic::Hlt)))
}
