//! The `container` image under containerd, and the manifests for Kubernetes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::report;
use crate::support::guests::Guests;
use crate::support::*;

/// A validator from PyPI, which has the schemas of Kubernetes's API, and the version to hold to.
const VALIDATOR: &str = "kubernetes-validate==1.37.0";
const KUBERNETES: &str = "1.34";

const MANIFEST: &str = r#"
version = 1
name = "report"
[build]
sources = ["report.c"]
[run]
publish = ["8000:7000"]
"#;

const CONTAINERD_CONFIG: &str = r#"
version = 2
root = "/run/containerd-root"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
"#;

/// In mount, network and process namespaces of its own, so this containerd meets no other, and
/// everything ends with the script. The container's cgroups are made below the test's own.
const UNDER_CONTAINERD: &str = r#"
mount -t tmpfs tmpfs /run; ip link set lo up
containerd --config containerd.toml 2>containerd.log &
until ctr version >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
tar -C out -c . | ctr images import --snapshotter native --base-name localhost/report - >&2

ctr run --rm --snapshotter native --cgroup '' --net-host localhost/report:latest report \
    "$@" >output & container=$!
until grep -qs listening output; do kill -0 $container; sleep 0.1; done
curl -s -m 100 telnet://127.0.0.1:7000
ctr tasks kill --signal TERM report
wait $container || echo "status $?"
cat output
"#;

#[test]
fn the_self_contained_image_serves_under_containerd_and_stops_on_sigterm() {
    assert!(rustix::process::geteuid().is_root(), "containerd needs root");
    let folder = report::folder();
    folder.write("containerd.toml", CONTAINERD_CONFIG);
    folder.write("ukl.toml", MANIFEST);
    ukl("export . --format container --out out").current_dir(folder.path()).succeeds();

    // ctr replaces an image's entrypoint with the arguments, where Kubernetes adds them to it.
    let image = shell(folder.path(), "skopeo inspect --config oci:out:latest").succeeds();
    let image: serde_json::Value = serde_json::from_str(&image).unwrap();
    let entrypoint = image["config"]["Entrypoint"].as_array().unwrap();

    let isolated = r#"timeout --signal KILL 300 \
        unshare --mount --net --pid --mount-proc --kill-child sh -ec "$0" sh "$@""#;
    let mut script = shell(folder.path(), isolated);
    script.arg(UNDER_CONTAINERD).args(entrypoint.iter().map(|word| word.as_str().unwrap()));
    script.args(["--timeout=200", "--", "two words", "serve"]);
    assert_has(&script.succeeds(), &["served from ring 0\nstatus 7\n", "argument [two words]"]);
}

#[test]
fn the_image_of_a_snapshot_has_its_bundle_and_not_its_memory() {
    let guests = Guests::new();
    guests.start(6379, "redis");
    guests.ukl("snapshot g --out saved --stop").succeeds();
    guests.ukl("export saved --format container --out out").succeeds();

    // The largest blob is the layer.
    let list = "cd out/blobs/sha256; tar -tf $(ls -S | head -1)";
    let names = shell(guests.folder.path(), list).succeeds();
    assert_has(&names, &["bundle/vmlinux"]);
    assert!(!names.contains("bundle/machine") && !names.contains("snapshot.json"), "{names}");
}

/// Installs the validator, once, and returns its folder.
fn install_validator() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(VALIDATOR);
    let finished = folder.join("finished");
    if !finished.exists() {
        Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder).succeeds();
        Command::new(folder.join("bin/pip")).args(["install", VALIDATOR]).succeeds();
        fs::write(finished, "").unwrap();
    }
    folder
}

#[test]
fn the_kubernetes_manifests_fit_the_api_s_schema() {
    let validator = install_validator().join("bin/kubernetes-validate");
    let validate = |manifest: &Path| {
        let mut command = Command::new(&validator);
        command.args(["--strict", "--kubernetes-version", KUBERNETES]).arg(manifest);
        command
    };

    let folder = Folder::new();
    let manifests: Vec<_> = fs::read_dir(checkout().join("docs/kubernetes")).unwrap().collect();
    assert!(!manifests.is_empty());
    for entry in manifests {
        let path = entry.unwrap().path();
        let manifest = fs::read_to_string(&path).unwrap();
        // An object of a kind that the validator does not know only gets a warning.
        let verdicts = validate(&path).succeeds();
        let objects = manifest.matches("\nkind: ").count();
        assert_eq!(verdicts.matches("passed for resource").count(), objects, "{verdicts}");

        let misspelt = folder.write("misspelt.yaml", manifest.replace("resources:", "resorces:"));
        assert_has(&text(&validate(&misspelt).exits(1).stdout), &["resorces"]);
    }
}
