//! Compilers for the glibc target, which an application's own build system can use.

mod archives;
mod arguments;
pub mod wrapper;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use ukl_host::{Key, files, this_program};

use crate::{Builder, Libc, recipe, side_by_side};

/// Scripts that stand in for `gcc` and `g++`.
#[derive(Clone, Debug)]
pub struct Toolchain {
    dir: PathBuf,
    /// All that the code it compiles depends on. The libraries are not part of that, because
    /// they are linked in later.
    pub key: Key,
}

impl Toolchain {
    /// The C compiler.
    pub fn cc(&self) -> PathBuf {
        self.dir.join("bin/ukl-gcc")
    }

    /// The C++ compiler.
    pub fn cxx(&self) -> PathBuf {
        self.dir.join("bin/ukl-g++")
    }

    /// The folder with `ukl-shortcuts.pc`.
    pub fn pkg_config_dir(&self) -> PathBuf {
        self.dir.join("lib/pkgconfig")
    }
}

impl Builder<'_> {
    /// The toolchain. Its scripts run this executable, which must pass [`wrapper::ARGUMENT`] on.
    pub fn toolchain(&self) -> Result<Toolchain> {
        let (sysroot, library) =
            side_by_side(|| self.libc(Libc::Ukl), || self.shortcuts_library())?;
        let headers = self.assets.join("crates/ukl-shortcuts/include");
        let tool = this_program::path()?;

        let key = self.compiler.clone().with_name(sysroot).with_content(&headers)?;
        let key = recipe::TOOLCHAIN.add_to(key);

        let entry_key = key.clone().with_name(library).with_name(tool).with(PKG_CONFIG);
        let title = "Writing the compiler wrappers";
        let dir = recipe::TOOLCHAIN.entry(self.cache, entry_key, title, |_, out| {
            for compiler in ["gcc", "g++"] {
                let path = out.join(format!("bin/ukl-{compiler}"));
                let words = [wrapper::ARGUMENT.as_ref(), compiler.as_ref(), sysroot.as_os_str()];
                files::write_executable(&path, tool_script(&words, "/..")?)?;
            }
            files::copy_tree(&headers, &out.join("include"))?;
            files::copy(library, &out.join("lib").join(library.file_name().unwrap_or_default()))?;
            files::write(&out.join("lib/pkgconfig/ukl-shortcuts.pc"), PKG_CONFIG)
        })?;
        Ok(Toolchain { dir, key })
    }
}

const PKG_CONFIG: &str = concat!(
    "prefix=${pcfiledir}/../..\n\n",
    "Name: ukl-shortcuts\n",
    "Description: Direct calls into the kernel for ukl applications\n",
    "Version: ",
    env!("CARGO_PKG_VERSION"),
    "\nCflags: -I${prefix}/include\n",
    "Libs: -L${prefix}/lib -lukl_shortcuts\n",
);

/// A shell script that runs this tool with `words`, then with the script's own folder followed by
/// `suffix`, and then with the script's arguments.
pub(crate) fn tool_script(words: &[&OsStr], suffix: &str) -> Result<Vec<u8>> {
    let mut script = b"#!/bin/sh\nexec ".to_vec();
    script.extend(shell_quote(this_program::path()?.as_os_str()));
    for word in words {
        script.push(b' ');
        script.extend(shell_quote(word));
    }
    script.extend(format!(" \"${{0%/*}}{suffix}\" \"$@\"\n").bytes());
    Ok(script)
}

fn shell_quote(word: &OsStr) -> Vec<u8> {
    let mut quoted = vec![b'\''];
    for &byte in word.as_bytes() {
        match byte {
            b'\'' => quoted.extend(br"'\''"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}
