//! `run --dry-run`, which shows the plan that the command line and the manifest make.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const MANIFEST: &str = "
build.sources = ['does-not-compile.c']
run.args = ['first']
run.env = { KEPT = 'manifest', REPLACED = 'manifest' }
run.memory = '1 GiB'
run.cpus = 2
";

/// A project that cannot be built.
fn project() -> Folder {
    let folder = Folder::new();
    folder.write("does-not-compile.c", "#error");
    folder.write("ukl.toml", MANIFEST);
    folder
}

/// The dry run, on a host that has neither a compiler nor QEMU.
fn dry_run(project: &Folder, words: &str) -> Command {
    let mut command = ukl(&format!("run --dry-run --accel tcg {words}"));
    command.current_dir(project.path()).env("PATH", "/nonexistent");
    command.env("UKL_STATE_DIR", project.join("state"));
    command
}

fn plan(command: &mut Command) -> Value {
    serde_json::from_str(&command.succeeds()).unwrap()
}

#[test]
fn a_dry_run_prints_the_plan_and_touches_nothing() {
    let project = project();
    let log = project.write("log", "an earlier run");
    let words = "--cpus 4 --env REPLACED=flag --volume none.img:/data --kernel-log log -- second";
    let plan = plan(&mut dry_run(&project, words));

    assert_eq!(plan["version"], 1);
    assert_eq!(plan["args"], json!(["first", "second"]));
    assert_eq!(plan["env"], json!({ "KEPT": "manifest", "REPLACED": "flag" }));
    assert_eq!(plan["memory"], "1G");
    assert_eq!(plan["cpus"], 4);
    assert_eq!(plan["volumes"], json!([{ "source": "none.img", "target": "/data" }]));
    assert_eq!(std::fs::read_to_string(log).unwrap(), "an earlier run");
}

#[test]
fn a_detached_dry_run_leaves_no_record() {
    let project = project();
    let plan = plan(&mut dry_run(&project, "--detach --name g --restart always"));
    assert_eq!(plan["access"], "agent");
    assert_eq!(plan["restart"], "always");
    assert!(!project.join("state").exists());
}

#[test]
fn a_dry_run_refuses_what_a_run_would() {
    dry_run(&project(), "--ip dhcp").refuses(&["--ip needs --tap"]);
}

#[test]
fn env_files_are_read_as_docker_reads_them() {
    let project = project();
    let lines = [
        "REPLACED=file",
        "  # COMMENT=1",
        "",
        "\tAS_IT_IS= \"a=b\" $HOME # no comment ",
        "EMPTY=",
        "FROM_HOST",
        "NOT_ON_HOST",
        "LATER_FILE=first",
        "FLAG=file",
    ];
    project.write("second.env", "LATER_FILE=second");
    let expected = json!({
        "KEPT": "manifest",
        "REPLACED": "file",
        "AS_IT_IS": " \"a=b\" $HOME # no comment ",
        "EMPTY": "",
        "FROM_HOST": "host",
        "LATER_FILE": "second",
        "FLAG": "flag",
    });
    let words = "--env FLAG=flag --env-file first.env --env-file second.env";
    let from_windows = format!("\u{feff}{}\r\n", lines.join("\r\n"));
    for text in [lines.join("\n"), from_windows] {
        project.write("first.env", text);
        assert_eq!(plan(dry_run(&project, words).env("FROM_HOST", "host"))["env"], expected);
    }
}

#[test]
fn a_bad_env_file_is_named_with_its_line_but_not_its_secret() {
    let project = project();
    dry_run(&project, "--env-file bad.env").refuses(&["cannot read bad.env"]);
    let mistakes: [(&[u8], &[&str]); 5] = [
        (b"A=1\nexport B=secret", &["line 2 of bad.env", "no `export`"]),
        (b"B = secret", &["line 1 of bad.env", "white space"]),
        (b"\n\n=secret", &["line 3 of bad.env", "no name"]),
        (b"B\0=\0secret", &["line 1 of bad.env", "UTF-8"]),
        (b"B=secret\xe9", &["bad.env", "UTF-8"]),
    ];
    for (content, parts) in mistakes {
        project.write("bad.env", content);
        let message = dry_run(&project, "--env-file bad.env").refuses(parts);
        assert!(!message.contains("secret"), "{message}");
    }
}
