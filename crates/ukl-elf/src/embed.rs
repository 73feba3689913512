//! The last link: executables and their symbols go into `vmlinux`.
//!
//! They become one more segment after the kernel's end. No kernel address moves, so imports
//! can be resolved first, and Kbuild is not needed.

use std::collections::HashMap;
use std::mem::{offset_of, size_of};

use object::build::elf::{Builder, SectionData};
use object::read::elf::{ProgramHeader, SectionHeader, Sym};
use object::{Object, ObjectSection, SectionIndex, elf};
use ukl_sys::{UKL_IMAGE_NAME_SIZE, UKL_IMAGE_VERSION, ukl_image, ukl_image_file};

use crate::layout::{self, PAGE, put};
use crate::{Error, LE, PREFIX, Result, parse};

/// The kernel's `struct ukl_image`, which says what is embedded and how to run it.
pub(crate) const DESCRIPTOR: &str = "__ukl_image";

const IMAGE_SECTION: &str = ".ukl.image";

/// The kernel owns the rest of the large page in which it ends, and a bzImage needs this too.
const IMAGE_ALIGN: u64 = 2 << 20;

/// A file that runs in ring 0.
#[derive(Clone, Copy, Debug)]
pub struct Executable<'a> {
    /// Its absolute path in the guest, or its name in `/ukl`.
    pub name: &'a str,
    /// Its content.
    pub data: &'a [u8],
}

/// What the kernel is told about how to run them, in the header's constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// A `UKL_MODE_` value.
    pub mode: u32,
    /// `UKL_OPTION_` bits.
    pub options: u64,
}

/// Returns `vmlinux` with `executables` in it. The symbols of `application`, which is the first of
/// them before any stripping, join the kernel's, with [`PREFIX`].
pub fn embed(
    vmlinux: &[u8],
    executables: &[Executable],
    application: &[u8],
    settings: Settings,
) -> Result<Vec<u8>> {
    let image = pack(executables)?;
    let address = load_end(vmlinux)?.next_multiple_of(IMAGE_ALIGN);
    let mut kernel = Builder::read(vmlinux)?;

    let descriptor = descriptor_mut(&mut kernel)?;
    put(descriptor, offset_of!(ukl_image, mode), &settings.mode.to_le_bytes());
    put(descriptor, offset_of!(ukl_image, options), &settings.options.to_le_bytes());
    put(descriptor, offset_of!(ukl_image, files), &(executables.len() as u64).to_le_bytes());
    put(descriptor, offset_of!(ukl_image, address), &address.to_le_bytes());
    put(descriptor, offset_of!(ukl_image, size), &(image.len() as u64).to_le_bytes());

    add_segment(&mut kernel, image, address)?;
    add_symbols(&mut kernel, application)?;
    let mut out = Vec::new();
    kernel.write(&mut out)?;
    Ok(out)
}

/// The physical address at which the loaded kernel ends.
pub fn load_end(vmlinux: &[u8]) -> Result<u64> {
    let file = parse(vmlinux)?;
    let end = layout::load_segments(&file)
        .map(|segment| segment.p_paddr(LE).saturating_add(segment.p_memsz(LE)))
        .max();
    end.ok_or_else(|| Error::Unsuitable("it has nothing to load".to_owned()))
}

/// The content of the file that is embedded in `vmlinux` under `name`, if any is.
pub fn embedded_file<'a>(vmlinux: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let image = parse(vmlinux).ok()?.section_by_name(IMAGE_SECTION)?.data().ok()?;
    let field = |entry: &[u8], offset: usize| {
        entry[offset..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes) as usize)
    };
    // The first file comes straight after the table.
    let first_entry = image.get(..size_of::<ukl_image_file>())?;
    let table = image.get(..field(first_entry, offset_of!(ukl_image_file, offset)))?;

    let entry = table.chunks_exact(size_of::<ukl_image_file>()).find(|entry| {
        let stored = entry[offset_of!(ukl_image_file, name)..].split(|&byte| byte == 0).next();
        stored == Some(name.as_bytes())
    })?;
    let rest = image.get(field(entry, offset_of!(ukl_image_file, offset))..)?;
    rest.get(..field(entry, offset_of!(ukl_image_file, size)))
}

/// A table of `ukl_image_file`, then the files.
fn pack(executables: &[Executable]) -> Result<Vec<u8>> {
    let mut image = vec![0; executables.len() * size_of::<ukl_image_file>()];
    for (index, Executable { name, data }) in executables.iter().enumerate() {
        if name.len() >= UKL_IMAGE_NAME_SIZE as usize || name.contains('\0') {
            return Err(Error::Unsuitable(format!("`{name}` cannot be a file name in the guest")));
        }
        let offset = image.len() as u64;
        let entry = &mut image[index * size_of::<ukl_image_file>()..];
        put(entry, offset_of!(ukl_image_file, offset), &offset.to_le_bytes());
        put(entry, offset_of!(ukl_image_file, size), &(data.len() as u64).to_le_bytes());
        put(entry, offset_of!(ukl_image_file, name), name.as_bytes());
        image.extend_from_slice(data);
    }
    // The kernel takes an empty image for none at all. An application may be in a root on disk.
    image.resize(image.len().max(1), 0);
    Ok(image)
}

/// The bytes of the kernel's [`DESCRIPTOR`].
fn descriptor_mut<'k>(kernel: &'k mut Builder) -> Result<&'k mut [u8]> {
    let unsuitable =
        || Error::Unsuitable("the kernel was not built with this CONFIG_UKL".to_owned());
    let symbol = kernel.symbols.iter().find(|symbol| *symbol.name == *DESCRIPTOR.as_bytes());
    let symbol = symbol.ok_or_else(unsuitable)?;
    let section = kernel.sections.get_mut(symbol.section.ok_or_else(unsuitable)?);
    let offset = (symbol.st_value - section.sh_addr) as usize;
    let SectionData::Data(data) = &mut section.data else { return Err(unsuitable()) };
    match data.to_mut().get_mut(offset..offset + size_of::<ukl_image>()) {
        Some(descriptor) if descriptor.starts_with(&UKL_IMAGE_VERSION.to_le_bytes()) => {
            Ok(descriptor)
        }
        _ => Err(unsuitable()),
    }
}

/// Adds `image` as a segment that is loaded at the physical `address`.
fn add_segment(kernel: &mut Builder, image: Vec<u8>, address: u64) -> Result<()> {
    let loads = || kernel.segments.iter().filter(|segment| segment.is_load());
    let text =
        loads().next().ok_or_else(|| Error::Unsuitable("it has nothing to load".to_owned()))?;
    let virtual_address = text.p_vaddr - text.p_paddr + address;
    let file_end = loads().map(|segment| segment.p_offset + segment.p_filesz).max().unwrap_or(0);
    let offset = file_end.next_multiple_of(IMAGE_ALIGN);
    let size = image.len() as u64;

    let section = kernel.sections.add();
    section.name = IMAGE_SECTION.into();
    section.sh_type = elf::SHT_PROGBITS;
    section.sh_flags = elf::SHF_ALLOC.into();
    section.sh_addr = virtual_address;
    section.sh_offset = offset;
    section.sh_size = size;
    section.sh_addralign = PAGE;
    section.data = SectionData::Data(image.into());
    let section = section.id();

    let segment = kernel.segments.add();
    segment.p_type = elf::PT_LOAD;
    segment.p_flags = elf::PF_R;
    segment.p_align = IMAGE_ALIGN;
    segment.p_offset = offset;
    segment.p_vaddr = virtual_address;
    segment.p_paddr = address;
    segment.p_filesz = size;
    segment.p_memsz = size;
    segment.sections.push(section);
    Ok(())
}

/// Lists the executable's symbols at their own addresses, in sections that load nothing.
fn add_symbols(kernel: &mut Builder, executable: &[u8]) -> Result<()> {
    let file = parse(executable)?;
    let sections = file.elf_section_table();
    let symbols = file.elf_symbol_table();
    let mut copies = HashMap::new();
    for (index, header) in sections.enumerate() {
        if header.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0 {
            let copy = kernel.sections.add();
            copy.name = [b".ukl", sections.section_name(LE, header)?].concat().into();
            copy.sh_type = elf::SHT_NOBITS;
            copy.sh_flags = header.sh_flags(LE)
                & u64::from(elf::SHF_WRITE | elf::SHF_EXECINSTR | elf::SHF_ALLOC);
            copy.sh_addr = header.sh_addr(LE);
            copy.sh_size = header.sh_size(LE);
            copy.data = SectionData::UninitializedData(copy.sh_size);
            copies.insert(index, copy.id());
        }
    }

    for symbol in symbols.iter() {
        let section = copies.get(&SectionIndex(symbol.st_shndx(LE).into()));
        if section.is_some()
            && matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_OBJECT | elf::STT_GNU_IFUNC)
        {
            let copy = kernel.symbols.add();
            copy.name = [PREFIX.as_bytes(), symbols.symbol_name(LE, symbol)?].concat().into();
            copy.section = section.copied();
            copy.st_info = symbol.st_info();
            copy.st_other = symbol.st_other();
            copy.st_value = symbol.st_value(LE);
            copy.st_size = symbol.st_size(LE);
        }
    }
    Ok(())
}
