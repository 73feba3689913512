//! A quick look for sites. Few of the files in a root have any, and an analysis of each is slow.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf::PF_X;
use object::read::elf::ProgramHeader;

use crate::{LE, layout, parse};

/// Decoding that begins in the middle of an instruction is back in step well within this.
const RUN_UP: usize = 128;

/// Whether `data` is an x86-64 file whose code seems to have a `syscall`. One that is missed still
/// works, only without the gain.
pub fn may_have_sites(data: &[u8]) -> bool {
    let Ok(file) = parse(data) else { return false };
    let code_segments =
        layout::load_segments(&file).filter(|segment| segment.p_flags(LE) & PF_X != 0);
    code_segments.filter_map(|segment| segment.data(LE, data).ok()).any(|code| {
        memchr::memmem::find_iter(code, &[0x0f, 0x05]).any(|offset| is_site(code, offset))
    })
}

/// Those two bytes are also common within other instructions.
fn is_site(code: &[u8], offset: usize) -> bool {
    let window = &code[offset.saturating_sub(RUN_UP)..offset + 2];
    let last = Decoder::new(64, window, DecoderOptions::NONE).into_iter().last();
    last.is_some_and(|instruction| instruction.mnemonic() == Mnemonic::Syscall)
}
