//! Today's tool and the last release's own, each on what the other has made.
//!
//! The application is the `journal` of tests/released, which fails unless it is in ring 0.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use crate::support::guests::Guests;
use crate::support::released::{RELEASE, copy_fixture, ps_row};
use crate::support::*;

/// The tool of the release, built from this repository's history.
static RELEASED_TOOL: LazyLock<PathBuf> = LazyLock::new(build_released_tool);

fn build_released_tool() -> PathBuf {
    // The folder lasts, and git gives each file the commit's time, so only the first run compiles.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{RELEASE}"));
    fs::create_dir_all(&folder).unwrap();

    let mut git = Command::new("git");
    git.current_dir(checkout()).args(["archive", RELEASE, "--output"]);
    let archived = git.arg(folder.join("source.tar")).output().unwrap();
    assert!(
        archived.status.success(),
        "this test needs commit {RELEASE}; in a shallow clone, `git fetch --unshallow` gets it\n{}",
        text(&archived.stderr)
    );

    let build = "mkdir -p source; tar -C source -xf source.tar; cd source
        cargo build --locked --package cargo-ukl --target-dir ../target";
    shell(&folder, build).succeeds();
    folder.join("target/debug/cargo-ukl")
}

/// The release's tool, in the folder of `guests` and with the same state as today's.
fn released_ukl(guests: &Guests, words: &str) -> Command {
    let mut command = Command::new(&*RELEASED_TOOL);
    command.args(words.split_whitespace()).stdin(Stdio::null());
    guests.in_folder(command)
}

/// A folder with the application in `journal`.
fn with_journal() -> Guests {
    let guests = Guests::new();
    copy_fixture("journal", &guests.folder.join("journal"), guests.port);
    guests
}

/// The words that start `bundle` as the guest `g`, to serve the journal on the volume `disk`.
fn serve_words(guests: &Guests, entry: &str) -> String {
    let detached = "run bundle --timeout 300 -d --name g --volume disk:/data --env WORD=flag";
    format!("{detached} --publish {}:7000 -- {entry} serve", guests.port)
}

/// The journal, as the guest sends it to a client of the published port.
fn served_journal(guests: &Guests) -> String {
    let stream = TcpStream::connect(("127.0.0.1", guests.port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    io::read_to_string(stream).unwrap()
}

/// What `ps` says of the guest `g`, when it has this status.
fn expected_row(guests: &Guests, status: &str) -> String {
    format!("{status} journal shortcut 0 127.0.0.1:{}:7000", guests.port)
}

#[test]
fn today_s_tool_runs_a_released_bundle_on_a_released_volume() {
    let guests = with_journal();
    guests.folder.write("entries", "copied in\n");
    for words in [
        "build journal --out bundle",
        "volume create disk --size 16M",
        "volume copy-in disk entries /journal",
        "run bundle --timeout 300 --volume disk:/data -- old",
    ] {
        released_ukl(&guests, words).succeeds();
    }

    let mut foreground = guests.ukl("run bundle --timeout 300 --volume disk:/data -- foreground");
    assert_eq!(foreground.succeeds(), "added an entry in ring 0\n");

    guests.ukl(&serve_words(&guests, "detached")).succeeds();
    guests.ukl("wait g").succeeds();
    let journal = "copied in\nold manifest\nforeground manifest\ndetached flag\n";
    assert_eq!(served_journal(&guests), journal);
    assert_eq!(guests.ukl("exec g cat /data/journal").succeeds(), journal);
    assert!(guests.counter("tcp_send") > 0);
    guests.ukl("stop g").succeeds();

    assert_has(&guests.ukl("inspect bundle").succeeds(), &["linux: 6.12", "CONFIG_UKL=y"]);
    guests.ukl("volume copy-out disk /journal out").succeeds();
    assert_eq!(fs::read_to_string(guests.folder.join("out")).unwrap(), journal);
    shell(guests.folder.path(), "e2fsck -fn disk").succeeds();
}

#[test]
fn today_s_tool_operates_a_guest_that_the_release_started() {
    let guests = with_journal();
    released_ukl(&guests, "build journal --out bundle").succeeds();
    released_ukl(&guests, "volume create disk --size 16M").succeeds();
    released_ukl(&guests, &serve_words(&guests, "old")).succeeds();

    guests.ukl("wait g").succeeds();
    assert_eq!(ps_row(&guests.ukl("ps").succeeds(), "g"), expected_row(&guests, "running"));
    assert_eq!(served_journal(&guests), "old flag\n");
    assert_eq!(guests.ukl("exec g cat /data/journal").succeeds(), "old flag\n");
    guests.ukl("exec g sh -c").arg("exit 7").exits(7);
    assert!(guests.counter("tcp_send") > 0);
    guests.ukl("rm g").refuses(&["in use"]);
    guests.ukl("volume grow disk --size 32M").refuses(&["in use"]);

    guests.ukl("stop g").succeeds();
    assert_eq!(ps_row(&guests.ukl("ps").succeeds(), "g"), expected_row(&guests, "exited 0"));
    assert_has(&guests.ukl("logs g").succeeds(), &["added an entry in ring 0", "stopping"]);
    assert_has(&guests.ukl("logs g --kernel").succeeds(), &["Linux version 6.12"]);
    guests.ukl("rm g").succeeds();
    guests.ukl("logs g").refuses(&["there is no guest named g"]);
}

/// This must hold for as long as today's bundles say that their format is 1.
#[test]
fn the_released_tool_runs_a_bundle_of_today_s() {
    let guests = with_journal();
    guests.ukl("build journal --out bundle").succeeds();
    guests.ukl("volume create disk --size 16M").succeeds();

    released_ukl(&guests, &serve_words(&guests, "new")).succeeds();
    released_ukl(&guests, "wait g").succeeds();
    assert_eq!(served_journal(&guests), "new flag\n");
    let counters = released_ukl(&guests, "exec g cat /proc/ukl").succeeds();
    assert!(counter(&counters, "tcp_send") > 0, "{counters}");
    released_ukl(&guests, "stop g").succeeds();
    let table = released_ukl(&guests, "ps").succeeds();
    assert_eq!(ps_row(&table, "g"), expected_row(&guests, "exited 0"));
}
