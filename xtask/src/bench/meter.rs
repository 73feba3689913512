//! Counts of what a guest has run, function by function, from xtask/plugin/count.c.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use byteorder::{ByteOrder, NativeEndian};
use object::Object;
use tempfile::{NamedTempFile, TempDir};
use ukl_guest::Plugin;
use ukl_host::process::{command, output};
use ukl_host::{files, tools};

use crate::checkout;

/// The sizes of the plugin's `struct table` without its blocks, and of a `struct block`.
const HEADER_BYTES: usize = 8;
const BLOCK_BYTES: usize = 24;

/// The blocks that a table has room for. The file is sparse.
const CAPACITY: usize = 16 << 20;

/// What one step of a `rep` instruction counts as. Hardware moves many bytes in a cycle.
const REP_STEP: f64 = 1.0 / 16.0;

/// The last major version of QEMU that has the interface which the plugin uses.
const LAST_QEMU: u32 = 8;

/// The lowest address of the kernel's half.
const KERNEL_HALF: u64 = 1 << 63;

/// What [`Counts::functions`] calls all code in the user half, and kernel code that has no name.
const APPLICATION: &str = "(the application)";
const UNNAMED: &str = "(unnamed kernel code)";

/// The plugin, and the table of one boot.
pub struct Meter {
    folder: TempDir,
    table: NamedTempFile,
    /// Where each of the kernel's functions begins.
    functions: BTreeMap<u64, String>,
}

/// One translation of some straight-line code.
struct Block {
    address: u64,
    runs: u64,
    instructions: u32,
    locked: u16,
    is_rep_step: bool,
}

/// What a guest ran during some work.
#[derive(Default)]
pub struct Counts {
    pub functions: BTreeMap<String, Function>,
}

/// What one function ran, without its callees.
#[derive(Clone, Copy, Default)]
pub struct Function {
    pub instructions: f64,
    pub locked: u64,
    pub calls: u64,
}

/// Refuses a QEMU that no longer takes the plugin.
pub fn check_qemu() -> Result<()> {
    let line = tools::version(ukl_vm::PROGRAM)?;
    let major = line.split(['.', ' ']).find_map(|word| word.parse::<u32>().ok());
    ensure!(
        major.is_some_and(|major| major <= LAST_QEMU),
        "counting by function needs QEMU {LAST_QEMU} or older, and this is {line}; use another --accel"
    );
    Ok(())
}

impl Meter {
    /// A meter for one boot. It names the functions of `vmlinux`, if there is one.
    pub fn new(vmlinux: Option<&Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let table = NamedTempFile::new_in(&folder)?;
        table.as_file().set_len((HEADER_BYTES + CAPACITY * BLOCK_BYTES) as u64)?;
        let functions = vmlinux.map(kernel_functions).transpose()?.unwrap_or_default();
        let meter = Self { folder, table, functions };

        let mut compiler = command("gcc");
        compiler.args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Werror", "-o"]);
        output(compiler.arg(meter.plugin().library).arg(checkout("xtask/plugin/count.c")))?;
        Ok(meter)
    }

    /// What the guest's emulator must load.
    pub fn plugin(&self) -> Plugin {
        Plugin { library: self.folder.path().join("count.so"), table: self.table.path().into() }
    }

    /// Runs `work`, and returns what the guest ran meanwhile, with the result.
    pub fn measure<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(Counts, T)> {
        let before = self.read_table()?;
        let result = work()?;
        Ok((self.counts_since(&before)?, result))
    }

    /// All that the guest has run, from its reset.
    pub fn total(&self) -> Result<Counts> {
        self.counts_since(&[])
    }

    fn counts_since(&self, before: &[u8]) -> Result<Counts> {
        let after = self.read_table()?;
        let mut earlier_runs = blocks(before).map(|block| block.runs);
        let mut counts = Counts::default();
        for mut block in blocks(&after) {
            block.runs -= earlier_runs.next().unwrap_or(0);
            if block.runs > 0 {
                self.add(&block, &mut counts);
            }
        }
        Ok(counts)
    }

    /// The bytes of the blocks that are in use.
    fn read_table(&self) -> Result<Vec<u8>> {
        let mut header = [0; HEADER_BYTES];
        self.table.as_file().read_exact_at(&mut header, 0)?;
        let used = u64::from_ne_bytes(header) as usize;
        ensure!(used > 0, "QEMU has counted nothing");
        ensure!(used <= CAPACITY, "QEMU has translated more than {CAPACITY} blocks of code");

        let mut bytes = vec![0; used * BLOCK_BYTES];
        self.table.as_file().read_exact_at(&mut bytes, HEADER_BYTES as u64)?;
        Ok(bytes)
    }

    fn add(&self, block: &Block, counts: &mut Counts) {
        let (start, name) = match self.functions.range(..=block.address).next_back() {
            _ if block.address < KERNEL_HALF => (None, APPLICATION),
            Some((&start, name)) => (Some(start), name.as_str()),
            None => (None, UNNAMED),
        };
        let weight = if block.is_rep_step { REP_STEP } else { block.instructions.into() };

        let function = counts.functions.entry(name.to_owned()).or_default();
        function.instructions += block.runs as f64 * weight;
        function.locked += block.runs * u64::from(block.locked);
        if start == Some(block.address) {
            function.calls += block.runs;
        }
    }
}

impl Counts {
    pub fn instructions(&self) -> f64 {
        self.functions.values().map(|function| function.instructions).sum()
    }

    pub fn kernel_instructions(&self) -> f64 {
        let application = self.functions.get(APPLICATION).copied().unwrap_or_default();
        self.instructions() - application.instructions
    }

    pub fn locked_instructions(&self) -> u64 {
        self.functions.values().map(|function| function.locked).sum()
    }

    /// Whether the kernel's functions are known. Without them, no calls are.
    pub fn has_kernel_names(&self) -> bool {
        !self.functions.contains_key(UNNAMED)
    }

    /// Those of devices, of the timer, and between CPUs.
    pub fn interrupts(&self) -> u64 {
        self.calls_of(|name| name == "common_interrupt" || name.starts_with("sysvec_"))
    }

    /// The times that the guest told a virtio device to look at a ring. Each is a VM exit.
    pub fn notifications(&self) -> u64 {
        self.calls_of(|name| name.starts_with("vm_notify") || name.starts_with("vp_notify"))
    }

    /// A line for each function, the dearest first, with its figures for one of `operations`.
    pub fn table(&self, operations: usize) -> String {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by(|(_, one), (_, other)| other.instructions.total_cmp(&one.instructions));

        let each = |total: f64| total / operations as f64;
        let mut text = format!("{:>12}{:>10}{:>10}  function\n", "instructions", "calls", "locked");
        for (name, function) in functions {
            let instructions = each(function.instructions);
            let calls = each(function.calls as f64);
            let locked = each(function.locked as f64);
            text += &format!("{instructions:>12.1}{calls:>10.2}{locked:>10.2}  {name}\n");
        }
        text
    }

    fn calls_of(&self, is_wanted: impl Fn(&str) -> bool) -> u64 {
        let wanted = self.functions.iter().filter(|(name, _)| is_wanted(name));
        wanted.map(|(_, function)| function.calls).sum()
    }
}

fn blocks(table: &[u8]) -> impl Iterator<Item = Block> {
    table.chunks_exact(BLOCK_BYTES).map(|bytes| Block {
        address: NativeEndian::read_u64(bytes),
        runs: NativeEndian::read_u64(&bytes[8..]),
        instructions: NativeEndian::read_u32(&bytes[16..]),
        locked: NativeEndian::read_u16(&bytes[20..]),
        is_rep_step: NativeEndian::read_u16(&bytes[22..]) != 0,
    })
}

fn kernel_functions(vmlinux: &Path) -> Result<BTreeMap<u64, String>> {
    let data = files::read(vmlinux)?;
    let file = object::File::parse(&*data)
        .with_context(|| format!("cannot read the symbols of {}", vmlinux.display()))?;
    let mut functions = BTreeMap::new();
    for symbol in file.symbol_map().symbols() {
        functions.insert(symbol.address(), symbol.name().to_owned());
    }
    Ok(functions)
}

#[cfg(test)]
mod tests {
    use super::*;

    const VM_NOTIFY: u64 = 0xffff_ffff_8100_0000;

    /// Puts `blocks` in the table, as the plugin would.
    fn write_table(meter: &Meter, blocks: &[Block]) -> Result<()> {
        let mut bytes = (blocks.len() as u64).to_ne_bytes().to_vec();
        for block in blocks {
            bytes.extend(block.address.to_ne_bytes());
            bytes.extend(block.runs.to_ne_bytes());
            bytes.extend(block.instructions.to_ne_bytes());
            bytes.extend(block.locked.to_ne_bytes());
            bytes.extend(u16::from(block.is_rep_step).to_ne_bytes());
        }
        Ok(meter.table.as_file().write_all_at(&bytes, 0)?)
    }

    #[test]
    fn only_the_work_counts_and_a_rep_step_is_a_sixteenth() {
        let mut meter = Meter::new(None).unwrap();
        meter.functions.insert(VM_NOTIFY, "vm_notify".into());
        let block = |address, runs, instructions| Block {
            address,
            runs,
            instructions,
            locked: 0,
            is_rep_step: false,
        };
        write_table(&meter, &[block(VM_NOTIFY, 100, 5)]).unwrap();

        let later = [
            block(VM_NOTIFY, 103, 5),
            Block { locked: 2, ..block(VM_NOTIFY + 16, 3, 4) },
            Block { is_rep_step: true, ..block(0x40_1000, 64, 1) },
        ];
        let (counts, ()) = meter.measure(|| write_table(&meter, &later)).unwrap();
        assert_eq!(counts.kernel_instructions(), 27.0);
        assert_eq!(counts.instructions(), 31.0);
        assert_eq!(counts.locked_instructions(), 6);
        assert_eq!(counts.notifications(), 3);
        assert_eq!(counts.interrupts(), 0);
    }
}
