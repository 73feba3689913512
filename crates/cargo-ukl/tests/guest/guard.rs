//! The guard that keeps another user's code out of ring 0, and lets the application's own in.

use crate::support::*;

/// The lines that guard.c prints after its first.
const ATTEMPTS: usize = 46;

const BUILD: &str = "gcc -Wall -Werror guard.c -o app; mkdir open
    gcc -shared -fPIC answer.c -o answer.so; gcc -shared -nostdlib data.c -o no-code.so
    chmod 755 app *.so";

/// A program that starts itself through the shell, as PostgreSQL's `initdb` does.
const STARTS_ITSELF: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
	int cs;
	__asm__("mov %%cs, %0" : "=r"(cs));
	dprintf(STDOUT_FILENO, "user %d in ring %d\n", getuid(), cs & 3);
	setenv("SELF", argv[0], 1);
	return argc == 1 && system("\"$SELF\" child && strace -o /tmp/trace \"$SELF\" traced");
}
"#;

#[test]
fn an_application_maps_its_own_files_as_code_and_no_other_user_s() {
    let folder = Folder::new();
    folder.write("guard.c", include_str!("guard.c"));
    folder.write("answer.c", "int answer(void) { return 42; }");
    folder.write("data.c", "int answer = 42;");
    shell(folder.path(), BUILD).succeeds();

    // Linux loads every one of them, which shows that each refusal is the guard's.
    for (mode, ring, strangers) in [("shortcut", 0, "refused"), ("linux", 3, "loaded")] {
        let mut guest = run(folder.join("app"), "--env LD_LIBRARY_PATH=/open --mode");
        guest.args([mode, "--file", &folder.mapping("app", "/ordinary")]);
        for name in ["answer.so", "no-code.so", "open"] {
            guest.args(["--file", &folder.mapping(name, &format!("/{name}"))]);
        }
        let output = guest.succeeds();

        let (first_line, attempts) = output.split_once('\n').unwrap();
        assert_eq!(first_line, format!("ring {ring}"));
        assert_eq!(attempts.lines().count(), ATTEMPTS, "{output}");
        for attempt in attempts.lines() {
            let expected = if attempt.starts_with("stranger's") { strangers } else { "loaded" };
            assert!(attempt.ends_with(expected), "in {mode} mode, {attempt}\n\n{output}");
        }
    }
}

#[test]
fn an_application_that_is_not_root_starts_itself_through_a_shell() {
    let folder = Folder::new();
    folder.write("main.c", STARTS_ITSELF);
    shell(folder.path(), "gcc main.c -o prebuilt").succeeds();

    for build in ["sources = ['main.c']", "executable = 'prebuilt'"] {
        let manifest = format!("name = 'app'\nrun.user = [33, 33]\nbuild.{build}");
        let manifest = folder.write("ukl.toml", manifest);
        let output = run(manifest, "--program /bin/sh --program strace").succeeds();
        assert_eq!(output, "user 33 in ring 0\nuser 33 in ring 3\nuser 33 in ring 3\n", "{build}");
    }
}
