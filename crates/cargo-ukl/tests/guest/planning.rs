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
