//! A raw disk image that both a BIOS and UEFI firmware can boot.
//!
//! Its GPT has one partition, the EFI system partition. UEFI starts the EFI program there. A BIOS
//! starts SYSLINUX, which loads the same kernel from beside it. Every tool works on the image as a
//! plain file, so none needs privilege.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ukl_bundle::Bundle;
use ukl_host::files;
use ukl_host::process::{command, output};
use ukl_host::tools::{self, Tool, tool};

use super::linux::{self, BZIMAGE, COMMAND_LINE, INITRAMFS};
use super::{Standalone, efi};

/// What making a disk image needs.
pub const TOOLS: &[Tool] = &[
    efi::STUB,
    BOOT_CODE,
    tool("mcopy", "mtools"),
    tool("mformat", "mtools"),
    tool("mmd", "mtools"),
    tool("sfdisk", "fdisk"),
    tool("syslinux", "syslinux"),
];

/// The code for the first sector, which starts the partition that the GPT marks as bootable.
const BOOT_CODE: Tool = tool("/usr/lib/syslinux/mbr/gptmbr.bin", "syslinux-common");
/// The room for it, before the protective MBR's own fields.
const BOOT_CODE_ROOM: usize = 440;

/// Compute Engine imports only a file of this name, and of whole gibibytes.
const IMAGE: &str = "disk.raw";
const SYSLINUX_CONFIG: &str = "syslinux.cfg";

const SECTOR: u64 = 512;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The room at each end of the disk for a copy of the GPT.
const MARGIN: u64 = MIB;

/// Writes the folder `out`, with the image. `bzimage` is the kernel of `bundle`, packed.
pub fn for_disk(guest: &Standalone, bundle: &Bundle, bzimage: &Path, out: &Path) -> Result<()> {
    ensure!(linux::boots_from_efi(bundle)?, "a disk image needs a kernel with CONFIG_EFI_STUB");
    files::create_dir(out)?;
    // The tools run in here, so none of them has to parse a path of the user's.
    let work = tempfile::tempdir_in(out)?;
    let work = work.path();
    linux::write(guest, bundle, bzimage, work)?;
    efi::write(work)?;
    write_syslinux_config(work)?;

    let mut content_size = 0;
    for name in [efi::PROGRAM, BZIMAGE, INITRAMFS] {
        content_size += work.join(name).metadata()?.len();
    }
    let partition_size = partition_size(content_size);
    let image = File::create_new(work.join(IMAGE))?;
    image.set_len((partition_size + 2 * MARGIN).next_multiple_of(GIB))?;

    write_partition_table(work, partition_size)?;
    fill_partition(work, partition_size)?;
    install_syslinux(work, &image)?;
    files::rename(&work.join(IMAGE), &out.join(IMAGE))
}

/// Enough for the files and FAT32's own tables, and never fewer clusters than FAT32 must have.
fn partition_size(content_size: u64) -> u64 {
    (content_size + content_size / 16 + 64 * MIB).next_multiple_of(MIB)
}

fn write_syslinux_config(work: &Path) -> Result<()> {
    let command_line = files::read_text(&work.join(COMMAND_LINE))?;
    let config = format!(
        "DEFAULT ukl\nLABEL ukl\nLINUX /{BZIMAGE}\nINITRD /{INITRAMFS}\nAPPEND {command_line}\n"
    );
    files::write(&work.join(SYSLINUX_CONFIG), config)
}

fn write_partition_table(work: &Path, partition_size: u64) -> Result<()> {
    let start = MARGIN / SECTOR;
    let size = partition_size / SECTOR;
    let script = work.join("partitions");
    files::write(
        &script,
        format!("label: gpt\nstart={start}, size={size}, type=uefi, attrs=LegacyBIOSBootable\n"),
    )?;
    let mut sfdisk = tool_in(work, "sfdisk")?;
    output(sfdisk.args(["--no-reread", "--no-tell-kernel", IMAGE]).stdin(File::open(script)?))?;
    Ok(())
}

fn fill_partition(work: &Path, partition_size: u64) -> Result<()> {
    let mtool = |name: &str, args: &[&str]| {
        output(tool_in(work, name)?.args(["-i", &format!("{IMAGE}@@{MARGIN}")]).args(args))
    };
    let sectors = (partition_size / SECTOR).to_string();
    let sectors_before = (MARGIN / SECTOR).to_string();
    // With 64 heads of 32 sectors, the partition is a whole number of cylinders.
    mtool("mformat", &["-F", "-T", &sectors, "-H", &sectors_before, "-h", "64", "-s", "32", "::"])?;
    mtool("mmd", &["::/EFI", "::/EFI/BOOT"])?;
    mtool("mcopy", &[efi::PROGRAM, "::/EFI/BOOT/BOOTX64.EFI"])?;
    mtool("mcopy", &[BZIMAGE, INITRAMFS, SYSLINUX_CONFIG, "::/"])?;
    Ok(())
}

fn install_syslinux(work: &Path, image: &File) -> Result<()> {
    output(tool_in(work, "syslinux")?.args(["--install", "--offset", &MARGIN.to_string(), IMAGE]))?;
    let boot_code = files::read(BOOT_CODE.name.as_ref())?;
    ensure!(boot_code.len() <= BOOT_CODE_ROOM, "{} is too long for boot code", BOOT_CODE.name);
    Ok(image.write_all_at(&boot_code, 0)?)
}

fn tool_in(work: &Path, name: &str) -> Result<Command> {
    let mut tool = command(tools::locate(name)?);
    tool.current_dir(work);
    Ok(tool)
}
