//! Other people's programs, from source and prebuilt.

use std::fs;

use serde_json::Value;

use crate::support::guests::Guests;
use crate::support::*;

const GO_SERVER: &str = r#"package main
import ("fmt"; "net/http"; "runtime")
func main() {
	http.ListenAndServe(":80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runtime.GC()
		fmt.Fprint(w, "go", r.URL.Path)
	}))
}"#;

const NGINX: &str =
    "daemon off; worker_processes 2; user nobody nogroup; pid /run/nginx.pid; error_log stderr;
events {} http { access_log off; server { listen 80; return 200 'first'; } }";

const PYTHON: &str = "import hashlib, json, os, sqlite3, threading
thread = threading.Thread(target=lambda: print(sqlite3.connect(':memory:').execute('select 6 * 7').fetchone()))
thread.start(); thread.join(); os.waitpid(os.fork() or os._exit(0), 0)
print(json.dumps(hashlib.sha256(b'').hexdigest()[:8]), open('/proc/ukl').read())";

/// Runs `work` on the server `app`, first as it is and then under strace, and checks that
/// `analyze` has listed every call that it made.
fn serve(guests: &Guests, app: &str, port: u16, words: &str, work: impl Fn()) {
    guests.start(port, &format!("{app} {words}"));
    work();
    assert!(guests.counter("bypass") > 20 && guests.counter("tcp_recv") > 0);
    guests.ukl("stop g").succeeds();

    guests.ukl("rm g").succeeds();
    let mut traced = guests.ukl(&format!(
        "run --timeout 300 -d --name g --publish {}:{port} --program strace",
        guests.port
    ));
    traced.args(["--under", "strace -f -D", app]).args(words.split_whitespace()).succeeds();
    guests.ukl("wait g").succeeds();
    work();
    guests.ukl("stop g").succeeds();
    assert_analysed(guests, app, &guests.ukl("logs g").succeeds());
}

/// The names of the system calls in strace's output, in order.
fn traced_calls(trace: &str) -> Vec<&str> {
    let is_name_character = |character| matches!(character, 'a'..='z' | '0'..='9' | '_');
    let mut calls = Vec::new();
    for line in trace.lines() {
        // A call's line is `name(arguments) = result`, perhaps after `[pid N] `.
        let Some((head, _)) = line.split_once('(') else { continue };
        let name = head.rsplit("] ").next().unwrap();
        if !name.is_empty() && name.chars().all(is_name_character) {
            calls.push(name);
        }
    }
    calls
}

/// Requires `analyze` to list, for the application in `words`, every call that `trace` shows.
fn assert_analysed(guests: &Guests, words: &str, trace: &str) {
    let report: Value =
        serde_json::from_str(&guests.ukl(&format!("analyze --json {words}")).succeeds()).unwrap();
    let listed = report["calls"].as_array().unwrap();
    // The first exec is strace's, and the kernel makes up restart_syscall.
    let seen: Vec<_> =
        traced_calls(trace).into_iter().filter(|&call| call != "restart_syscall").skip(1).collect();
    let missed: Vec<_> = seen.iter().filter(|&&call| !listed.contains(&call.into())).collect();
    assert!(seen.len() > 50 && missed.is_empty(), "{missed:?} of {}", seen.len());
}

#[test]
fn a_static_go_server_runs() {
    let guests = Guests::new();
    let work = tempfile::tempdir().unwrap();
    fs::write(work.path().join("main.go"), GO_SERVER).unwrap();
    shell(work.path(), r#"CGO_ENABLED=0 go build -ldflags=-s -o "$0" main.go"#)
        .arg(guests.folder.join("server"))
        .succeeds();
    serve(&guests, "./server", 80, "--cpus 2", || {
        for page in 0..20 {
            assert_eq!(fetch(guests.port, &format!("/{page}")), format!("go/{page}"));
        }
    });
}

#[test]
fn debian_s_nginx_and_redis_run() {
    let guests = Guests::new();
    // Installing the packages would start their services.
    let unpack = "apt-get download -q nginx; dpkg-deb -x nginx_*.deb .; mkdir empty; ln -s /usr/bin/redis-check-rdb redis-server";
    shell(guests.folder.path(), unpack).succeeds();
    guests.folder.write("nginx.conf", NGINX);
    let words = "--file nginx.conf:/etc/nginx/nginx.conf --file empty:/var/lib/nginx --file empty:/var/log/nginx";
    serve(&guests, "usr/sbin/nginx", 80, words, || {
        assert_eq!(fetch(guests.port, "/"), "first");
        guests.ukl("exec g sed -i s/first/second/ /etc/nginx/nginx.conf").succeeds();
        guests.ukl("exec g sh -c").arg("kill -HUP $UKL_APP_PID").succeeds();
        eventually(|| fetch(guests.port, "/") == "second");
    });
    serve(&guests, "./redis-server", 6379, "-- --protected-mode no", || {
        assert_eq!(guests.redis("incr n"), "1")
    });
}

#[test]
fn debian_s_python_runs() {
    let guests = Guests::new();
    let app = "/usr/bin/python3 --library /usr/lib/python3.11/lib-dynload";
    let words = format!(
        "run --timeout 300 {app} --memory 768M --file /usr/lib/python3.11:/usr/lib/python3.11"
    );
    let output = guests.ukl(&words).args(["--", "-c", PYTHON]).succeeds();
    assert_has(&output, &["(42,)", "\"e3b0c442\""]);
    assert!(counter(&output, "bypass") > 200);
    let traced = guests
        .ukl(&words)
        .args(["--program", "strace", "--under", "strace -f", "--", "-c", PYTHON])
        .exits(0);
    assert_analysed(&guests, app, &text(&traced.stderr));
}

#[test]
fn sqlite_and_lua_build_from_their_own_sources() {
    let folder = Folder::new();
    let sqlite = "source.apt = 'sqlite3'
        build.script = ['./configure --disable-shared --disable-tcl --disable-readline CFLAGS=-O0', 'make sqlite3']
        build.output = 'sqlite3'";
    let query = "create table t(n); insert into t values (20), (22); select sum(n) from t";
    let answer = run(folder.write("sqlite.toml", sqlite), "--under")
        .args([THEN_COUNTERS, "--", "/tmp/db", query])
        .succeeds();
    assert!(answer.starts_with("42\n") && counter(&answer, "bypass") > 20, "{answer}");

    // Debian's patches replace Lua's own Makefile, so they come off first.
    let lua = "source.apt = 'lua5.4'
        build.script = [
            'for name in $(tac debian/patches/series); do patch -R -p1 <debian/patches/$name; done',
            'make posix CC=$CC',
        ]
        build.output = 'src/lua'";
    let script = "print(select(2, pcall(error, 6 * 7))) print(io.open('/proc/ukl'):read('a'))";
    let answer = run(folder.write("lua.toml", lua), "-- -e").arg(script).succeeds();
    assert!(answer.starts_with("42\n") && counter(&answer, "bypass") > 0, "{answer}");
}
