//! What the compiler wrappers do.
//!
//! A compile sees the target's headers. A link makes a static executable, which runs on the
//! host too, so configure probes and code generators work. The same inputs are then linked
//! again, partially and without the C library, and that object becomes the executable's trailer.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};
use ukl_host::files;

use super::archives;
use super::arguments::{Link, expand_response_files};

/// The first argument with which a wrapper script runs the tool.
pub const ARGUMENT: &str = "__compiler";

/// Runs a wrapper. `words` are the compiler, the sysroot, the toolchain, then the user's arguments.
pub fn run(words: &[OsString]) -> Result<ExitStatus> {
    let [program, sysroot, toolchain, args @ ..] = words else { bail!("too few arguments") };
    let compiler = Compiler { program, sysroot: sysroot.as_ref(), toolchain: toolchain.as_ref() };

    let expanded = expand_response_files(args);
    if expanded.iter().any(|arg| arg == "-shared") {
        // A shared library is of no use in the image, so it is for the host.
        return status(Command::new(program).args(args));
    }
    let Some(mut link) = Link::parse(&expanded) else {
        return status(compiler.command().args(args));
    };
    link.args = archives::substitute(&link.args)?;

    let linked = status(compiler.command().args(link.whole()).arg("-o").arg(&link.output))?;
    if linked.success() && !link.reads_stdin() && is_elf(&link.output) {
        compiler.append_trailer(&link)?;
    }
    Ok(linked)
}

/// The host's `gcc` or `g++`, and the target's files.
struct Compiler<'a> {
    program: &'a OsStr,
    sysroot: &'a Path,
    toolchain: &'a Path,
}

impl Compiler<'_> {
    fn command(&self) -> Command {
        let Self { program, sysroot, toolchain } = *self;
        let mut gcc = Command::new(program);
        gcc.arg("-isysroot").arg(sysroot).arg("-B").arg(sysroot.join("lib"));
        gcc.arg("-isystem").arg(toolchain.join("include"));
        // Linux's headers, and other libraries', still come from the host.
        gcc.args(["-idirafter", "/usr/include/x86_64-linux-gnu", "-idirafter", "/usr/include"]);
        gcc.arg("-L").arg(sysroot.join("lib")).arg("-L").arg(toolchain.join("lib"));
        gcc
    }

    /// Makes the partial link, and appends it to the executable.
    fn append_trailer(&self, link: &Link) -> Result<()> {
        let object = tempfile::NamedTempFile::new()?;
        let mut gcc = self.command();
        gcc.args(link.partial());
        if self.program == "g++" {
            gcc.arg("-lstdc++");
        }
        let outcome = gcc.arg("-o").arg(object.path()).output()?;
        if !outcome.status.success() {
            bail!("the partial link failed:\n{}", String::from_utf8_lossy(&outcome.stderr));
        }

        let trailer = ukl_elf::trailer::encode(&files::read(object.path())?);
        File::options().append(true).open(&link.output)?.write_all(&trailer)?;
        Ok(())
    }
}

fn status(command: &mut Command) -> Result<ExitStatus> {
    command.status().with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn is_elf(path: &OsStr) -> bool {
    fs::read(path).is_ok_and(|data| data.starts_with(b"\x7fELF"))
}
