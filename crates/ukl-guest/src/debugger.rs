//! What gdb needs in order to debug a whole guest.
//!
//! gdb sees a machine, and no process. So its script finds out where the application and its
//! libraries are loaded, from what Linux and the loader leave in the process's memory.

use std::env;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;
use ukl_bundle::Bundle;
use ukl_elf::scan;
use ukl_elf::start::{Main, Start};
use ukl_host::files;
use ukl_host::process::{command, output};
use ukl_image::libraries::Resolver;

use crate::Plan;
use crate::code::GuestFiles;

/// The file for gdb's `-x`, in the folder. It connects, and runs the guest to `main`.
pub const SCRIPT: &str = "commands";

/// The keys, in an auxiliary vector, of a program's headers and of its first instruction.
const AT_PHDR: u64 = 3;
const AT_ENTRY: u64 = 9;

/// Makes a folder for gdb to work in, so that no path needs quoting in its commands. The monitor's
/// gdb server is to listen at `server`.
pub fn prepare(bundle: &Bundle, plan: &Plan, server: SocketAddr) -> Result<TempDir> {
    let application = files::read(&bundle.debug_executable())?;
    let start = Start::read(&application)?;

    let folder = tempfile::tempdir()?;
    symlink(bundle.debug_executable(), folder.path().join("app"))?;
    // The kernel's copies of the application's symbols would hide their own names.
    let mut objcopy = command("objcopy");
    objcopy.args(["-R", ".ukl.*"]).arg(bundle.vmlinux()).arg(folder.path().join("vmlinux"));
    output(&mut objcopy)?;

    let mut script = format!(
        "set confirm off\n\
         set trust-readonly-sections on\n\
         file app\n\
         target remote {server}\n\
         set language c\n\
         set $base = 0\n"
    );
    if start.is_movable {
        let kernel = files::read(&bundle.vmlinux())?;
        script += &find_base(&start, scan::resolve(&kernel, &["start_thread".into()])?[0]);
    }
    script += "add-symbol-file vmlinux\n";
    script += &match &start.main {
        Main::Named(name) => format!("set language auto\nthbreak -qualified {name}\n"),
        Main::At(address) => format!("thbreak *($base + {address:#x})\n"),
    };
    script += "continue\n";
    if let Some(pointer) = start.loader_pointer {
        write_libraries(bundle, plan, &application, &folder.path().join("libraries"))?;
        script += &add_libraries(pointer);
    }
    files::write(&folder.path().join(SCRIPT), script + "set language auto\n")?;
    Ok(folder)
}

/// Stops at the end of each exec, until the new program's auxiliary vector is the application's.
/// That follows the arguments and the variables, on the stack that is the function's third argument.
fn find_base(start: &Start, start_thread: u64) -> String {
    let Start { entry, headers, .. } = start;
    format!(
        "hbreak *{start_thread:#x}
commands
  silent
end
while $base == 0
  continue
  set $word = (unsigned long *) $rdx
  set $word = $word + *$word + 2
  while *$word++
  end
  while *$word
    if *$word == {AT_PHDR}
      set $headers = $word[1]
    end
    if *$word == {AT_ENTRY}
      set $entry = $word[1]
    end
    set $word = $word + 2
  end
  if $entry - {entry:#x} == $headers - {headers:#x}
    set $base = $entry - {entry:#x}
  end
end
delete
exec-file
symbol-file
add-symbol-file app -o $base
",
    )
}

/// Walks the loader's list. Each entry has a file's base, its path, and the next entry in word 3.
fn add_libraries(loader_pointer: u64) -> String {
    format!(
        "set language c
set $map = (*(unsigned long ***) ($base + {loader_pointer:#x}))[1]
while $map
  set $letter = (char *) $map[1]
  set $name = 0
  while *$letter
    if *$letter++ == '/'
      set $name = $letter
    end
  end
  if $name && $map[0] != $base
    eval \"add-symbol-file \\\"libraries/%s\\\" -o %lu\", $name, $map[0]
  end
  set $map = (unsigned long *) $map[3]
end
"
    )
}

/// Copies the libraries that `application` is linked with into `folder`.
fn write_libraries(bundle: &Bundle, plan: &Plan, application: &[u8], folder: &Path) -> Result<()> {
    let guest = GuestFiles::new(bundle, plan)?;
    let mut resolver = Resolver::new(&guest);
    if let Some(folders) = plan.library_path() {
        resolver.library_path.extend(env::split_paths(folders));
    }
    resolver.add_needs_of(bundle.path.as_ref(), application)?;
    for library in resolver.found() {
        let copy = folder.join(library.host.file_name().unwrap_or_default());
        files::write(&copy, guest.content(&library.host).unwrap_or_default())?;
    }
    Ok(())
}
