//! Prebuilt executables: those that ukl did not compile.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::support::guests::Guests;
use crate::support::*;

const PROGRAM: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>
int ring(void);
int main(int argc, char **argv)
{
	for (int i = 0; i < 500; i++)
		getppid();
	printf("ring %d, %s\n", ring(), argc < 2 || dlopen(argv[1], RTLD_NOW) ? "loaded" : dlerror());
}
"#;

const LIBRARY: &str =
    r#"int ring(void) { int cs; __asm__("mov %%cs, %0" : "=r"(cs)); return cs & 3; }"#;

fn dynamic_program() -> Folder {
    let folder = Folder::new();
    folder.write("main.c", PROGRAM);
    folder.write("ring.c", LIBRARY);
    let script =
        "mkdir lib; gcc -shared -fPIC ring.c -o lib/libring.so; cp lib/libring.so plugin.so
        gcc -s main.c -Llib -lring '-Wl,-rpath,$ORIGIN/lib' -o app";
    shell(folder.path(), script).succeeds();
    folder
}

#[test]
fn a_dynamic_executable_runs_with_its_libraries() {
    let folder = dynamic_program();
    let app = folder.join("app");
    let plugin = folder.join("plugin.so");
    assert_eq!(run(&app, "--mode linux").succeeds(), "ring 3, loaded\n");
    let output = run(&app, "--library").arg(&plugin).arg("--").arg(&plugin).exits(0);
    assert_eq!(text(&output.stdout), "ring 0, loaded\n");
    assert_has(&text(&output.stderr), &["sites go to the gate"]);

    let mut outside = run(&app, "--file");
    outside.args([&folder.mapping("plugin.so", "/plugin.so"), "--", "/plugin.so"]);
    assert_eq!(outside.succeeds(), "ring 0, loaded\n");

    // The shell shares the rewritten C library, in ring 3.
    let tamper = r#"sh -c '"$0"; echo >>"${0%/*}/lib/libring.so"; while read l; do echo $l; done </proc/ukl'"#;
    let output = run(&app, "--program sh --under").arg(tamper).exits(0);
    assert!(counter(&text(&output.stdout), "bypass") > 450);
    assert_has(&text(&output.stderr), &["libring.so: Operation not permitted"]);

    std::fs::remove_file(folder.join("lib/libring.so")).unwrap();
    run(&app, "").refuses(&["needs the library libring.so"]);
}

#[test]
fn musl_programs_run_static_or_dynamic() {
    let folder = dynamic_program();
    let script =
        "musl-gcc -s main.c ring.c -o dynamic; musl-gcc -s -static main.c ring.c -o static";
    shell(folder.path(), script).succeeds();
    for name in ["static", "dynamic"] {
        let mut command = run(folder.join(name), "--under");
        let output = command.arg(THEN_COUNTERS).succeeds();
        assert!(
            output.starts_with("ring 0") && counter(&output, "bypass") > 450,
            "{name}: {output}"
        );
    }
}

#[test]
fn a_cancellation_is_seen_at_each_instruction_before_a_rewritten_call() {
    let folder = Folder::new();
    folder.write("main.c", include_str!("cancellations.c"));
    shell(folder.path(), "musl-gcc -O2 -static main.c -o musl; gcc -O2 main.c -o glibc").succeeds();
    for name in ["musl", "glibc"] {
        let program = folder.join(name);
        assert_eq!(run(&program, "--mode linux").succeeds(), "ring 3: cancelled at each step\n");
        let output = run(&program, "--under").arg(THEN_COUNTERS).succeeds();
        assert!(output.starts_with("ring 0: cancelled at each step\n"), "{name}: {output}");
        assert!(counter(&output, "bypass") > 450, "{name}: {output}");
    }
}

#[test]
fn debian_s_own_redis_serves_on_the_shortcuts() {
    let guests = Guests::new();
    // They are one file, which looks at its name.
    symlink("/usr/bin/redis-check-rdb", guests.folder.join("redis-server")).unwrap();
    guests.start(6379, "./redis-server -- --protected-mode no");
    assert_eq!([guests.redis("incrby n 41"), guests.redis("incr n")], ["41", "42"]);
    guests.redis("bgsave");
    eventually(|| guests.redis("info persistence").contains("rdb_changes_since_last_save:0"));
    assert!(guests.counter("tcp_recv") >= 3);
}

#[test]
fn most_of_glibc_is_rewritten_and_its_unknown_calls_are_reported() {
    let report: Value = serde_json::from_str(&ukl("analyze --json /bin/sh").succeeds()).unwrap();
    let mut files = report["files"].as_array().unwrap().iter();
    let libc = files.find(|file| file["path"].as_str().unwrap().ends_with("/libc.so.6")).unwrap();
    let sites = libc["sites"].as_array().unwrap();
    let count = |key: &str| sites.iter().filter(|site| site[key] == true).count();
    let rewritten = count("rewritten");
    let total = sites.len();
    assert!(total > 400 && rewritten * 10 >= total * 9, "{rewritten} of {total}");
    // One of them is syscall(3).
    let unknown = count("unknown");
    assert!((1..20).contains(&unknown), "{unknown}");
}
