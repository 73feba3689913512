//! Bad input and failures: each is named, and leaves nothing behind.

use std::fs;
use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::*;

/// `build APP --out`, which must fail with `parts` and write nothing.
#[track_caller]
fn build_fails(folder: &Folder, app: &str, words: &[&str], parts: &[&str]) -> String {
    let before = fs::read_dir(folder.path()).unwrap().count();
    let message =
        ukl("build --out out").arg(app).args(words).current_dir(folder.path()).refuses(parts);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), before);
    message
}

#[test]
fn missing_tools_are_listed_at_once_with_the_install_line() {
    run("hello", "").env("PATH", "/nonexistent").refuses(&[
        "gcc, g++",
        "bison, flex",
        "qemu-system-x86_64",
        "apt-get install -y --no-install-recommends bc binutils bison",
    ]);
}

#[test]
fn a_bad_manifest_is_shown_with_its_line() {
    let folder = Folder::new();
    folder.write("ukl.toml", "[run]\n\nmemroy = \"1G\"\n");
    build_fails(&folder, ".", &[], &["ukl.toml", "line 3", "unknown field `memroy`"]);
    folder.write("ukl.toml", "[run]\nargs = 7\n");
    build_fails(&folder, ".", &[], &["line 2", "expected a sequence"]);
    build_fails(&folder, "nothing", &[], &["cannot open nothing", "hello"]);
}

#[test]
fn a_compile_error_comes_with_its_log() {
    let folder = Folder::new();
    folder
        .write("bad.c", "int main(void)\n{\n\treturn first;\n}\nint f(void) { return second; }\n");
    let message = build_fails(&folder, "bad.c", &[], &["bad.c:3:", "'first' undeclared"]);
    let (_, log_path) = message.rsplit_once("The whole log is ").unwrap();
    let log = fs::read_to_string(log_path.trim()).unwrap();
    assert!(log.contains("'second' undeclared") && !message.contains("'second' undeclared"));
}

#[test]
fn what_is_missing_at_the_link_is_named() {
    let folder = Folder::new();
    folder.write("library.c", "int helper(void) { return 1; }");
    build_fails(&folder, "library.c", &[], &["library.c has no `main` function"]);
    // The kernel has this name, and must not supply it.
    folder.write("undefined.c", "void schedule(void);\nint main(void) { schedule(); }");
    build_fails(&folder, "undefined.c", &[], &["undefined reference to `schedule'"]);

    let calls = "UKL_KERNEL_CALL(no_such_function, 0) + UKL_KERNEL_CALL(start_kernel, 0) + UKL_KERNEL_CALL(jiffies, 0)";
    folder.write(
        "imports.c",
        format!("#include <ukl-shortcuts.h>\nint main(void) {{ return {calls}; }}"),
    );
    build_fails(
        &folder,
        "imports.c",
        &[],
        &[
            "`no_such_function` is not in this kernel",
            "`start_kernel` is freed",
            "`jiffies` is not a function",
        ],
    );
}

#[test]
fn a_truncated_or_foreign_file_is_refused() {
    let folder = Folder::new();
    let mut elf = fs::read("/bin/sh").unwrap();
    for length in [20, 100, elf.len() / 2] {
        folder.write("short", &elf[..length]);
        build_fails(&folder, "short", &[], &["truncated or damaged"]);
    }
    // This sets e_machine to EM_AARCH64.
    elf[18] = 183;
    folder.write("arm", &elf);
    build_fails(&folder, "arm", &[], &["built for AARCH64"]);
    folder.write("notes.txt", "hello");
    build_fails(&folder, "notes.txt", &[], &["not an ELF file"]);
}

#[test]
fn a_dropped_kconfig_option_is_named() {
    let folder = Folder::new();
    folder.write("extra.config", "CONFIG_NO_SUCH_OPTION=y\n");
    build_fails(
        &folder,
        "hello",
        &["--kernel-config", "extra.config"],
        &["extra.config:1: CONFIG_NO_SUCH_OPTION=y became n"],
    );
    // IBT would apply to the application on real hardware, so Kconfig drops UKL for it.
    folder.write("extra.config", "CONFIG_X86_KERNEL_IBT=y\n");
    build_fails(&folder, "hello", &["--kernel-config", "extra.config"], &["CONFIG_UKL=y became n"]);
}

#[test]
fn an_unsupported_source_is_refused_by_name() {
    let folder = Folder::new();
    folder.write("linux/Makefile", "VERSION = 6\nPATCHLEVEL = 1\n");
    build_fails(&folder, "hello", &["--linux-source", "linux"], &["Linux 6.1 is not supported"]);
    folder.write("glibc/version.h", "#define VERSION \"2.31\"\n");
    build_fails(&folder, "hello", &["--glibc-source", "glibc"], &["glibc 2.31 is not supported"]);
    folder.write(
        "ukl.toml",
        "[source]\napt = \"redis\"\nseries = \"3.2\"\n[build]\nscript = []\noutput = \"x\"",
    );
    build_fails(&folder, ".", &[], &["is not supported: this needs redis 3.2"]);
}

#[test]
fn a_port_in_use_or_a_bad_volume_stops_the_run() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    run("hello", &format!("--publish {}:1", address.port()))
        .refuses(&[&address.to_string(), "in use"]);

    let folder = Folder::new();
    run("hello", "--volume")
        .arg(folder.mapping("disk", "/data"))
        .refuses(&["cannot open the volume"]);
    folder.write("disk", [0; 4096]);
    run("hello", "--volume").arg(folder.mapping("disk", "/data")).refuses(&["not an ext4 volume"]);
}

#[test]
fn too_little_memory_is_named_and_the_stated_least_is_enough() {
    let message = run("hello", "--memory 8M").refuses(&["8M is too little memory"]);
    let (_, advice) = message.split_once("at least ").unwrap();
    let least = advice.split(';').next().unwrap();
    assert_eq!(run("hello", "--memory").arg(least).succeeds(), "Hello from ring 0\n");
}

#[test]
fn a_panic_is_named_with_its_log() {
    let folder = Folder::new();
    let mut command = run(probe(), "--kernel-log");
    let output = command.arg(folder.join("log")).args(["--", "panic"]).output().unwrap();
    assert_eq!((output.status.code(), text(&output.stdout).as_str()), (Some(125), ""));
    assert_has(&text(&output.stderr), &["kernel panicked", "NULL pointer dereference"]);
    assert_has(&fs::read_to_string(folder.join("log")).unwrap(), &["Linux version 6.12", "strlen"]);
}

/// The kernel boots quietly, and it is init that sends the log of that.
#[test]
fn a_boot_that_never_reaches_our_init_still_has_its_log() {
    let folder = Folder::new();
    ukl("build hello --out").arg(folder.join("bundle")).succeeds();
    let description = fs::read(folder.join("bundle/bundle.json")).unwrap();
    let mut description: serde_json::Value = serde_json::from_slice(&description).unwrap();
    description["sha256"].as_object_mut().unwrap().remove("root/init");
    folder.write("bundle/bundle.json", description.to_string());

    for (script, status, sign) in [("exit 1", 125, "kill init"), ("read line", 124, "NMI")] {
        folder.write("bundle/root/init", format!("#!/bin/sh\n{script}\n"));
        let mut command = ukl("run --timeout 15 --program /bin/sh --kernel-log");
        let output = command.arg(folder.join("log")).arg(folder.join("bundle")).exits(status);
        assert!(!text(&output.stderr).contains("NMI"), "{output:?}");
        let log = fs::read_to_string(folder.join("log")).unwrap();
        assert_has(&log, &["Linux version 6.12", "Run /init", sign]);
    }
}

#[test]
fn a_kernel_warning_is_reported_once_and_the_status_stays_the_applications() {
    for (how, status) in [("3", 3), ("quiet", 0)] {
        let output = run(probe(), &format!("-- warn {how}")).output().unwrap();
        let stderr = text(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{stderr}");
        assert_eq!(stderr.matches(KERNEL_WARNING).count(), 1, "{stderr}");
        assert_has(&stderr, &["WARNING", "mm/page_alloc.c", "Its log is"]);
    }
}

#[test]
fn a_kernel_warning_is_reported_while_the_guest_runs() {
    // A hung guest can only be stopped by force, and then gives no report of its own.
    for (afterwards, signals) in
        [("stay", &[Signal::TERM][..]), ("hang", &[Signal::INT, Signal::TERM])]
    {
        let mut guest = Running::start(&mut run(probe(), &format!("-- warn {afterwards}")));
        guest.expect_error_line(KERNEL_WARNING);

        for &signal in signals {
            guest.signal(signal);
        }
        // A warning that had waited for the end would have come with the timeout's status.
        let status = guest.child.wait().unwrap().code();
        assert!(matches!(status, Some(130 | 143)), "{status:?}");
    }
}

#[test]
fn a_hung_guest_times_out() {
    let output = ukl("run --timeout 4").arg(probe()).args(["--", "hang"]).exits(124);
    assert_has(&text(&output.stderr), &["timed out after 4s"]);
}

#[test]
fn kvm_is_used_where_it_works_and_refused_where_it_does_not() {
    let notices = text(&run("hello", "").exits(0).stderr).matches("Emulating").count();
    match ukl_vm::kvm_problem() {
        Some(problem) => {
            run("hello", "--accel kvm").refuses(&["KVM does not work here", &problem]);
        }
        None => assert_eq!(run("hello", "--accel kvm").succeeds(), "Hello from ring 0\n"),
    }
    assert_eq!(notices, usize::from(ukl_vm::kvm_problem().is_some()));
}
