//! Debian's packages as roots: each server with nothing but its own arguments.

use std::fs;
use std::process::Command;

use crate::support::guests::Guests;
use crate::support::*;

/// Requires that the guest `name` has `program` in ring 0, and has served on the fast path.
#[track_caller]
fn assert_serves_in_ring0(guests: &Guests, name: &str, program: &str) {
    let log = guests.ukl(&format!("logs {name} --kernel")).succeeds();
    assert_has(&log, &[&format!("now running in ring 0: {program}\n")]);
    let counters = guests.ukl(&format!("exec {name} cat /proc/ukl")).succeeds();
    assert!(counter(&counters, "bypass") > 0 && counter(&counters, "tcp_send") > 0, "{counters}");
}

#[test]
fn the_postgresql_guide_gives_a_database_that_lasts() {
    let guests = Guests::new();
    let guide = guests.commands_of("postgresql.md");
    assert_eq!(guide.matches("cargo ukl").count(), 3);
    guests.shell(&guide).succeeds();
    let query = |sql: &str| {
        let address = format!("postgresql://postgres:secret@127.0.0.1:{}", guests.port);
        Command::new("psql").args([&address, "-qAtc", sql]).succeeds()
    };

    assert_eq!(query("select current_setting('server_encoding'), upper('été')"), "UTF8|ÉTÉ\n");
    let summer = "select timestamptz '2020-07-01 12:00Z' at time zone 'Europe/Paris'";
    assert_eq!(query(summer), "2020-07-01 14:00:00\n");
    guests.ukl("exec db pgbench -h localhost -U postgres -i postgres").succeeds();
    let report =
        guests.ukl("exec db pgbench -h localhost -U postgres -c 2 -t 50 postgres").succeeds();
    assert_has(&report, &["processed: 100/100", "failed transactions: 0"]);
    let compiled =
        query("set jit_above_cost = 0; explain analyze select sum(aid) from pgbench_accounts");
    assert_has(&compiled, &["JIT:", "Emission"]);
    assert_serves_in_ring0(&guests, "db", "postgres");

    guests.ukl("stop db").succeeds();
    assert_has(&guests.ukl("logs db").succeeds(), &["database system is shut down"]);
    guests.shell(guide.split_once('\n').unwrap().1).succeeds();
    assert_eq!(query("select count(*) from pgbench_history"), "100\n");
}

#[test]
fn nginx_stays_up_as_a_daemon_and_serves_tls_and_reloads() {
    let guests = Guests::new();
    guests.ukl("volume create disk --size 16M").succeeds();
    let setup = r#"cd /srv
        openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN=localhost -keyout key -out cert
        echo 'events {} http { server { listen 443 ssl; ssl_protocols TLSv1.2; ssl_certificate cert; ssl_certificate_key key;
            return 200 "first over $ssl_protocol"; } }' >conf"#;
    let words = format!("run --timeout 900 -d --name g deb:nginx --publish {}:443", guests.port);
    let mut start = guests.ukl(&words);
    start.args(["--volume", "disk:/srv", "--setup", setup, "--", "-c", "/srv/conf"]).succeeds();
    guests.ukl("wait g").succeeds();

    guests.folder.write("cert", guests.ukl("exec g cat /srv/cert").succeeds());
    let url = format!("https://localhost:{}/", guests.port);
    let page = || guests.shell(&format!("curl -4s -m 100 --cacert cert {url} || true")).succeeds();
    assert_eq!(page(), "first over TLSv1.2");
    guests.ukl("exec g sed -i s/first/second/ /srv/conf").succeeds();
    guests.ukl("exec g nginx -c /srv/conf -s reload").succeeds();
    eventually(|| page() == "second over TLSv1.2");
    assert_serves_in_ring0(&guests, "g", "nginx");

    // Its code is immutable, even for a call that would copy it up unchanged. The rest is not.
    let tamper = "for f in /usr/sbin/nginx /lib/x86_64-linux-gnu/libc.so.6 /bin/ls; do
        chown '' $f; chmod 777 $f; echo >>$f; rm $f; done 2>&1; echo >>/etc/issue";
    let refusals = guests.ukl("exec g sh -c").arg(tamper).succeeds();
    assert_eq!(refusals.matches("Operation not permitted").count(), 12, "{refusals}");

    guests.ukl("stop g").succeeds();
    assert_has(&guests.ukl("ps").succeeds(), &["exited 0"]);
}

#[test]
fn a_daemon_that_the_application_did_not_start_is_not_waited_for() {
    run("deb:nginx", "--setup nginx -- -t").succeeds();
}

#[test]
fn node_runs_a_child_process() {
    let script = "child_process.execSync('echo child; cat /proc/ukl').toString()";
    let output = run("deb:nodejs", "-- -p").arg(script).succeeds();
    assert!(output.starts_with("child\n") && counter(&output, "bypass") > 100, "{output}");
}

#[test]
fn numpy_matches_the_host_with_its_locales_and_time_zones() {
    let script = "import numpy, hashlib
matrix = numpy.random.default_rng(7).normal(size=(60, 60))
for result in matrix @ matrix, numpy.linalg.inv(matrix), numpy.fft.fft2(matrix).real:
    print(hashlib.sha256((result.round(6) + 0.0).tobytes()).hexdigest())";
    let on_host = Command::new("/usr/bin/python3").args(["-c", script]).succeeds();

    let surroundings = "import locale, time
locale.setlocale(locale.LC_ALL, '')
print(time.strftime('%B %H', time.localtime(6e6)))
print(open('/proc/ukl').read())";
    let mut command = run("deb:python3-numpy", "--env LANG=de_DE.UTF-8 --env TZ=Asia/Tokyo -- -c");
    let output = command.arg(format!("{script}\n{surroundings}")).succeeds();
    assert!(output.starts_with(&format!("{on_host}März 19\n")), "{on_host}{output}");
    assert!(counter(&output, "bypass") > 100, "{output}");
}

#[test]
fn java_serves_http() {
    let source = r#"public class Web { public static void main(String[] words) throws Exception {
        var server = com.sun.net.httpserver.HttpServer.create(new java.net.InetSocketAddress(80), 0);
        server.createContext("/", call -> {
            byte[] body = ("été " + call.getRequestURI()).getBytes();
            call.sendResponseHeaders(200, body.length);
            call.getResponseBody().write(body);
            call.close();
        });
        server.start();
    } }"#;
    let guests = Guests::new();
    guests.ukl("volume create disk --size 16M").succeeds();
    guests.folder.write("Web.java", source);
    guests.ukl("volume copy-in disk Web.java /").succeeds();
    guests.start(80, "deb:default-jre-headless --volume disk:/srv -- /srv/Web.java");
    assert_eq!(fetch(guests.port, "/page"), "été /page");
    assert_serves_in_ring0(&guests, "g", "java");
}

#[test]
fn a_manifest_s_packages_hold_the_application_or_surround_it() {
    let folder = Folder::new();
    folder.write("site/page", "mine\n");
    let common = "packages = [\"nginx\"]\n";
    let script = "id -un; cat /lib/site/page; exec cat /proc/ukl";
    let rest = "[files]\n\"/lib/site\" = \"site\"\n[run]\nuser = \"www-data\"\n";
    folder.write("ukl.toml", format!("{common}entrypoint = \"sh\"\n{rest}"));

    let bundle = folder.join("bundle");
    ukl("build").arg(folder.path()).arg("--out").arg(&bundle).succeeds();
    let output = run(&bundle, "-- -c").arg(script).succeeds();
    assert!(output.starts_with("www-data\nmine\n") && counter(&output, "bypass") > 0, "{output}");
    assert_eq!(
        run(folder.path(), "--mode linux -- -c").arg("cat /lib/site/page").succeeds(),
        "mine\n"
    );

    // The root's images and all the volumes that a guest can have do not fit a microVM.
    let mut crowded = run(&bundle, "");
    for name in ["a", "b", "c", "d", "e"] {
        ukl("volume create --size 4M").arg(folder.join(name)).succeeds();
        crowded.arg("--volume").arg(folder.mapping(name, &format!("/mnt/{name}")));
    }
    assert_eq!(crowded.args(["--", "-c", "grep -c ext4 /proc/mounts"]).succeeds(), "5\n");

    fs::copy(probe(), folder.join("probe.c")).unwrap();
    folder.write("ukl.toml", format!("{common}[build]\nsources = [\"probe.c\"]\n"));
    assert_has(
        &run(folder.path(), "-- cat /etc/nginx/nginx.conf").succeeds(),
        &["worker_processes"],
    );
}

#[test]
fn what_is_wrong_with_a_package_is_named() {
    run("deb:nginx;ls", "").refuses(&["`nginx;ls` is not a package name"]);
    run("deb:no-such-package", "").refuses(&["no-such-package"]);
    run("deb:nginx", "--entrypoint none").refuses(&["no program `none`"]);
    run("deb:nginx", "--user none").refuses(&["/etc/passwd has no `none`"]);

    let guests = Guests::new();
    guests.ukl("volume create disk --size 16M").succeeds();
    let mut hidden = guests.ukl("run deb:nginx --file /bin/sh:/lib/x/ --volume disk:/usr/lib/x");
    hidden.refuses(&["hides /usr/lib/x/sh"]);
}
