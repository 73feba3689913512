//! The forms of APP, the bundle, and the cache.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::*;

const RING: &str =
    r#"static int ring(void) { short cs; __asm__("mov %%cs, %0" : "=r"(cs)); return cs & 3; }"#;

/// A C program that prints `expression` and its ring.
fn program(expression: &str) -> String {
    format!(
        "#include <math.h>\n#include <stdio.h>\n{RING}\nint main(int argc, char **argv) {{ printf(\"%d %d\\n\", (int)({expression}), ring()); }}\n"
    )
}

/// Builds, and returns the path of the `vmlinux`.
fn build(words: &str) -> PathBuf {
    ukl("build").args(words.split(' ')).succeeds().trim().into()
}

#[test]
fn an_edit_to_a_file_or_its_header_is_picked_up_without_building_the_kernel() {
    build("hello");
    let folder = Folder::new();
    let source = folder
        .write("my app.c", format!("#include \"value.h\"\n{}", program("sqrt(VALUE * argc)")));
    for (value, mode) in [(4, "base"), (9, "bypass"), (16, "shortcut")] {
        folder.write("value.h", format!("#define VALUE {value}"));
        let output = run(&source, "--mode").arg(mode).exits(0);
        assert_eq!(text(&output.stdout), format!("{} 0\n", u32::isqrt(value)));
        assert!(!text(&output.stderr).contains("Building Linux"));
    }
    assert_eq!(text(&ukl("build").arg(&source).exits(0).stderr), "");
}

#[test]
fn a_build_goes_on_when_cargo_replaces_the_tool() {
    let built = env!("CARGO_BIN_EXE_cargo-ukl");
    let installation = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let tool = installation.path().join("cargo-ukl");
    fs::hard_link(built, &tool).unwrap();

    // No cache has seen this source, so the tool must run itself as the compiler.
    let folder = Folder::new();
    let source = folder.write("app.c", format!("// {}\n{}", tool.display(), program("7")));
    let pipe = folder.join("variables");
    Command::new("mkfifo").arg(&pipe).succeeds();
    let mut command = Command::new(&tool);
    command.args(["run", "--timeout", "300", "--env-file"]).arg(&pipe).arg(source);
    let mut running = Running::start(command.stdin(Stdio::null()));

    // The tool has started once the pipe opens, and waits until it closes.
    let writer = fs::File::create(&pipe).unwrap();
    fs::remove_file(&tool).unwrap();
    fs::hard_link(built, &tool).unwrap();
    drop(writer);

    let ending = running.finish();
    assert_eq!(ending.stdout, "7 0\n", "{ending:?}");
}

#[test]
fn cxx_builds_from_one_file_or_its_own_makefile() {
    let folder = Folder::new();
    let body = "int main() { try { throw ring(); } catch (int r) { std::thread([=] { std::cout << r; }).join(); } }";
    let source =
        folder.write("a.cpp", format!("#include <iostream>\n#include <thread>\n{RING}\n{body}"));
    assert_eq!(run(source, "").succeeds(), "0");

    folder.write("words", "b a b");
    let words = |names: &[&str]| {
        let mut command = run("wordcount", "--file");
        command.arg(folder.mapping("words", "/w")).arg("--").args(names);
        command
    };
    assert_eq!(words(&["/w", "/w"]).succeeds(), "2 a\n4 b\n");
    assert_has(&text(&words(&["/missing"]).exits(1).stderr), &["cannot open /missing"]);
}

#[test]
fn a_manifest_drives_make_and_leaves_the_folder_clean() {
    let folder = Folder::new();
    let source = program("argc * 10 + getc(fopen(getenv(\"FILE\"), \"r\")) - '0'");
    folder.write("app.c", source.replace("<math.h>", "<stdlib.h>"));
    folder.write("Makefile", "app: $(CURDIR)/app.c\n\t$(CC) -flto -O2 -s -o $@ $<\n");
    folder.write("data/digit", "7");
    let run_table = "[run]\r\nargs = [\"a\"]\r\nenv = { FILE = \"digit\" }\r\nworkdir = \"/srv\"\r\nmemory = \"64 MiB\"";
    folder.write("ukl.toml", format!("\u{feff}[build]\r\nscript = [\"make\"]\r\noutput = \"app\"\r\n[files]\r\n\"/srv\" = \"data\"\r\n{run_table}"));
    assert_eq!(ukl("run --timeout 300 -- b").current_dir(folder.path()).succeeds(), "37 0\n");
    assert!(!folder.join("app").exists());
}

#[test]
fn pkg_config_finds_the_shortcuts_and_the_result_runs_on_the_host_too() {
    let folder = Folder::new();
    folder.write("app.c", format!("#include <ukl-shortcuts.h>\n{}", program("ukl_mode()")));
    let script = r#"'gcc -o host app.c $(pkg-config --cflags --libs ukl-shortcuts)', '[ "$(./host)" = "0 3" ]', '$CC app.c'"#;
    folder.write("ukl.toml", format!("[build]\nscript = [{script}]\noutput = \"a.out\""));
    assert_eq!(run(folder.path(), "--mode bypass").succeeds(), "2 0\n");
}

#[test]
fn a_cargo_project_takes_cargos_flags() {
    // Cargo itself cannot build under a path with a colon.
    let folder = tempfile::Builder::new().prefix("caf\u{e9}, a project").tempdir().unwrap();
    let main = r#"fn main() {
        let cs: u16;
        unsafe { std::arch::asm!("mov {:x}, cs", out(reg) cs) };
        println!("{} {} {} {}", env!("CARGO_BIN_NAME"), cfg!(feature = "extra"), cfg!(debug_assertions), cs & 3);
    }"#;
    fs::create_dir_all(folder.path().join("src/bin")).unwrap();
    let manifest = "[package]\nname = \"app\"\nedition = \"2021\"\n[features]\nextra = []\n";
    for (name, content) in
        [("Cargo.toml", manifest), ("src/bin/one.rs", main), ("src/bin/two.rs", main)]
    {
        fs::write(folder.path().join(name), content).unwrap();
    }
    run(folder.path(), "").refuses(&["several binaries", "one, two"]);
    assert_eq!(run(folder.path(), "--bin one").succeeds(), "one false true 0\n");
    assert_eq!(
        run(folder.path(), "-p app --bin two --release --features extra").succeeds(),
        "two true false 0\n"
    );
    fs::write(folder.path().join("src/bin/one.rs"), "fn main() { missing() }").unwrap();
    run(folder.path(), "--bin one").refuses(&["error[E0425]", "one.rs:1", "The whole log is"]);
}

#[test]
fn a_prebuilt_static_executable_runs_as_it_is() {
    let folder = Folder::new();
    let source = folder.write("a.c", program("5"));
    Command::new("gcc").arg("-static").arg(source).arg("-o").arg(folder.join("a")).succeeds();
    assert_eq!(run(folder.join("a"), "").succeeds(), "5 0\n");
}

#[test]
fn a_bundle_runs_anywhere_and_is_never_half_replaced() {
    let folder = Folder::new();
    for mode in ["linux", "shortcut"] {
        ukl("build hello --mode").arg(mode).arg("--out").arg(folder.join("out")).succeeds();
    }
    let symbols = Command::new("nm").arg(folder.join("out/vmlinux")).succeeds();
    assert_has(&symbols, &[" T ukl_main\n", " T tcp_sendmsg\n", " T memcpy\n", " ukl_memcpy\n"]);
    assert_has(&Command::new("nm").arg(folder.join("out/app.debug")).succeeds(), &[" T main\n"]);

    fs::rename(folder.join("out"), folder.join("moved")).unwrap();
    let empty_cache = tempfile::tempdir().unwrap();
    let moved = || {
        let mut command = run(folder.join("moved"), "");
        command.env("UKL_CACHE_DIR", empty_cache.path());
        command
    };
    assert_eq!(moved().succeeds(), "Hello from ring 0\n");
    moved().args(["--mode", "base"]).refuses(&["built for shortcut mode"]);

    folder.write("moved/notes", "mine");
    ukl("build hello --out").arg(folder.join("moved")).refuses(&["holds notes"]);
    assert_eq!(fs::read_to_string(folder.join("moved/notes")).unwrap(), "mine");

    let vmlinux = fs::File::options().write(true).open(folder.join("moved/vmlinux")).unwrap();
    vmlinux.set_len(1 << 20).unwrap();
    moved().refuses(&["vmlinux is truncated"]);
    folder.write("moved/bundle.json", r#"{"version": 3}"#);
    moved().refuses(&["format version 3"]);
}

#[test]
fn the_baseline_differs_only_in_ukl_and_the_kernel_builds_without_warnings() {
    let ours = build("hello");
    let baseline = build("hello --mode linux");
    let options = |vmlinux: &Path| -> BTreeSet<String> {
        let config = fs::read_to_string(vmlinux.with_file_name("config")).unwrap();
        config.lines().filter(|line| line.starts_with("CONFIG_")).map(Into::into).collect()
    };
    assert_eq!(
        options(&ours).symmetric_difference(&options(&baseline)).collect::<Vec<_>>(),
        ["CONFIG_UKL=y"]
    );
    for file in [baseline.clone(), baseline.with_file_name("app.debug")] {
        let symbols = Command::new("nm").arg(file).succeeds();
        assert!(!symbols.contains("__ukl_") && !symbols.contains("__libc_ukl"));
    }

    let cache = ukl_host::Cache::open(&ukl_host::Silent).unwrap();
    // The build above has made this entry. A test cannot stand in for the tool as its compiler.
    let kernel = ukl_build::Builder::new(&cache, origins())
        .unwrap()
        .kernel(&Default::default(), true)
        .unwrap();
    assert_eq!(fs::read_to_string(kernel.join("warnings")).unwrap(), "");
}

#[test]
fn a_download_is_checked_and_a_truncated_one_is_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    fs::create_dir(dir.join("app-1.0")).unwrap();
    fs::write(dir.join("app-1.0/app.c"), format!("{}/* {} */", program("8"), dir.display()))
        .unwrap();
    Command::new("tar").args(["-czf", "app.tgz", "app-1.0"]).current_dir(dir).succeeds();
    let tarball = fs::read(dir.join("app.tgz")).unwrap();
    let sum = ukl_host::sha256_of_file(&dir.join("app.tgz")).unwrap();
    let source =
        format!("[source]\nurl = \"file://{}/app.tgz\"\nsha256 = \"{sum}\"", dir.display());
    let manifest = format!("{source}\n[build]\nscript = ['$CC app.c']\noutput = \"a.out\"");
    fs::write(dir.join("ukl.toml"), manifest).unwrap();

    fs::write(dir.join("app.tgz"), &tarball[..100]).unwrap();
    run(dir, "").refuses(&["is truncated or has changed", &sum]);
    fs::write(dir.join("app.tgz"), tarball).unwrap();
    assert_eq!(run(dir, "").succeeds(), "8 0\n");
}

#[test]
fn an_interrupted_build_stops_its_tools_and_two_later_ones_share_the_work() {
    let folder = Folder::new();
    let signals = tempfile::tempdir().unwrap();
    let dir = signals.path().display();
    folder.write("app.c", program("6"));
    let script = format!("echo $$ >>{dir}/builds; [ -e {dir}/go ] || sleep 1000; $CC app.c");
    folder.write("ukl.toml", format!("[build]\nscript = ['{script}']\noutput = \"a.out\""));
    let builds = || fs::read_to_string(signals.path().join("builds")).unwrap_or_default();

    let mut first = Running::start(ukl("build").arg(folder.path()));
    eventually(|| builds().ends_with('\n'));
    first.signal(Signal::INT);
    assert_eq!(first.finish().status, Some(130));
    assert!(has_ended(builds().trim().parse().unwrap()));

    fs::write(signals.path().join("go"), "").unwrap();
    let second = Running::start(&mut run(folder.path(), ""));
    let third = Running::start(&mut run(folder.path(), ""));
    for mut guest in [second, third] {
        assert_eq!(guest.finish().stdout, "6 0\n");
    }
    assert_eq!(builds().lines().count(), 2);
}

#[test]
fn the_unwinder_is_given_no_address_inside_the_frame_table() {
    let folder = Folder::new();
    folder.write("main.cpp", "int main() { try { throw 7; } catch (int n) { return n - 7; } }");
    let script = "cargo ukl build main.cpp --out bundle; cargo ukl run --timeout 300 bundle
        objdump --disassemble=frame_dummy bundle/app.debug";
    let code = shell(folder.path(), script).succeeds();
    assert!(code.contains("<frame_dummy>:") && !code.contains("__register_frame_info"), "{code}");
}
