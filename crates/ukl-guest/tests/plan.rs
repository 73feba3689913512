//! Which of flag, manifest and image decides each setting. Nothing is built or booted.
//!
//! After a deliberate change, `UPDATE_EXPECT=1 cargo test -p ukl-guest` rewrites the snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use expect_test::expect_file;
use serde_json::Value;
use ukl_bundle::{Accounts, Bundle, Defaults, HealthCheck, ImageSettings, Launch};
use ukl_guest::{Access, Addressing, Flags, Lease, Mapping, Plan, SharedFolder, resolve};
use ukl_host::{Cache, Silent};
use ukl_image::Tree;
use ukl_manifest::{Feature, GuestPath, Manifest, Mode, Restart, Run, Signal, Size, User};
use ukl_vm::Accel;

/// Every key of `[run]`.
const MANIFEST: &str = r#"
[run]
args = ["from-manifest"]
env = { ALL = "manifest", MANIFEST_AND_IMAGE = "manifest", MANIFEST = "manifest" }
workdir = "/manifest"
user = [2, 2]
memory = "200M"
cpus = 2
publish = ["2000:2"]
volumes = ["/data"]
startup = ["manifest's startup"]
setup = ["manifest's setup"]
beside = ["manifest's beside"]
sysctls = { net.core.somaxconn = 2 }
limits = { nofile = 2 }
stop-signal = "INT"
restart = "on-failure"
"#;

fn manifest() -> Run {
    Manifest::parse(MANIFEST.as_bytes()).unwrap().run
}

/// Every setting that an image has.
fn image() -> ImageSettings {
    let variables = ["ALL", "MANIFEST_AND_IMAGE", "IMAGE"];
    ImageSettings {
        launch: Launch {
            is_replaceable: false,
            command: vec!["/entrypoint.sh".into()],
            default_args: vec!["from-image".into()],
            launcher: true,
            health: Some(HealthCheck {
                command: vec!["/check".into()],
                interval: 1.0,
                timeout: 2.0,
                start_period: 3.0,
                retries: 4,
            }),
            volumes: Vec::new(),
            accounts: Accounts {
                passwd: "web:x:1:1\n".into(),
                group: "web:x:1:\ncerts:x:9:web\n".into(),
            },
        },
        env: variables.map(|name| (name.into(), "image".into())).into(),
        workdir: Some(PathBuf::from("/image").try_into().unwrap()),
        user: Some(User::Named("web".into())),
        stop_signal: Some(Signal(1)),
    }
}

/// A flag for every setting that has one.
fn flags() -> Flags {
    let lease = Lease {
        address: [192, 168, 3, 3].into(),
        prefix: 24,
        gateway: Some([192, 168, 3, 1].into()),
        dns: vec![[192, 168, 3, 2].into()],
    };
    Flags {
        args: vec!["from-flag".into()],
        under: Some("strace".into()),
        env: vec![("ALL".into(), "earlier flag".into()), ("ALL".into(), "flag".into())],
        user: Some(User::Named("3:3".into())),
        secrets: vec![mapping("key", "/run/secrets/key")],
        shares: vec![SharedFolder { mapping: mapping("site", "/srv"), read_only: true }],
        tty: true,
        stop_signal: Some(Signal(3)),
        setup: vec!["flag's setup".into()],
        beside: vec!["flag's beside".into()],
        programs: vec!["strace".into()],
        files: vec![mapping("file", "/etc/file")],
        volumes: vec![mapping("volume.img", "/data")],
        disks: vec![mapping("/dev/vda", "/disk")],
        publish: vec!["3000:3".parse().unwrap()],
        tap: Some("tap3".into()),
        network: Some(ukl_guest::Membership {
            network: "shop".parse().unwrap(),
            name: "till".parse().unwrap(),
        }),
        ip: Some(Addressing::Static(lease)),
        accel: Accel::Icount,
        cpus: 3.try_into().ok(),
        memory: Some(Size::mebibytes(300)),
        access: Access::Agent,
        terminal: true,
        restart: Some(Restart::Always),
        timeout: Some(Duration::from_millis(3500)),
        kernel_log: Some("kernel.log".into()),
        ..Flags::default()
    }
}

fn guest_path(path: &str) -> GuestPath {
    PathBuf::from(path).try_into().unwrap()
}

fn mapping(source: &str, target: &str) -> Mapping {
    Mapping { source: source.into(), target: guest_path(target) }
}

/// The plan of an application that has no settings of its own.
fn plan_of(flags: Flags) -> Plan {
    resolve(flags, Defaults::default()).unwrap()
}

fn settings(plan: &Plan) -> BTreeMap<String, Value> {
    serde_json::from_str(&plan.to_json().unwrap()).unwrap()
}

/// The plan from those of the three sources that `sources` names.
fn plan_from(sources: &str) -> Plan {
    let flags = if sources.contains("flag") { flags() } else { Flags::default() };
    let manifest = if sources.contains("manifest") { manifest() } else { Run::default() };
    let image = sources.contains("image").then(image);
    resolve(flags, Defaults::merge(manifest, image)).unwrap()
}

#[test]
fn a_flag_beats_the_manifest_which_beats_the_image() {
    let combinations = [
        "default",
        "image",
        "manifest",
        "manifest, image",
        "flag",
        "flag, image",
        "flag, manifest",
        "flag, manifest, image",
    ];
    let plans = combinations.map(|sources| settings(&plan_from(sources)));

    let mut table = String::new();
    for setting in plans[0].keys().filter(|key| *key != "version") {
        writeln!(table, "{setting}").unwrap();
        for (sources, plan) in combinations.iter().zip(&plans) {
            writeln!(table, "  {sources:<22} {}", plan[setting]).unwrap();
        }
        let is_covered = plans.iter().any(|plan| plan[setting] != plans[0][setting]);
        assert!(is_covered, "nothing here sets `{setting}`");
    }
    expect_file!["snapshots/precedence.txt"].assert_eq(&table);
}

#[test]
fn the_json_has_a_version_and_values_as_flags_take_them() {
    let json = plan_from("flag, manifest, image").to_json().unwrap();
    expect_file!["snapshots/plan.json"].assert_eq(&json);
}

#[test]
fn a_stored_bundle_gives_the_same_plan_as_its_application() {
    let defaults = Defaults::merge(manifest(), Some(image()));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("root.squashfs"), "").unwrap();
    let init = tempfile::NamedTempFile::new().unwrap();
    Bundle::new("/app".as_ref(), Mode::Shortcut, defaults.clone())
        .write(folder.path(), &Tree::default(), init.path())
        .unwrap();
    let cache_folder = tempfile::tempdir().unwrap();
    let cache = Cache::open_at(cache_folder.path(), &Silent).unwrap();
    let stored = Bundle::open(folder.path(), &cache).unwrap().defaults();

    for flags in [Flags::default(), flags()] {
        let of_bundle = resolve(flags.clone(), stored.clone()).unwrap();
        let of_application = resolve(flags, defaults.clone()).unwrap();
        assert_eq!(settings(&of_bundle), settings(&of_application));
    }
}

#[test]
fn a_tap_device_gets_its_address_by_dhcp_unless_told() {
    let plan = plan_of(Flags { tap: Some("tap0".into()), ..Flags::default() });
    assert_eq!(plan.ip, Some(Addressing::Dhcp));
}

#[test]
fn another_program_can_replace_the_entrypoint_and_the_manifests_arguments() {
    let flags =
        Flags { entrypoint: Some("/runner".into()), without_manifest_args: true, ..flags() };
    let plan = resolve(flags, Defaults::merge(manifest(), Some(image()))).unwrap();
    assert_eq!(plan.entrypoint, ["/runner".into()]);
    assert_eq!(plan.args, ["from-flag".into()]);
}

#[test]
fn bytes_that_are_not_utf8_are_kept_and_can_be_shown() {
    let latin1 = OsString::from_vec(b"caf\xe9".to_vec());
    let file = Mapping { source: latin1.clone().into(), target: guest_path("/file") };
    let plan =
        plan_of(Flags { args: vec![latin1.clone().into()], files: vec![file], ..Flags::default() });
    assert_eq!(plan.args, [latin1.into()]);
    assert_eq!(settings(&plan)["args"][0], "caf\u{fffd}");
    assert_eq!(settings(&plan)["files"][0]["source"], "caf\u{fffd}");
}

#[test]
fn contradictions_are_refused_by_name() {
    let refusal = |flags: Flags| {
        let plan = resolve(flags, Defaults::merge(manifest(), None)).unwrap();
        plan.check().err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert_eq!(refusal(flags()), "");
    assert_eq!(refusal(Flags { tap: None, ..flags() }), "--ip needs --tap");
    assert_eq!(refusal(Flags { tap: None, access: Access::Exported, ..flags() }), "");
    assert_eq!(
        refusal(Flags::default()),
        "the application keeps data in /data, which needs --volume IMAGE:/data"
    );
    assert_eq!(
        refusal(Flags { access: Access::Exported, ..Flags::default() }),
        "the application keeps data in /data, which needs --disk DEVICE:/data"
    );
    let volumes = vec![mapping("a.img", "/data"), mapping("b.img", "/data")];
    assert_eq!(
        refusal(Flags { volumes, ..flags() }),
        "two volumes or folders are mounted on /data"
    );
    assert_eq!(
        refusal(Flags { cpus: 65.try_into().ok(), ..flags() }),
        "a guest can have at most 64 CPUs"
    );
    let five = ["/data", "/b", "/c", "/d", "/e"].map(|target| mapping("a.img", target)).to_vec();
    assert_eq!(
        refusal(Flags { volumes: five.clone(), tap: None, ip: None, network: None, ..flags() }),
        ""
    );
    assert_eq!(
        refusal(Flags { volumes: five, ..flags() }),
        "a guest can have at most 5 volumes, less one for --tap and one for --network"
    );
}

#[test]
fn a_specialised_kernel_keeps_what_the_plan_uses() {
    let none = Flags::default;
    let cases = [
        (none(), None),
        (Flags { volumes: flags().volumes, ..none() }, Some(Feature::Volumes)),
        (Flags { disks: flags().disks, ..none() }, Some(Feature::Volumes)),
        (Flags { publish: flags().publish, ..none() }, Some(Feature::Network)),
        (Flags { tap: flags().tap, ..none() }, Some(Feature::Network)),
        (Flags { access: Access::Agent, ..none() }, Some(Feature::Network)),
        (Flags { under: flags().under, ..none() }, Some(Feature::Neighbours)),
        (Flags { beside: flags().beside, ..none() }, Some(Feature::Neighbours)),
    ];
    for (flags, feature) in cases {
        assert_eq!(
            plan_of(flags.clone()).features_to_keep(),
            BTreeSet::from_iter(feature),
            "{flags:?}"
        );
    }
}
