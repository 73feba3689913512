//! Today's tool takes what the last release wrote or accepted, unchanged.
//!
//! The files are in tests/released. Each program there fails unless it is in ring 0.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::thread;

use crate::support::guests::Guests;
use crate::support::released::{copy_fixture, fixture, ps_row};
use crate::support::*;

/// A folder that holds a copy of the fixture `name`.
fn with_fixture(name: &str) -> Guests {
    let guests = Guests::new();
    copy_fixture(name, guests.folder.path(), guests.port);
    guests
}

#[test]
fn a_c_program_works_with_today_s_header_and_with_the_released_one() {
    let guests = with_fixture("c");
    for manifest in ["ukl.toml", "released-header.toml"] {
        let output = run(guests.folder.join(manifest), "").succeeds();
        assert_eq!(output, "the C interface works in ring 0\n", "{manifest}");
    }
}

#[test]
fn a_rust_program_works_with_today_s_crate() {
    // Cargo cannot build under a path with a colon.
    let project = tempfile::tempdir().unwrap();
    copy_fixture("rust", project.path(), 0);
    // The workspace's versions of the dependencies are on this machine already.
    fs::copy(checkout().join("Cargo.lock"), project.path().join("Cargo.lock")).unwrap();
    assert_eq!(run(project.path(), "").succeeds(), "the Rust interface works in ring 0\n");
}

#[test]
fn a_manifest_s_keys_mean_what_they_did() {
    let guests = with_fixture("manifest");
    guests.ukl("run --timeout 300").refuses(&["needs --volume IMAGE:/data"]);
    guests.ukl("volume create disk --size 16M").succeeds();

    let mut command = guests.ukl("run --timeout 300 --volume disk:/data --");
    let mut guest = Running::start(command.arg("from the command line"));
    guest.expect_line("listening");
    let published = ("127.0.0.1", guests.port);
    let mut stream = TcpStream::connect(published).unwrap();
    stream.write_all(b"ping").unwrap();
    UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"pong", published).unwrap();

    let ending = guest.finish();
    assert_eq!(ending.status, Some(0), "{}", ending.stderr);
    assert_eq!(ending.stdout, fs::read_to_string(fixture("manifest/report.txt")).unwrap());
}

#[test]
fn a_manifest_for_a_prebuilt_executable_works_and_proc_ukl_keeps_its_names() {
    let guests = with_fixture("prebuilt");
    shell(guests.folder.path(), ". ./make.sh").succeeds();
    let counters = run(guests.folder.path(), "--").arg(guests.folder.join("plugin.so")).succeeds();
    assert!(counter(&counters, "bypass") > 450, "{counters}");

    let names: Vec<_> = counters.lines().filter_map(|line| line.split(' ').next()).collect();
    for name in fs::read_to_string(fixture("prebuilt/proc-ukl-names.txt")).unwrap().lines() {
        assert!(names.contains(&name), "`{name}` is not in:\n{counters}");
    }
}

/// `analyze` reads and checks a manifest as `build` does, but builds no kernel.
#[test]
fn the_keys_that_need_a_download_or_another_kernel_are_accepted() {
    let guests = with_fixture("manifest");
    for manifest in ["apt.toml", "url.toml"] {
        let report = guests.ukl("analyze --source source").arg(manifest).succeeds();
        assert_has(&report, &["exit_group"]);
    }

    let guests = with_fixture("prebuilt");
    shell(guests.folder.path(), ". ./make.sh").succeeds();
    assert_has(&guests.ukl("analyze other-kernel.toml").succeeds(), &["getppid"]);
}

#[test]
fn a_volume_is_read_written_and_grown_and_stays_clean() {
    let guests = with_fixture("volume");
    let folder = &guests.folder;
    shell(folder.path(), ". ./make.sh").succeeds();
    let volume = folder.mapping("disk", "/data");
    let numbers = fs::read(folder.join("numbers")).unwrap();

    let read = run(probe(), "--volume").args([&volume, "--", "cat", "/data/link"]).exits(0);
    assert!(read.stdout == numbers);
    run(fixture("journal"), "--volume").args([&volume, "--", "new"]).succeeds();
    shell(folder.path(), "e2fsck -fn disk").succeeds();
    let journal = shell(folder.path(), "debugfs -R 'cat journal' disk").succeeds();
    assert_eq!(journal, "an old entry\nnew manifest\n");

    guests.ukl("volume grow disk --size 32M").succeeds();
    guests.ukl("volume copy-in disk journal /folder/more").succeeds();
    guests.ukl("volume copy-out disk /folder out").succeeds();
    assert!(fs::read(folder.join("out/numbers")).unwrap() == numbers);
    assert_eq!(fs::read_to_string(folder.join("out/more")).unwrap(), "an old entry\n");
    shell(folder.path(), "e2fsck -fn disk").succeeds();
}

/// What `ps` says of the recorded guest, after its status.
const RECORDED: &str = "journal shortcut 0 127.0.0.1:47000:7000 127.0.0.1:47053:53/udp";

/// The byte on the control socket that asks the release's supervisor to stop its guest.
const STOP: u8 = 1;

/// The folder of the guest `old`, as the release left it in one phase.
struct Record {
    guests: Guests,
    folder: PathBuf,
    state: PathBuf,
}

impl Record {
    fn new(phase: &str) -> Self {
        let guests = Guests::new();
        let folder = guests.folder.join("state/guests/old");
        let state = fixture(&format!("state/{phase}.json"));
        fs::create_dir_all(&folder).unwrap();
        fs::copy(&state, folder.join("state.json")).unwrap();
        for log in ["output.log", "kernel.log"] {
            fs::copy(fixture("state").join(log), folder.join(log)).unwrap();
        }
        Self { guests, folder, state }
    }

    /// Requires `ps` to give this status, `logs` to print the logs, and neither to change anything.
    #[track_caller]
    fn assert_reads_as(&self, status: &str) {
        let table = self.guests.ukl("ps").succeeds();
        assert_eq!(ps_row(&table, "old"), format!("{status} {RECORDED}"));
        for (words, log) in [("logs old", "output.log"), ("logs old --kernel", "kernel.log")] {
            let expected = fs::read_to_string(fixture("state").join(log)).unwrap();
            assert_eq!(self.guests.ukl(words).succeeds(), expected);
        }
        self.assert_unchanged();
    }

    #[track_caller]
    fn assert_unchanged(&self) {
        let now = fs::read_to_string(self.folder.join("state.json")).unwrap();
        assert_eq!(now, fs::read_to_string(&self.state).unwrap());
    }

    #[track_caller]
    fn assert_removable(&self) {
        self.guests.ukl("rm old").succeeds();
        assert!(!self.folder.exists());
    }
}

#[test]
fn the_record_of_a_guest_that_exited_is_read_and_removed() {
    let record = Record::new("exited");
    record.guests.ukl("stop old").succeeds();
    record.assert_reads_as("exited 0");
    record.assert_removable();
}

#[test]
fn the_record_of_a_guest_that_lost_its_supervisor_is_read_and_removed() {
    for phase in ["booting", "running"] {
        let record = Record::new(phase);
        record.guests.ukl("stop old").refuses(&["old is not running", "supervisor was killed"]);
        record.assert_reads_as("lost");
        record.assert_removable();
    }
}

/// The test plays the release's supervisor, which locks the folder and listens on a socket in it.
#[test]
fn the_record_of_a_live_guest_is_read_and_its_supervisor_is_told_to_stop() {
    for phase in ["booting", "running"] {
        let record = Record::new(phase);
        let lock = File::open(&record.folder).unwrap();
        lock.lock().unwrap();
        let control = UnixListener::bind(record.folder.join("control")).unwrap();
        record.guests.ukl("rm old").refuses(&["in use"]);
        record.assert_reads_as(phase);

        let state_path = record.folder.join("state.json");
        let supervisor = thread::spawn(move || {
            let (mut client, _) = control.accept().unwrap();
            let mut order = [0];
            client.read_exact(&mut order).unwrap();
            fs::copy(fixture("state/exited.json"), state_path).unwrap();
            lock.unlock().unwrap();
            order
        });
        record.guests.ukl("stop old").succeeds();
        assert_eq!(supervisor.join().unwrap(), [STOP]);
        record.assert_removable();
    }
}
