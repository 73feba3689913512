//! The bundled servers, with real clients.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

struct Server {
    guest: Running,
    port: u16,
}

impl Server {
    fn start(app: &str, guest_port: u16, words: &[&str]) -> Self {
        let port = free_port();
        let mut command = run(app, &format!("--publish {port}:{guest_port} --beside"));
        Self { guest: Running::start(command.arg(COUNTERS).args(words)), port }
    }

    /// Sends `request`, closes our half, and returns all that comes back.
    fn exchange(&self, request: &[u8]) -> Vec<u8> {
        let mut reply = Vec::new();
        let Ok(mut stream) = TcpStream::connect(("127.0.0.1", self.port)) else { return reply };
        stream.set_read_timeout(Some(Duration::from_secs(200))).unwrap();
        let mut writer = stream.try_clone().unwrap();
        thread::scope(|scope| {
            scope.spawn(move || {
                writer.write_all(request)?;
                writer.shutdown(Shutdown::Write)
            });
            let _ = stream.read_to_end(&mut reply);
        });
        reply
    }

    /// Stops it, and returns its standard error, which ends with its counters.
    fn stop(mut self) -> String {
        self.guest.signal(Signal::TERM);
        let Ending { status, stderr, .. } = self.guest.finish();
        assert!(
            matches!(status, Some(0 | 143)) && !stderr.contains("kernel reported"),
            "{status:?}: {stderr}"
        );
        stderr
    }

    fn redis(&self, tool: &str, words: &str) -> Command {
        let mut command = Command::new(tool);
        command.args(["-p", &self.port.to_string()]).args(words.split(' '));
        command
    }
}

#[test]
fn redis_serves_in_every_mode_on_the_path_that_it_names() {
    for mode in MODES {
        let mut server = Server::start("redis", 6379, &["--mode", mode, "--memory", "128M"]);
        server.guest.expect_line("Ready to accept connections");
        assert_has(
            &server.redis("redis-benchmark", "-c 50 -n 2000 -t incr --csv").succeeds(),
            &["INCR"],
        );
        let script = "return(redis.call('get','counter:__rand_int__')+1)";
        assert_eq!(server.redis("redis-cli", &format!("eval {script} 0")).succeeds(), "2001\n");
        assert_has(
            &server.redis("redis-cli", "info memory").succeeds(),
            &["mem_allocator:jemalloc"],
        );

        let counters = server.stop();
        assert_eq!(counter(&counters, "batched") > 100, mode == "shortcut");
        let took_full_entry = counter(&counters, "full") > 3900;
        let took_bypass = counter(&counters, "bypass") > 3900;
        let went_straight_to_tcp =
            counter(&counters, "tcp_recv") > 1950 && counter(&counters, "tcp_send") > 1950;
        assert_eq!(took_full_entry, mode == "base", "{mode}");
        assert_eq!(took_bypass, mode == "bypass" || mode == "shortcut", "{mode}");
        assert_eq!(went_straight_to_tcp, mode == "shortcut", "{mode}");
    }
}

#[test]
fn qemu_accepts_a_burst_of_connections() {
    let mut server = Server::start("echo", 7000, &[]);
    server.guest.expect_line("Echoing");
    // With QEMU stopped, only the backlog can complete a connection.
    send_signal(server.guest.qemu(), Signal::STOP);
    let address = SocketAddr::from(([127, 0, 0, 1], server.port));
    let mut connections = Vec::new();
    for _ in 0..100 {
        match TcpStream::connect_timeout(&address, Duration::from_secs(20)) {
            Ok(connection) => connections.push(connection),
            Err(_) => break,
        }
    }
    assert_eq!(connections.len(), 100);
}

#[test]
fn a_snapshot_under_write_load_is_whole() {
    let folder = Folder::new();
    ukl("volume create --size 64M").arg(folder.join("disk")).succeeds();
    let volume = folder.mapping("disk", "/data");
    let mut server = Server::start(
        "redis",
        6379,
        &["--volume", &volume, "--memory", "128M", "--", "--save", ""],
    );
    server.guest.expect_line("Ready to accept connections");
    let fill = "for i = 1, 20000 do redis.call('set', 'fixed:' .. i, i) end";
    server.redis("redis-cli", "eval").args([fill, "0"]).succeeds();

    let load =
        Running::start(&mut server.redis("redis-benchmark", "-c 20 -l -r 5000 -d 100 -t set -q"));
    eventually(|| {
        server.redis("redis-cli", "dbsize").succeeds().trim().parse::<u32>().unwrap() > 20_200
    });
    server.redis("redis-cli", "bgsave").succeeds();
    server.guest.expect_line("Background saving terminated with success");
    drop(load);
    assert!(counter(&server.stop(), "tcp_recv") > 200);

    let snapshot =
        run(probe(), "--volume").args([&volume, "--", "cat", "/data/dump.rdb"]).exits(0).stdout;
    let report = Command::new("redis-check-rdb").arg(folder.write("dump.rdb", snapshot)).succeeds();
    let keys = report.lines().find_map(|line| {
        line.strip_prefix("[info] ")?.strip_suffix(" keys read")?.parse::<u32>().ok()
    });
    assert!(report.contains("RDB looks OK") && keys > Some(20_200), "{report}");
}

#[test]
fn the_echo_servers_return_every_byte() {
    let bytes: Vec<u8> = (0..2_000_000u32).map(|index| (index % 251) as u8).collect();
    for (app, mode, line) in [
        ("echo", "shortcut", "sends went direct"),
        ("echo", "linux", "; 0 sends went direct"),
        ("kernel-loop", "shortcut", "Echoed 2000000 bytes in the kernel"),
        ("kernel-loop", "linux", "Echoed 2000000 bytes in ring 3"),
    ] {
        let mut server = Server::start(app, 7000, &["--mode", mode]);
        server.guest.expect_line("Echoing");
        assert!(server.exchange(&bytes) == bytes, "{app} in {mode} mode");
        server.guest.expect_line(line);
        assert_eq!(counter(&server.stop(), "tcp_send") > 0, app == "echo" && mode == "shortcut");
    }
}

#[test]
fn memcached_serves_on_four_threads() {
    let server = Server::start("memcached", 11211, &["--cpus", "2"]);
    eventually(|| server.exchange(b"version\r\n").starts_with(b"VERSION"));
    assert_has(&text(&server.exchange(b"stats\r\n")), &["STAT threads 4\r\n"]);
    thread::scope(|scope| {
        for client in 0..8 {
            let server = &server;
            scope.spawn(move || {
                let value = client.to_string().repeat(50_000);
                let request = format!("set k{client} 0 0 50000\r\n{value}\r\nget k{client}\r\n");
                let expected = format!("STORED\r\nVALUE k{client} 0 50000\r\n{value}\r\nEND\r\n");
                assert!(text(&server.exchange(request.as_bytes())) == expected);
            });
        }
    });
    assert!(counter(&server.stop(), "tcp_send") >= 8);
}

#[test]
fn an_unmodified_tokio_server_takes_the_shortcuts() {
    let mut server = Server::start("tokio", 7000, &["--cpus", "2"]);
    server.guest.expect_line("Listening");
    assert_eq!(text(&server.exchange("quiet\n".repeat(500).as_bytes())), "QUIET\n".repeat(500));
    assert!(counter(&server.stop(), "tcp_send") > 450);
}

#[test]
fn axum_serves_on_the_shortcuts() {
    let mut server = Server::start("axum", 8080, &[]);
    server.guest.expect_line("Listening");
    let folder = Folder::new();
    let body = "0123456789".repeat(100_000);
    let curl = |path: &str| {
        let url = format!("http://127.0.0.1:{}{path}", server.port);
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-m", "200", &url]);
        curl
    };
    assert_eq!(curl("/").succeeds(), "Hello from shortcut mode\n");
    let upload = format!("@{}", folder.write("body", &body).display());
    assert!(curl("/echo").arg("--data-binary").arg(upload).succeeds() == body);
    let counters = server.stop();
    assert!(counter(&counters, "tcp_send") >= 2 && counter(&counters, "tcp_recv") >= 2);
}
