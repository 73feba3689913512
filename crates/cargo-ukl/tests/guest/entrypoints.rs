//! Images that start as the official ones do, and what they find around them.

use serde_json::json;

use crate::support::guests::Guests;
use crate::support::image::{MAKE_ROOT, SERVER};
use crate::support::*;

/// setpriv keeps its capabilities until its exec, so `env` makes it as gosu is.
const AS_WEB: &str = "setpriv --reuid web --regid web --init-groups env";

fn with_image(script: &str, config: serde_json::Value) -> Guests {
    let guests = Guests::new();
    guests.folder.make_image(script, config);
    guests
}

#[test]
fn the_server_behind_an_entrypoint_is_in_ring_0_and_a_stranger_s_is_not() {
    let script = "printf '#!/bin/sh\\neval \"$HOW\"\\n' >bin/entry; chmod +x bin/entry";
    let guests = with_image(script, json!({ "Entrypoint": ["entry"], "Cmd": ["server"] }));
    let start = |flags: &str, how: &str| {
        let mut run = guests.ukl(&format!("run --timeout 300 image.tar {flags} --env"));
        run.arg(format!("HOW={how}")).succeeds()
    };
    let (ours, ordinary) = ("ring 0 as 33:33,44,33\n", "ring 3 as 33:33,44,33\n");

    assert_eq!(start("", &format!("exec {AS_WEB} server")), ours);
    assert_eq!(start("--mode linux", &format!("exec {AS_WEB} server")), ordinary);
    assert_eq!(start("", &format!("exec {AS_WEB} sh -c 'env server & wait'")), ours);
    assert_eq!(start("--user web", "env server; true"), ours);
    assert_eq!(start("--user web:logs", "exec server"), "ring 0 as 33:44,44\n");

    assert_eq!(start("", &format!("{AS_WEB} server; true")), ordinary);
    assert_eq!(start("--user web", "setpriv --no-new-privs env server; true"), ordinary);
    assert_eq!(start("--user web", "cp /bin/server /tmp; exec /tmp/server"), ordinary);
    // The loan ends with the launcher, and once that has become the application.
    let late = "(while [ -d /proc/$$ ]; do sleep 0.1; done; env server) & exit 1";
    let mut run = guests.ukl("run --timeout 300 image.tar --user web --env");
    assert_eq!(text(&run.arg(format!("HOW=trap '' TERM; {late}")).exits(1).stdout), ordinary);
    let later = "(until [ /proc/$$/exe -ef /bin/server ]; do sleep 0.1; done; sleep 1; env server
        kill -QUIT $$) & exec server wait";
    assert_has(&start("--user web", later), &[ours, ordinary]);
}

#[test]
fn any_user_finds_what_a_container_has() {
    let script = "ln -s /none etc/resolv.conf; : >etc/hosts; echo builder >etc/hostname
        echo 'int n;' | gcc -shared -xc - -o add-on.node
        mkdir capable; cp bin/busybox capable/grep; setcap cap_net_raw=ep capable/grep";
    let guests = with_image(script, json!({ "User": "web", "Cmd": ["server", "/add-on.node"] }));
    let run = |words: &str| guests.ukl(&format!("run --timeout 300 image.tar {words}"));
    assert_eq!(run("").succeeds(), "ring 0 as 33:33,44,33\nloaded\n");
    assert_has(&run("-- /etc/passwd").succeeds(), &["ring 0", "/etc/passwd: "]);

    let look = r#"set -e; httpd -p 80 -h /etc; wget -qO- localhost/hostname >/dev/shm/name
        [ "$(cat /dev/shm/name)" = "$HOSTNAME" ]; echo >/dev/stderr
        grep -c "$(hostname)" /etc/hosts >/dev/stdout; grep -c nameserver /etc/resolv.conf
        /capable/grep CapEff /proc/self/status"#;
    for mode in ["linux", "shortcut"] {
        let found = run(&format!("--mode {mode} -- sh -c")).arg(look).succeeds();
        assert_eq!(found, "1\n1\nCapEff:\t0000000000002000\n");
    }
}

#[test]
fn a_new_volume_gets_the_image_s_files_once() {
    let script =
        "mkdir -p data/sub; echo first >data/sub/file; chown -R 33:44 data; chmod 750 data";
    let guests = with_image(script, json!({ "Volumes": { "/data": {} }, "Cmd": ["true"] }));
    let warning = text(&guests.ukl("run --timeout 300 image.tar").exits(0).stderr);
    assert_has(&warning, &["keeps data in /data"]);

    guests.ukl("volume create disk --size 16M").succeeds();
    let script = "stat -c %u:%g:%a /data; ls /data; cat /data/sub/file; echo mine >/data/sub/file";
    let mut run = guests.ukl("run --timeout 300 image.tar --volume disk:/data -- sh -c");
    assert_eq!(run.arg(script).succeeds(), "33:44:750\nsub\nfirst\n");
    assert_has(&run.succeeds(), &["mine\n"]);
}

#[test]
fn a_volume_that_was_too_small_is_filled_once_it_has_grown() {
    let script = "mkdir data; for name in a b c; do seq 300000 >data/$name; done; ln -s data link";
    let guests = with_image(script, json!({}));
    guests.ukl("volume create disk --size 4M").succeeds();
    let words = "run --timeout 300 image.tar --volume disk:/data";
    guests.ukl(&format!("{words} --secret make:/link/key")).refuses(&["hides /data/key"]);

    let mut run = guests.ukl(&format!("{words} -- sh -c"));
    run.arg("cat /data/* | wc -l").refuses(&["cannot fill", "No space"]);
    guests.ukl("volume grow disk --size 32M").succeeds();
    assert_eq!(run.succeeds(), "900000\n");
}

#[test]
fn the_command_may_come_from_a_shared_folder() {
    let guests = with_image("", json!({ "WorkingDir": "/app", "Cmd": ["./start"] }));
    let script = "mkdir app; printf '#!/bin/sh\\necho mine' >app/start; chmod +x app/start
        cargo ukl run --timeout 300 image.tar --share app:/app";
    assert_eq!(guests.shell(script).succeeds(), "mine\n");
}

#[test]
fn a_dockerfile_s_health_check_and_stop_signal_apply() {
    let guests = Guests::new();
    let folder = tempfile::tempdir().unwrap();
    let dockerfile = "FROM scratch\nCOPY root /\nSTOPSIGNAL SIGQUIT\nCMD exec server wait
        HEALTHCHECK --interval=1s --start-period=600s CMD cat /tmp/well\n";
    std::fs::write(folder.path().join("Dockerfile"), dockerfile).unwrap();
    std::fs::write(folder.path().join("server.c"), SERVER).unwrap();
    shell(folder.path(), MAKE_ROOT).succeeds();
    let store = tempfile::tempdir().unwrap();
    let at = store.path().display();
    let settings = format!("[storage]\ndriver='vfs'\ngraphroot='{at}/a'\nrunroot='{at}/b'");

    let mut run = guests.ukl("run --timeout 900 -d --name g");
    run.env("CONTAINERS_STORAGE_CONF", guests.folder.write("storage.conf", settings));
    run.env("BUILDAH_ISOLATION", "chroot").arg(folder.path()).succeeds();
    guests.ukl("wait g --timeout 1").exits(124);
    assert_eq!(guests.status()["health"], "starting");

    guests.ukl("exec g touch /tmp/well").succeeds();
    guests.ukl("wait g").succeeds();
    assert_has(&guests.ukl("ps").succeeds(), &["(server in ring 0, healthy)"]);
    assert_has(&guests.ukl("stats g").succeeds(), &["ring0    server\n"]);

    guests.ukl("exec g rm /tmp/well").succeeds();
    eventually(|| guests.status()["health"] == "unhealthy");
    guests.ukl("wait g").refuses(&["g is unhealthy"]);
    guests.ukl("stop g").succeeds();
    assert_has(&guests.ukl("logs g").succeeds(), &["ring 0", "/tmp/well", "signal 3\n"]);
    assert_eq!(guests.status()["exit_status"], 0);
}

#[test]
fn an_image_may_be_larger_than_the_memory() {
    let guests = with_image("seq 30000000 >large; md5sum large >sum", json!({}));
    let mut run = guests.ukl("run --timeout 300 image.tar --memory 64M --entrypoint md5sum");
    assert_eq!(run.args(["--", "-c", "/sum"]).succeeds(), "large: OK\n");
}
