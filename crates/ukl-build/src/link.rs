//! From the application's object to a static executable that knows the kernel's addresses.

use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_elf::trailer::Trailer;
use ukl_elf::{IMPORT_PREFIX, PREFIX, scan};
use ukl_host::cache::Scratch;
use ukl_host::process::{isolated, output};
use ukl_host::{Job, files};

use crate::program::Loaded;
use crate::{Builder, Libc, Program, recipe};

/// The entry's executable, with symbols but no debug information.
pub const STRIPPED: &str = "executable";

/// The entry's executable without even symbols.
pub const BARE: &str = "executable.bare";

/// The entry's executable with everything.
pub const FULL: &str = "executable.debug";

/// Which of the kernel's entry points the application jumps to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The one that moves to the kernel's stack for every call.
    Usual,
    /// The one for the `nss` option, which answers some calls on the application's own stack.
    NoStackSwitch,
}

impl Builder<'_> {
    /// Links `program` against the `kernel` entry, or for the baseline against none.
    pub fn link(&self, program: &Program, kernel: Option<&Path>, gate: Gate) -> Result<PathBuf> {
        self.link_loaded(&program.load()?, kernel, gate)
    }

    pub(crate) fn link_loaded(
        &self,
        loaded: &Loaded,
        kernel: Option<&Path>,
        gate: Gate,
    ) -> Result<PathBuf> {
        let libc = self.libc(if kernel.is_some() { Libc::Ukl } else { Libc::Stock })?;
        let shortcuts = self.shortcuts_library()?;
        let Trailer { object, payload } =
            loaded.trailer().context("it was not linked by $CC or $CXX")?;
        let stack =
            if scan::has_executable_stack(&loaded.data)? { "execstack" } else { "noexecstack" };
        let mut key = self.compiler.clone().with(object).with_name(libc).with_name(shortcuts);
        key = key.with_name(kernel.unwrap_or(Path::new(""))).with([gate as u8]);
        key = key.with(payload).with(stack);

        let title = format!("Linking {}", loaded.program.name);
        recipe::LINKED.entry(self.cache, key, &title, |job, out| {
            let work = Scratch::new(out.join("work"))?;
            let whole = add_runtime(job, work.path(), object, libc, shortcuts)?;
            let imports = imports_script(&whole, kernel, gate)?;
            let linked = link_prefixed(job, work.path(), &whole, &imports, stack)?;
            ukl_elf::verify_executable(&linked)?;

            files::write_executable(&out.join(FULL), ukl_elf::unprefix_symbols(&linked)?)?;
            job.run(isolated("objcopy").args(["--strip-debug", FULL, STRIPPED]).current_dir(out))?;
            job.run(isolated("objcopy").args(["--strip-all", FULL, BARE]).current_dir(out))?;
            for name in [STRIPPED, BARE] {
                File::options().append(true).open(out.join(name))?.write_all(payload)?;
            }
            Ok(())
        })
    }
}

/// Makes one object of the application and every library that it needs.
fn add_runtime(
    job: &Job,
    work: &Path,
    object: &[u8],
    libc: &Path,
    shortcuts: &Path,
) -> Result<Vec<u8>> {
    let libgcc = output(isolated("gcc").arg("-print-libgcc-file-name"))?;
    let gcc = Path::new(libgcc.trim_end()).parent().context("gcc has no library folder")?;
    let libc = libc.join("lib");
    files::write(&work.join("app.o"), object)?;

    let mut ld = isolated("ld");
    ld.args(["-r", "-o", "whole.o"]).current_dir(work);
    // crtbeginT.o would give the unwinder an offset into .eh_frame, which the next link edits
    // without correcting that. With this one, the unwinder reads the index of that link.
    ld.args([libc.join("crt1.o"), libc.join("crti.o"), gcc.join("crtbegin.o")]);
    ld.args(["app.o", "--start-group"]).arg(shortcuts);
    ld.args(["libmvec.a", "libm.a", "libresolv.a", "libc.a"].map(|name| libc.join(name)));
    ld.args([gcc.join("libgcc.a"), gcc.join("libgcc_eh.a")]).arg("--end-group");
    job.run(ld.args([gcc.join("crtend.o"), libc.join("crtn.o")]))?;
    files::read(&work.join("whole.o"))
}

/// A linker script that gives each of the object's imports its address in the kernel.
fn imports_script(whole: &[u8], kernel: Option<&Path>, gate: Gate) -> Result<String> {
    let mut script = String::from("/* Addresses in the kernel */\n");
    // Imports are weak, so without a kernel they are null and the ordinary path is taken.
    let Some(kernel) = kernel else { return Ok(script) };

    let imports = scan::imports(whole)?;
    let mut symbols = imports.clone();
    for symbol in &mut symbols {
        if gate == Gate::NoStackSwitch && symbol == "__ukl_gate" {
            *symbol = "__ukl_leaf_gate".into();
        }
    }
    let addresses = scan::resolve(&files::read(&kernel.join("vmlinux"))?, &symbols)?;
    for (name, address) in imports.iter().zip(addresses) {
        writeln!(script, "\"{IMPORT_PREFIX}{name}\" = {address:#x};")?;
    }
    Ok(script)
}

/// Prefixes the object's symbols, so that only its imports can bind to the kernel, and links it.
/// `stack` is the linker's keyword for whether code can run there.
fn link_prefixed(
    job: &Job,
    work: &Path,
    whole: &[u8],
    imports_script: &str,
    stack: &str,
) -> Result<Vec<u8>> {
    files::write(&work.join("prefixed.o"), ukl_elf::prefix_symbols(whole)?)?;
    files::write(&work.join("imports.ld"), imports_script)?;

    let mut ld = isolated("ld");
    ld.args(["-static", "--gc-sections", "--eh-frame-hdr", "--build-id"]);
    ld.args(["-z", "relro", "-z", stack]);
    ld.args(["-e", &format!("{PREFIX}_start"), "-o", "linked", "prefixed.o", "imports.ld"]);
    job.run(ld.current_dir(work))?;
    files::read(&work.join("linked"))
}
