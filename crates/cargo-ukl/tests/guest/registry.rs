//! `docker://`, against Debian's docker-registry on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use serde_json::json;

use crate::support::guests::Guests;
use crate::support::*;

/// `user:right` and `user:wrong`, in base 64.
const RIGHT: &str = "dXNlcjpyaWdodA==";
const WRONG: &str = "dXNlcjp3cm9uZw==";

/// A registry that asks for a password, and has an image that nobody has pulled yet.
struct Registry {
    guests: Guests,
    host: String,
    server: std::process::Child,
}

impl Registry {
    fn new() -> Self {
        let guests = Guests::new();
        let host = format!("127.0.0.1:{}", guests.port);
        let config = json!({ "Cmd": ["server"], "Healthcheck": { "Test": ["CMD", "true"] } });
        guests.folder.make_image("head -c 300000 /dev/urandom >unique", config);
        guests.shell("htpasswd -Bbc passwords user right").succeeds();
        let settings = json!({
            "version": "0.1",
            "storage": { "filesystem": { "rootdirectory": "store" } },
            "http": { "addr": host },
            "auth": { "htpasswd": { "realm": "test", "path": "passwords" } },
        });
        guests.folder.write("settings", settings.to_string());
        let mut serve = guests.in_folder(Command::new("docker-registry"));
        serve.args(["serve", "settings"]).stdout(Stdio::null()).stderr(Stdio::null());

        let registry = Self { server: serve.spawn().unwrap(), guests, host };
        eventually(|| TcpStream::connect(&registry.host).is_ok());
        registry.push("docker-archive:image.tar", "app:1");
        registry
    }

    /// Returns the digest of the manifest.
    fn push(&self, source: &str, name: &str) -> String {
        let copy =
            "skopeo copy -q --dest-tls-verify=false --dest-creds user:right --digestfile sum";
        self.guests
            .shell(&format!("{copy} {source} docker://{}/{name}; cat sum", self.host))
            .succeeds()
    }

    /// `run`, with `credentials` in Docker's file.
    fn run(&self, host: &str, name: &str, credentials: &str) -> Command {
        let config = json!({ "auths": { host: { "auth": credentials } } });
        self.guests.folder.write("docker/config.json", config.to_string());
        let mut run = self.guests.ukl(&format!("run --timeout 300 docker://{host}/{name}"));
        run.env("DOCKER_CONFIG", self.guests.folder.join("docker")).env("no_proxy", "*");
        run
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Stands before a registry as the public ones' servers do, and asks for a token.
#[derive(Default)]
struct Front {
    cuts_layers: AtomicBool,
    layers_sent: AtomicUsize,
}

impl Front {
    /// Returns its address.
    fn serve(self: &Arc<Self>, registry: &str) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (front, registry) = (self.clone(), registry.to_owned());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let _ = front.answer(client, &registry);
            }
        });
        address
    }

    fn answer(&self, mut client: TcpStream, registry: &str) -> std::io::Result<()> {
        let mut reader = BufReader::new(&client);
        // The first try is with TLS.
        if reader.fill_buf()?.first() != Some(&b'G') {
            return client.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\n");
        }
        let lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let request: String = lines.map(|line| line + "\r\n").collect();
        if request.starts_with("GET /token") && request.contains(RIGHT) {
            return client.write_all(b"HTTP/1.0 200 OK\r\n\r\n{\"token\": \"pass\"}");
        }
        if !request.contains("Bearer pass") {
            let challenge = format!("Bearer realm=\"http://{}/token\"", client.local_addr()?);
            return write!(client, "HTTP/1.0 401 No\r\nWww-Authenticate: {challenge}\r\n\r\n");
        }

        let mut server = TcpStream::connect(registry)?;
        let request = request.replace("Bearer pass", &format!("Basic {RIGHT}"));
        write!(server, "{request}Connection: close\r\n\r\n")?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply)?;
        if reply.len() > 100_000 {
            self.layers_sent.fetch_add(1, SeqCst);
            if self.cuts_layers.load(SeqCst) {
                reply.truncate(50_000);
            }
        }
        client.write_all(&reply)
    }
}

#[test]
fn a_pull_names_what_is_wrong_and_the_next_one_works() {
    let registry = Registry::new();
    let run = |name: &str, credentials| registry.run(&registry.host, name, credentials);
    run("app:1", WRONG).refuses(&["has refused the"]);
    run("app:2", RIGHT).refuses(&["no such image"]);

    let largest = "ls -S $(find store -name data) | head -1";
    let layer = registry.guests.folder.join(registry.guests.shell(largest).succeeds().trim());
    let whole = fs::read(&layer).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.len() / 2] ^= 1;
    fs::write(&layer, damaged).unwrap();
    run("app:1", RIGHT).refuses(&["the download is corrupt"]);
    fs::write(&layer, whole).unwrap();
    assert_eq!(run("app:1", RIGHT).succeeds(), "ring 0 as 0:0\n");
    assert_has(&run("app:1 --dry-run", WRONG).succeeds(), &["\"health\": {"]);

    let digest = registry.push("docker-archive:image.tar", "app:1");
    assert_eq!(run(&format!("app@{digest}"), RIGHT).succeeds(), "ring 0 as 0:0\n");

    let foreign = "skopeo copy -q docker-archive:image.tar oci:arm:1
        umoci config --image arm:1 --architecture arm64";
    registry.guests.shell(foreign).succeeds();
    registry.push("oci:arm:1", "app:1");
    run("app:1 --pull", RIGHT).refuses(&["linux/arm64"]);
}

#[test]
fn a_pull_takes_a_token_and_tries_again_and_keeps_its_layers() {
    let registry = Registry::new();
    let front = Arc::new(Front::default());
    let host = front.serve(&registry.host);
    registry.run(&host, "app:1", WRONG).refuses(&["has refused the name or the password"]);

    front.cuts_layers.store(true, SeqCst);
    registry.run(&host, "app:1", RIGHT).refuses(&["the download was cut off"]);
    assert!(front.layers_sent.swap(0, SeqCst) > 1);

    front.cuts_layers.store(false, SeqCst);
    registry.push("docker-archive:image.tar", "app:other");
    for name in ["app:1", "app:other"] {
        assert_eq!(registry.run(&host, name, RIGHT).succeeds(), "ring 0 as 0:0\n");
    }
    assert_eq!(front.layers_sent.load(SeqCst), 1);
}
