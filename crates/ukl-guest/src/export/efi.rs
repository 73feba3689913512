//! One EFI program that holds a kernel, its initramfs and its command line.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile64};
use object::{Object, ObjectSection};
use ukl_host::files;
use ukl_host::process::{command, output};
use ukl_host::tools::{Tool, tool};

use super::linux::{BZIMAGE, COMMAND_LINE, INITRAMFS};

/// A small EFI program that boots the kernel and the initramfs in its own sections.
pub const STUB: Tool = tool("/usr/lib/systemd/boot/efi/linuxx64.efi.stub", "systemd-boot-efi");

pub const PROGRAM: &str = "ukl.efi";

/// The sections that the stub looks for, and the file that each holds.
const SECTIONS: [(&str, &str); 3] =
    [(".cmdline", COMMAND_LINE), (".initrd", INITRAMFS), (".linux", BZIMAGE)];

const PAGE_SIZE: u64 = 4096;

/// Makes [`PROGRAM`] in `folder`, of the files that [`linux::write`](super::linux::write) put there.
pub fn write(folder: &Path) -> Result<()> {
    join(STUB.name.as_ref(), folder)
}

fn join(stub: &Path, folder: &Path) -> Result<()> {
    let stub_bytes = files::read(stub)?;
    let stub_file = PeFile64::parse(stub_bytes.as_slice())
        .with_context(|| format!("{} is not a 64-bit EFI program", stub.display()))?;
    let header = stub_file.nt_headers().optional_header();
    let alignment = PAGE_SIZE.max(header.section_alignment().into());

    // objcopy's addresses include the image's base, which is above 4 GiB in newer stubs.
    let mut end = header.image_base() + u64::from(header.size_of_image());
    let mut objcopy = command("objcopy");
    for (section, file) in SECTIONS {
        let address = end.next_multiple_of(alignment);
        objcopy.arg(format!("--add-section={section}={file}"));
        objcopy.arg(format!("--change-section-vma={section}={address:#x}"));
        end = address + folder.join(file).metadata()?.len();
    }
    output(objcopy.arg(stub).arg(PROGRAM).current_dir(folder))?;
    check_layout(&files::read(&folder.join(PROGRAM))?)
        .with_context(|| format!("objcopy cannot add the kernel to {}", stub.display()))
}

/// objcopy succeeds even when it has written sections that firmware cannot load.
fn check_layout(program: &[u8]) -> Result<()> {
    let program = PeFile64::parse(program)?;
    let header = program.nt_headers().optional_header();
    let image_end = header.image_base() + u64::from(header.size_of_image());
    let mut previous_end = header.image_base() + u64::from(header.size_of_headers());
    for section in program.sections() {
        let name = section.name()?;
        ensure!(section.address() >= previous_end, "{name} overlaps what comes before it");
        previous_end = section.address() + section.size();
        ensure!(previous_end <= image_end, "{name} lies outside the image");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Links a stub at `base`, whose data ends past its first two mebibytes.
    fn link_stub(folder: &Path, base: u64) {
        files::write(&folder.join("stub.s"), ".text\nret\n.data\n.fill 0x200000\n").unwrap();
        output(command("as").args(["stub.s", "-o", "stub.o"]).current_dir(folder)).unwrap();
        let mut ld = command("ld");
        ld.args(["-mi386pep", "--subsystem=10", "-s", "stub.o", "-o", "stub"]);
        output(ld.arg(format!("--image-base={base:#x}")).current_dir(folder)).unwrap();
    }

    #[test]
    fn our_sections_follow_the_stub_s_wherever_those_lie() {
        // Those of systemd 252 and 257.
        for base in [0, 0x1_4df9_0000] {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            link_stub(folder, base);
            for (_, file) in SECTIONS {
                files::write(&folder.join(file), file.repeat(1000)).unwrap();
            }
            join(&folder.join("stub"), folder).unwrap();

            let bytes = files::read(&folder.join(PROGRAM)).unwrap();
            let program = PeFile64::parse(bytes.as_slice()).unwrap();
            for (name, file) in SECTIONS {
                let section = program.section_by_name(name).unwrap();
                assert!((0x20_0000..0x30_0000).contains(&(section.address() - base)), "{name}");
                assert_eq!(section.data().unwrap(), file.repeat(1000).as_bytes());
            }
        }
    }

    #[test]
    fn sections_that_overlap_are_an_error() {
        let folder = tempfile::tempdir().unwrap();
        link_stub(folder.path(), 0);
        let mut objcopy = command("objcopy");
        objcopy.args(["--add-section=.linux=stub.s", "--change-section-vma=.linux=0x100000"]);
        output(objcopy.arg("stub").current_dir(folder.path())).unwrap();
        let error = check_layout(&files::read(&folder.path().join("stub")).unwrap()).unwrap_err();
        assert_eq!(error.to_string(), ".linux overlaps what comes before it");
    }

    #[test]
    fn a_stub_that_is_no_efi_program_is_named() {
        let error = join("/bin/sh".as_ref(), "/".as_ref()).unwrap_err();
        assert_eq!(error.to_string(), "/bin/sh is not a 64-bit EFI program");
    }
}
