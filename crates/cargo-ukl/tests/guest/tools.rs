//! Linux's own tools, in the guest, on the application. The probe fails outside ring 0.

use crate::support::*;

#[test]
fn strace_sees_calls_and_shortcuts() {
    let output = run(probe(), "--program strace --under strace -- work 3").exits(0);
    let trace = text(&output.stderr);
    assert_has(&trace, &["sendto(-7, \"marker\", 6, 0, NULL, 0)", "EBADF", "+++ exited with 0"]);
    assert_eq!(trace.matches("getppid()").count(), 3);
}

#[test]
fn gdb_breaks_steps_and_watches() {
    let folder = Folder::new();
    let commands = [
        "break inner_function\nrun\nbacktrace\ndelete",
        "watch *(long *)&watched\ncontinue\ncontinue\ndelete",
        "break getppid\ncontinue\nstepi 4\ninfo symbol $pc\nprint $rax > 0\ndelete\ncontinue",
    ];
    folder.write("commands", commands.join("\n"));
    let mut command = run(probe(), "--memory 768M --program gdb --program /bin/sh --file");
    command.args([
        &folder.mapping("commands", "/commands"),
        "--under",
        "gdb -batch -nx -x /commands --args",
    ]);
    // gdb's Python does not start without its codecs.
    for entry in std::fs::read_dir("/usr/lib").unwrap() {
        let codecs = entry.unwrap().path().join("encodings");
        if codecs.exists() {
            command.arg("--file").arg(format!("{0}:{0}", codecs.display()));
        }
    }
    let session = command.args(["--", "work", "5"]).succeeds();
    assert_has(
        &session,
        &["Breakpoint 1, ", "in outer_function ()", "Hardware watchpoint 2", "New value = 2"],
    );
    assert_has(&session, &["getppid + ", "$1 = 1", "exited normally"]);
}

#[test]
fn perf_records_stacks_from_the_kernel_into_the_application() {
    let record = r#"sh -c 'perf record -g -e cpu-clock -F 2000 -o /data "$@" && perf script -i /data -F ip,sym' -"#;
    let mut command = run(probe(), "--memory 768M --program perf --program sh --under");
    let samples = command.args([record, "--", "work", "2000000"]).succeeds();
    let has_stack = |names: [&str; 2]| {
        samples.split("\n\n").any(|stack| names.iter().all(|name| stack.contains(name)))
    };
    assert!(
        has_stack(["sys_getppid", " getppid"]) || has_stack(["sys_getppid", " __getppid"]),
        "{samples:.2000}"
    );
    assert_has(&samples, &["inner_function"]);
}
