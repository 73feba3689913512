//! Finding and reading `.eh_frame`, the table that says how to unwind each function.

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, UnwindContext, UnwindSection, UnwindTableRow,
};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, elf};

use crate::{ElfFile, LE, layout};

/// The bytes of a section, as gimli reads them.
pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// How to unwind one range of code, which is usually a function. DWARF calls it an FDE.
pub type Entry<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// Where the caller's registers are at one instruction.
pub type Rules = UnwindTableRow<usize>;

/// An `.eh_frame`, and the address at which it is loaded.
pub struct UnwindTable<'a> {
    pub address: u64,
    section: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl<'a> UnwindTable<'a> {
    pub fn new(address: u64, bytes: &'a [u8]) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        Self { address, section: EhFrame::new(bytes, LittleEndian), bases }
    }

    /// A file's table. If no section names it, it is found as a running program finds it.
    pub fn find(file: &ElfFile<'a>) -> Option<Self> {
        if let Some(section) = file.section_by_name(".eh_frame") {
            return Some(Self::new(section.address(), section.data().ok()?));
        }
        let mut segments = file.elf_program_headers().iter();
        let index = segments.find(|segment| segment.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        let index_address = index.p_vaddr(LE);
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_address);
        let index = EhFrameHdr::new(layout::bytes_from(file, index_address)?, LittleEndian);
        match index.parse(&bases, 8).ok()?.eh_frame_ptr() {
            Pointer::Direct(address) => {
                Some(Self::new(address, layout::bytes_from(file, address)?))
            }
            Pointer::Indirect(_) => None,
        }
    }

    /// The entries, in the table's order. A damaged one is an error, and damage to the table
    /// itself ends the list.
    pub fn entries(&self) -> impl Iterator<Item = gimli::Result<Entry<'a>>> {
        let mut records = self.section.entries(&self.bases);
        std::iter::from_fn(move || {
            loop {
                if let CieOrFde::Fde(entry) = records.next().ok()?? {
                    return Some(entry.parse(EhFrame::cie_from_offset));
                }
            }
        })
    }

    /// The address of the entry itself, not of its code.
    pub fn address_of(&self, entry: &Entry) -> u64 {
        self.address.wrapping_add(entry.offset() as u64)
    }

    /// The rules at `address`, if `entry` covers it. `context` is scratch space.
    pub fn rules<'c>(
        &self,
        entry: &Entry<'a>,
        address: u64,
        context: &'c mut UnwindContext<usize>,
    ) -> Option<&'c Rules> {
        entry.unwind_info_for_address(&self.section, &self.bases, context, address).ok()
    }
}
