//! The installed tool, on a project that knows nothing of ukl.

use std::fs;

use crate::support::guests::Guests;
use crate::support::*;

/// Each tool is built from a copy, which is gone before it runs.
const INSTALL: &str = r#"
mkdir copy; git -C "$0" ls-files -z | tar -C "$0" --null -T - -c | tar -C copy -x
export CARGO_TARGET_DIR="$PWD/target"
(cd copy; git init -q; git add -A; git -c user.name=test -c user.email=test@example.org commit -qm copy)
cargo install -q --debug --locked --git "file://$PWD/copy" --root from-git cargo-ukl

(cd copy; cargo package -q --workspace --no-verify)
mkdir crates; for crate in target/package/*.crate; do tar -C crates -xf "$crate"; done
for crate in crates/ukl-*; do name=${crate#*/}; echo "patch.crates-io.${name%-*}.path = '$PWD/$crate'"; done >patches.toml
rm -rf copy
cargo install -q --debug --config patches.toml --path crates/cargo-ukl-* --root from-crates
rm -rf crates target; unset CARGO_TARGET_DIR
for root in from-git from-crates; do $root/bin/cargo-ukl run hello --timeout 300; $root/bin/cargo-ukl build echo; done
"#;

#[test]
fn it_runs_when_installed_from_git_or_from_its_crates() {
    let folder = tempfile::tempdir().unwrap();
    let output = shell(folder.path(), INSTALL).arg(checkout()).succeeds();
    assert_eq!(output.matches("Hello from ring 0").count(), 2);
}

const MANIFEST: &str = r#"
package = { name = "shop", edition = "2024" }
build-dependencies.cc = "1"
dependencies.axum = { version = "0.8", default-features = false, features = ["http1", "tokio"] }
dependencies.tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
"#;

const SERVER: &str = r#"
use axum::{Router, routing::get};
unsafe extern "C" { safe fn ring() -> i32; }

#[inline(never)]
fn price() -> i32 { (0..300_000).map(|_| ring()).sum::<i32>() + 42 }

async fn broken() -> String { panic!("a handler's panic") }

#[tokio::main]
async fn main() {
    let app = Router::new().route("/", get(async || price().to_string())).route("/broken", get(broken));
    axum::serve(tokio::net::TcpListener::bind("0.0.0.0:80").await.unwrap(), app).await.unwrap();
}

#[test]
fn it_is_in_ring_0() { assert_eq!(ring(), 0) }
"#;

#[test]
fn an_untouched_axum_project_with_c_in_it_runs_tests_debugs_and_profiles() {
    let guests = Guests::new();
    let project = tempfile::tempdir().unwrap();
    fs::create_dir(project.path().join("src")).unwrap();
    for (name, text) in [
        ("Cargo.toml", MANIFEST),
        ("build.rs", r#"fn main() { cc::Build::new().file("ring.c").compile("ring") }"#),
        (
            "ring.c",
            r#"int ring(void) { int cs; __asm__("mov %%cs, %0" : "=r"(cs)); return cs & 3; }"#,
        ),
        ("src/main.rs", SERVER),
    ] {
        fs::write(project.path().join(name), text).unwrap();
    }
    let port = guests.port;
    guests.start(80, project.path().to_str().unwrap());
    assert_eq!(["/", "/broken", "/"].map(|path| fetch(port, path)), ["42", "", "42"]);
    guests.ukl("stop g").succeeds();
    assert_has(&guests.ukl("logs g").succeeds(), &["a handler's panic"]);

    let script = format!(
        "ask='curl -s -m 200 --retry 200 --retry-delay 1 --retry-all-errors http://127.0.0.1:{port}/'
        flags='--timeout 300 --publish {port}:80'
        cargo ukl test --timeout 300
        cargo ukl profile $flags --load \"for n in \\$(seq 40); do $ask; done\"; grep -o shop::price flamegraph.svg
        $ask & client=$!; trap 'kill $client' EXIT
        cargo ukl debug $flags --batch --ex 'break shop::price' --ex continue"
    );
    let output = shell(project.path(), &script).succeeds();
    assert_has(
        &output,
        &["it_is_in_ring_0 ... ok", "\nshop::price\n", "shop::price () at src/main.rs"],
    );
}
