//! Language runtimes that compile code as they run, and collect garbage across threads.
//!
//! Each runs a server from the `runtimes` folder. It answers a line that holds a number N with the
//! sum of the first N squares, which it keeps in a linked list. It answers `ring` with its ring,
//! which it learns from a library that it has unpacked itself.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use crate::support::guests::Guests;
use crate::support::*;

const JDK: &str = "/usr/lib/jvm/java-17-openjdk-amd64";
const DOTNET_SDK: &str = "8.0.408";
const DOTNET_RUNTIME: &str = "8.0.15";

const CLIENTS: u64 = 4;
const REQUESTS_EACH: u64 = 25;

const RING_LIBRARY: &str = r#"
int ring(void) { int cs; __asm__("mov %%cs, %0" : "=r"(cs)); return cs & 3; }
int Java_Server_ring(void) { return ring(); }
"#;

struct Client(BufReader<TcpStream>);

impl Client {
    fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        Self(BufReader::new(stream))
    }

    fn ask(&mut self, request: &str) -> u64 {
        self.0.get_mut().write_all(format!("{request}\n").as_bytes()).unwrap();
        let mut reply = String::new();
        self.0.read_line(&mut reply).unwrap();
        reply.trim_end().parse().unwrap_or_else(|_| panic!("`{request}` got {reply:?}"))
    }
}

/// A guest whose server has started. It shows its output if the test fails.
struct Server(Guests);

impl Server {
    /// Runs the `compile` script in a folder that holds `source`, and which is /srv in the guest.
    /// `add_runtime` completes the `run` command.
    fn start(source: &str, compile: &str, add_runtime: impl FnOnce(&mut Command)) -> Self {
        let work = tempfile::tempdir().unwrap();
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/extended/runtimes");
        fs::copy(sources.join(source), work.path().join(source)).unwrap();
        fs::write(work.path().join("ring.c"), RING_LIBRARY).unwrap();
        shell(work.path(), "gcc -shared -fPIC ring.c -o ring.so").succeeds();
        shell(work.path(), compile).succeeds();

        let server = Self(Guests::new());
        let guests = &server.0;
        let mut run = guests.ukl("run --timeout 900 -d --name g --cpus 2 --memory 1G");
        run.arg(format!("--publish={}:7000", guests.port));
        run.arg(format!("--file={}:/srv", work.path().display()));
        add_runtime(&mut run);
        run.succeeds();
        guests.ukl("wait g --timeout 600").succeeds();
        server
    }

    fn connect(&self) -> Client {
        Client::connect(self.0.port)
    }

    /// Checks the replies to several clients at once, and that they came by the fast paths.
    fn check_replies(&self) {
        assert_eq!(self.connect().ask("ring"), 0);
        thread::scope(|scope| {
            for client_number in 0..CLIENTS {
                let mut client = self.connect();
                scope.spawn(move || {
                    for request in 0..REQUESTS_EACH {
                        let count = 10_000 + 100 * request + client_number;
                        let sum = count * (count + 1) * (2 * count + 1) / 6;
                        assert_eq!(client.ask(&count.to_string()), sum);
                    }
                });
            }
        });

        let counters = self.0.ukl("exec g cat /proc/ukl").succeeds();
        for name in ["bypass", "tcp_recv", "tcp_send"] {
            assert!(counter(&counters, name) >= CLIENTS * REQUESTS_EACH, "{name} in:\n{counters}");
        }
        for name in ["requests", "replies"] {
            assert!(counter(&counters, name) > 0, "{name} in:\n{counters}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking()
            && let Ok(logs) = self.0.ukl("logs g").output()
        {
            eprintln!("{}{}", text(&logs.stdout), text(&logs.stderr));
        }
    }
}

/// Gives the guest each of `names` in the host's `folder`, at the same path.
fn add_files(run: &mut Command, folder: &Path, names: &[&str]) {
    for name in names {
        run.arg(format!("--file={0}:{0}", folder.join(name).display()));
    }
}

/// The folder of .NET, which is installed from conda-forge the first time.
fn install_dotnet() -> PathBuf {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dotnet-{DOTNET_SDK}"));
    let finished = prefix.join("finished");
    if !finished.exists() {
        let mut install = Command::new("micromamba");
        install.args(["create", "--yes", "--override-channels", "--channel", "conda-forge"]);
        install.arg("--prefix").arg(&prefix).arg(format!("dotnet-sdk={DOTNET_SDK}"));
        install.arg(format!("dotnet-runtime={DOTNET_RUNTIME}"));
        let output = install.output().expect("this test needs micromamba on PATH, to install .NET");
        assert!(output.status.success(), "{install:?}\n{}", text(&output.stderr));
        fs::write(finished, "").unwrap();
    }
    prefix.join("lib/dotnet").canonicalize().unwrap()
}

#[test]
fn openjdk_serves_from_compiled_code() {
    let jdk = Path::new(JDK);
    let server = Server::start("Server.java", &format!("{JDK}/bin/javac Server.java"), |run| {
        run.arg(jdk.join("bin/java")).arg("--library").arg(jdk.join("lib/server/libjvm.so"));
        add_files(run, &jdk.join("lib"), &["jvm.cfg", "modules", "server/classes.jsa"]);
        let libraries = ["libextnet.so", "libjava.so", "libjimage.so", "libnet.so", "libnio.so"];
        add_files(run, &jdk.join("lib"), &libraries);
        add_files(run, jdk, &["conf"]);
        run.args(["--", "-XX:+UseG1GC", "-Xmn4m", "-Xlog:gc", "-XX:+PrintCompilation"]);
        // A request waits for the compiler, so that a slow host cannot finish without it.
        run.arg("-XX:CompileCommand=BackgroundCompilation,Server::sumOfSquares,false");
        run.args(["-cp", "/srv", "Server"]);
    });
    server.check_replies();

    // The 4 is the tier of the optimising compiler.
    server.0.ukl("stop g").succeeds();
    let output = server.0.ukl("logs g").succeeds();
    assert_has(&output, &["Pause Young", " 4       Server::sumOfSquares"]);
}

#[test]
fn dotnet_serves_from_compiled_code() {
    let dotnet = install_dotnet();
    let runtime = dotnet.join("shared/Microsoft.NETCore.App").join(DOTNET_RUNTIME);
    let configuration = serde_json::json!({ "runtimeOptions": {
        "framework": { "name": "Microsoft.NETCore.App", "version": DOTNET_RUNTIME },
    } });
    // The compiler alone, unlike `dotnet build`, looks for no packages.
    let compile = format!(
        r#"dotnet='{}'; export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
        printf -- '-r:"%s"\n' "$dotnet"/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll >references
        "$dotnet/dotnet" "$dotnet/sdk/{DOTNET_SDK}/Roslyn/bincore/csc.dll" -optimize @references Server.cs
        echo '{configuration}' >Server.runtimeconfig.json"#,
        dotnet.display()
    );

    let server = Server::start("Server.cs", &compile, |run| {
        run.arg(dotnet.join("dotnet")).arg("--library").arg(runtime.join("libcoreclr.so"));
        add_files(run, &dotnet, &["host", "shared"]);
        run.args(["--env", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1"]);
        run.args(["--env", "DOTNET_GCgen0size=400000", "--", "/srv/Server.exe"]);
    });
    server.check_replies();

    let mut client = server.connect();
    assert!(client.ask("collections") > 0 && client.ask("compiled") > 0);
}
