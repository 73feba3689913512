//! Programs of the host's, and the libraries that a guest gets with them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use ukl_host::{files, tools};
use ukl_image::libraries::Resolver;
use ukl_image::{FileCopy, Links, Node, Tree, program_files};

/// Compiles `code` to `output`, in `folder`.
fn gcc(folder: &Path, code: &str, output: &str, flags: &[&str]) -> PathBuf {
    files::write(&folder.join("code.c"), code).unwrap();
    let output = folder.join(output);
    files::create_dir(output.parent().unwrap()).unwrap();
    let mut gcc = Command::new("gcc");
    gcc.args(["code.c", "-o"]).arg(&output).args(flags).current_dir(folder);
    assert!(gcc.status().unwrap().success());
    output
}

/// A folder with `app/bin/program`, which finds `app/lib/libown.so` from its own place.
fn program_with_own_library() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    gcc(folder.path(), "int own(void) { return 0; }", "app/lib/libown.so", &["-shared", "-fPIC"]);
    let code = "int own(void); int main(void) { return own(); }";
    let flags = ["-Lapp/lib", "-lown", "-Wl,-rpath,$ORIGIN/../lib"];
    gcc(folder.path(), code, "app/bin/program", &flags);
    folder
}

fn files_of(program: &Path) -> anyhow::Result<Vec<FileCopy>> {
    program_files(program.to_str().unwrap())
}

/// The loader and the libraries that the host's own loader finds for `program`.
fn ldd(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect()
}

#[test]
fn a_guest_gets_every_library_that_ldd_lists() {
    for name in ["sh", "cat", "curl", "gdb", "perf", "strace", "qemu-system-x86_64"] {
        let Some(host) = tools::find(name) else { continue };
        let mut copies = program_files(name).unwrap();
        let guest = Path::new("/usr/bin").join(name);
        assert_eq!(copies.pop(), Some(FileCopy { host: host.clone(), guest }));

        for library in ldd(&host) {
            let real = library.canonicalize().unwrap();
            let is_copy = |copy: &FileCopy| {
                copy.guest.file_name() == library.file_name()
                    && copy.host.canonicalize().unwrap() == real
            };
            assert!(copies.iter().any(is_copy), "{name} lacks {}", library.display());
        }
    }
}

#[test]
fn a_static_program_comes_alone_and_a_script_with_its_interpreter() {
    let folder = tempfile::tempdir().unwrap();
    let program = gcc(folder.path(), "void _start(void) {}", "static", &["-static", "-nostdlib"]);
    assert_eq!(files_of(&program).unwrap(), [FileCopy::in_place(&program)]);

    let script = folder.path().join("script");
    files::write_executable(&script, format!("#! {} -x\n", program.display())).unwrap();
    assert_eq!(
        files_of(&script).unwrap(),
        [&program, &script].map(|path| FileCopy::in_place(path))
    );

    files::write_executable(&script, "#!/usr/bin/env -S A=b cat\n").unwrap();
    let guests: Vec<_> = files_of(&script).unwrap().into_iter().map(|copy| copy.guest).collect();
    assert!(guests.contains(&"/usr/bin/env".into()) && guests.contains(&"/usr/bin/cat".into()));

    for (line, cause) in
        [("/no/such", "no program `/no/such`"), (script.to_str().unwrap(), "a loop")]
    {
        files::write_executable(&script, format!("#!{line}\n")).unwrap();
        let error = format!("{:#}", files_of(&script).unwrap_err());
        assert!(error.contains("needs an interpreter") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_library_beside_a_program_moves_with_it() {
    let folder = program_with_own_library();
    // In the guest this is a copy, so the loader starts from this folder and not the real one.
    let link = folder.path().join("bin/program");
    fs::create_dir(folder.path().join("bin")).unwrap();
    symlink("../app/bin/program", &link).unwrap();

    let copies = files_of(&link).unwrap();
    let library = copies.iter().find(|copy| copy.host.ends_with("libown.so")).unwrap();
    assert_eq!(library.guest, folder.path().join("lib/libown.so"));
}

#[test]
fn what_is_missing_is_named() {
    let folder = program_with_own_library();
    fs::remove_file(folder.path().join("app/lib/libown.so")).unwrap();
    let error = files_of(&folder.path().join("app/bin/program")).unwrap_err().to_string();
    assert!(error.contains("needs the library libown.so, which is missing"), "{error}");

    let error = program_files("no-such-program").unwrap_err().to_string();
    assert_eq!(error, "this host has no program `no-such-program`");
}

#[test]
fn rpath_reaches_a_librarys_libraries_and_runpath_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    gcc(folder, "", "own/libm.so.6", &["-shared", "-nostdlib"]);
    gcc(folder, "", "own/libmiddle.so", &["-shared", "-Wl,--no-as-needed", "-lm"]);

    for (tags, uses_own) in [("-Wl,--disable-new-dtags", true), ("-Wl,--enable-new-dtags", false)] {
        let flags = ["-Lown", "-Wl,--no-as-needed,-rpath,$ORIGIN/own", "-lmiddle", tags];
        let program = gcc(folder, "int main(void) {}", "program", &flags);
        let copies = files_of(&program).unwrap();
        let libm = copies.iter().find(|copy| copy.host.ends_with("libm.so.6")).unwrap();
        assert_eq!(libm.host.starts_with(folder), uses_own, "{tags}");
        assert!(ldd(&program).contains(&libm.host), "{tags}");
    }
}

#[test]
fn the_loaders_configuration_comes_before_its_default_folders() {
    let folder = tempfile::tempdir().unwrap();
    let library = gcc(folder.path(), "", "libown.so", &["-shared", "-nostdlib"]);
    let flags = ["-shared", "-nostdlib", "-L.", "-Wl,--no-as-needed", "-lown"];
    let user = gcc(folder.path(), "", "libuser.so", &flags);

    let mut root = Tree::default();
    root.add(&user, "/libuser.so".as_ref(), Links::Follow).unwrap();
    root.add(&library, "/lib/libown.so".as_ref(), Links::Follow).unwrap();
    root.add(&library, "/opt/lib/libown.so".as_ref(), Links::Follow).unwrap();
    root.insert("/etc/ld.so.conf".as_ref(), Node::file(Vec::from("/opt/lib\n"), 0o644)).unwrap();

    let mut resolver = Resolver::new(&root);
    resolver.add("/libuser.so".as_ref()).unwrap();
    let found = resolver.found().find(|copy| copy.host.ends_with("libown.so"));
    let expected =
        FileCopy { host: "/opt/lib/libown.so".into(), guest: "/usr/lib/libown.so".into() };
    assert_eq!(found, Some(expected));
}

#[test]
fn a_damaged_program_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    files::write_executable(&program, &fs::read("/bin/sh").unwrap()[..100]).unwrap();
    let error = format!("{:#}", files_of(&program).unwrap_err());
    assert!(error.contains("truncated or damaged"), "{error}");
}
