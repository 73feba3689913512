//! The compiler that Kbuild runs: gcc, with the headers that nearly every file reads compiled once.
//!
//! Parsing those headers is half of a kernel's build. A file is given them unless it begins by
//! setting what they mean, or its Makefile adds flags. It is compiled again without them if gcc
//! then has anything to report.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use ukl_host::cache::Scratch;
use ukl_host::{Key, files};

use super::tree::OUR_FOLDER;
use crate::toolchain::tool_script;

/// The first argument with which Kbuild runs the tool.
pub const ARGUMENT: &str = "__kernel-compiler";

/// Among the objects, the folders for the common headers.
const HEADERS: &str = "common";
const PRECOMPILED: &str = "precompiled";

const COMMON: &str = "\
#include <linux/module.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/device.h>
#include <linux/interrupt.h>
#include <linux/pagemap.h>
#include <linux/swap.h>
#include <linux/security.h>
#include <linux/syscalls.h>
#include <linux/blkdev.h>
#include <linux/seq_file.h>
#include <linux/dma-mapping.h>
";

/// What a file of the network stack gets besides. Some helpers in these headers put the module's
/// name in a message, so they need one, though no file of ours calls them.
const NETWORK: &str = "\
#define KBUILD_MODNAME \"net\"
#include <net/tcp.h>
#include <net/ip6_route.h>
#include <net/addrconf.h>
#undef KBUILD_MODNAME
";

/// The folders that plain gcc compiles.
const PLAIN_FOLDERS: [&str; 5] = [
    // These hold code that runs outside the kernel proper.
    "arch/x86/boot",
    "arch/x86/entry",
    "arch/x86/realmode",
    // A header's message would lose the file's prefix.
    "net/packet",
    // A missing `#include` of ours must not go unnoticed.
    OUR_FOLDER,
];

/// A file may define these before any header, to put its name in its messages.
const MESSAGE_PREFIXES: [&str; 2] = ["pr_fmt", "dev_fmt"];

/// Not tracking macros saves a twelfth of the time. A `WARN` that is written over several lines may
/// then report the number of a different one of them.
const FLAGS: [&str; 3] = ["-fpch-deps", "-Winvalid-pch", "-ftrack-macro-expansion=0"];

/// The compiler for one build. What it has precompiled goes with it, as a header may then change.
pub(super) struct Compiler {
    script: PathBuf,
    _precompiled: Scratch,
}

impl Compiler {
    pub fn new(objects: &Path) -> Result<Self> {
        // Kbuild compiles everything again if the compiler has another name.
        let version = Key::default().with(include_str!("compiler.rs")).finish();
        let script = objects.join(format!("cc-{version}"));
        files::write_executable(&script, tool_script(&[ARGUMENT.as_ref()], "")?)?;
        Ok(Self { script, _precompiled: Scratch::new(objects.join(PRECOMPILED))? })
    }

    /// The argument that makes Kbuild use it.
    pub fn make_variable(&self) -> String {
        format!("CC={}", self.script.display())
    }
}

/// Compiles. `words` are the folder of objects, and then gcc's arguments.
pub fn run(words: &[OsString]) -> Result<ExitStatus> {
    let (objects, args) = words.split_first().context("too few arguments")?;
    if let Some(compile) = Compile::parse(args)
        && !PLAIN_FOLDERS.iter().any(|folder| compile.object.starts_with(folder))
        && compile.has_usual_flags(&env::var("KBUILD_CFLAGS").unwrap_or_default())
        && let Ok(text) = files::read_text(Path::new(compile.source))
        && let Some(prefixes) = message_prefixes(&text)
        && let Some(status) = compile.with_common_headers(objects.as_ref(), &prefixes)?
    {
        return Ok(status);
    }
    Err(Command::new("gcc").args(args).exec()).context("cannot run gcc")
}

/// Kbuild's command for one C file, taken apart.
#[derive(Debug, Default, PartialEq)]
struct Compile<'a> {
    /// Those that the headers must be compiled with too.
    flags: Vec<&'a str>,
    /// The headers that `-include` names, as C.
    first_headers: String,
    /// The macros that name this file, as C. gcc would refuse the precompiled headers, which
    /// mention them, if they came first.
    names: String,
    /// Where its dependencies are written, and its own folders of headers.
    own_flags: Vec<&'a str>,
    object: &'a str,
    source: &'a str,
}

impl<'a> Compile<'a> {
    fn parse(args: &'a [OsString]) -> Option<Self> {
        let args: Vec<_> = args.iter().map(|arg| arg.to_str()).collect::<Option<_>>()?;
        let [flags @ .., "-c", "-o", object, source] = args.as_slice() else { return None };
        let mut compile = Self { object, source, ..Self::default() };
        let mut flags = flags.iter().copied();
        while let Some(flag) = flags.next() {
            // Linux's own folders come before the first `-include`, and are searched first.
            let is_own_folder = flag.starts_with("-I") && !compile.first_headers.is_empty();
            if flag == "-include" {
                compile.first_headers += &format!("#include \"{}\"\n", flags.next()?);
            } else if flag.starts_with("-DKBUILD_") || flag.starts_with("-D__KBUILD_") {
                compile.names += &format!("#define {}\n", flag[2..].replacen('=', " ", 1));
            } else if is_own_folder && flag == "-I" {
                compile.own_flags.extend([flag, flags.next()?]);
            } else if is_own_folder || flag.starts_with("-Wp,-MMD,") {
                compile.own_flags.push(flag);
            } else {
                compile.flags.push(flag);
            }
        }
        (source.ends_with(".c") && !compile.names.is_empty()).then_some(compile)
    }

    /// Kbuild puts the flags that a Makefile adds after the `usual` ones. Too few files share any
    /// to repay compiling the headers again.
    fn has_usual_flags(&self, usual: &str) -> bool {
        self.flags.last().copied() == usual.split_whitespace().last()
    }

    /// Returns nothing if the file must be compiled as it is. It defines `prefixes` for itself.
    fn with_common_headers(&self, objects: &Path, prefixes: &[&str]) -> Result<Option<ExitStatus>> {
        let network = if self.object.starts_with("net/") { NETWORK } else { "" };
        let text = format!("{}{COMMON}{network}", self.first_headers);
        let key = self.flags.iter().fold(Key::default(), Key::with).with(&text);
        let name = format!("{}.h", key.finish());
        if !self.precompile(objects, &name, &text)? {
            return Ok(None);
        }

        let names = objects.join(self.object).with_extension("names.h");
        let undefined: String = prefixes.iter().map(|name| format!("#undef {name}\n")).collect();
        files::update(&names, format!("{}{undefined}", self.names).as_bytes())?;
        let mut gcc = Command::new("gcc");
        gcc.args(&self.flags).args(FLAGS).args(&self.own_flags);
        for folder in [PRECOMPILED, HEADERS] {
            gcc.arg("-iquote").arg(objects.join(folder));
        }
        gcc.args(["-include", &name, "-include"]).arg(names);
        run_quietly(gcc.args(["-c", "-o", self.object, self.source]))
    }

    /// Makes the header `name` of `text`, if no other file has. Returns whether it compiles.
    fn precompile(&self, objects: &Path, name: &str, text: &str) -> Result<bool> {
        let precompiled = objects.join(PRECOMPILED).join(name).with_added_extension("gch");
        let attempt =
            File::options().create(true).append(true).open(precompiled.with_extension("lock"))?;
        attempt.lock()?;
        let failed = precompiled.with_extension("failed");
        if !precompiled.exists() && !failed.exists() {
            // Kbuild takes this file for a dependency, so it must outlast the build.
            let header = objects.join(HEADERS).join(name);
            files::update(&header, text.as_bytes())?;
            let mut gcc = Command::new("gcc");
            gcc.args(&self.flags).args(FLAGS).arg("-MMD").arg(header).arg("-o").arg(&precompiled);
            if run_quietly(&mut gcc)?.is_none() {
                files::write(&failed, "")?;
            }
        }
        Ok(!failed.exists())
    }
}

/// Returns the status of `gcc` if it succeeds, and has nothing to say.
fn run_quietly(gcc: &mut Command) -> Result<Option<ExitStatus>> {
    let output = gcc.output().context("cannot run gcc")?;
    Ok((output.status.success() && output.stderr.is_empty()).then_some(output.status))
}

/// The [`MESSAGE_PREFIXES`] that a C file defines before its first header of Linux's. Returns nothing
/// if any other macro or header comes first, which could be meant to change what Linux's say.
fn message_prefixes(text: &str) -> Option<Vec<&str>> {
    let mut prefixes = Vec::new();
    for directive in text.lines().filter_map(|line| line.trim_start().strip_prefix('#')) {
        let mut words = directive.split([' ', '\t', '(', '/']).filter(|word| !word.is_empty());
        match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
            ("include", "<linux" | "<net" | "<asm") => return Some(prefixes),
            ("include", header) if header.starts_with('<') => {}
            ("define", name) if MESSAGE_PREFIXES.contains(&name) => prefixes.push(name),
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn what_is_a_file_s_own_is_kept_from_the_common_headers() {
        let args = words(
            "-Wp,-MMD,fs/.a.o.d -Iinclude -include k.h -O2 -DDEBUG -Ifs -I trace \
             -DKBUILD_MODNAME=\"a=b\" -c -o fs/a.o fs/a.c",
        );
        let expected = Compile {
            flags: vec!["-Iinclude", "-O2", "-DDEBUG"],
            first_headers: "#include \"k.h\"\n".into(),
            names: "#define KBUILD_MODNAME \"a=b\"\n".into(),
            own_flags: vec!["-Wp,-MMD,fs/.a.o.d", "-Ifs", "-I", "trace"],
            object: "fs/a.o",
            source: "fs/a.c",
        };
        assert_eq!(Compile::parse(&args), Some(expected));
        for other in ["--version", "-c -o a.o a.c", "-DKBUILD_MODNAME=a -S -o a.s a.c"] {
            assert_eq!(Compile::parse(&words(other)), None);
        }
    }

    #[test]
    fn a_file_may_add_folders_of_headers_to_the_usual_flags() {
        let is_usual = |own: &str| {
            let line = format!("-include k.h -O2 -Wall {own} -DKBUILD_MODNAME=a -c -o a.o a.c");
            Compile::parse(&words(&line)).unwrap().has_usual_flags("-O2  -Wall ")
        };
        assert!(is_usual("-Ifs"));
        assert!(!is_usual("-O3 -Ifs"));
    }

    #[test]
    fn a_file_that_could_change_a_header_gets_none_precompiled() {
        let plain = "#include <linux/a.h>\n#include \"c.h\"\n#define D 1\n#include <asm/b.h>\n";
        assert_eq!(message_prefixes(plain), Some(vec![]));
        let named = format!("/* A file. */\n#define pr_fmt(text) \"a: \" text\n{plain}");
        assert_eq!(message_prefixes(&named), Some(vec!["pr_fmt"]));

        assert_eq!(message_prefixes("int no_header;\n"), None);
        for first in ["#define DEBUG", " # undef E", "#include \"own.h\"", "#ifdef F"] {
            assert_eq!(message_prefixes(&format!("{first}\n{plain}")), None);
        }
    }
}
