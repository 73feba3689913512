//! However a run ends, its volume is clean and its file is whole, or the message says otherwise.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::guests::Guests;
use crate::support::*;

const WRITTEN: &str = "written in ring 0";
const NOT_SYNCED: &str = "the volumes were not synced";

/// A new volume, and writer.c to run on it.
struct Writer(Guests);

impl Writer {
    fn new() -> Self {
        let guests = Guests::new();
        guests.ukl("volume create disk --size 32M").succeeds();
        Self(guests)
    }

    fn run(&self, words: &str) -> Command {
        let mut command = self.0.ukl("run --volume disk:/data");
        if !words.contains("--timeout") {
            command.args(["--timeout", "300"]);
        }
        command.arg(guest_source("writer.c")).args(words.split(' '));
        command
    }

    fn start(&self, words: &str) -> Running {
        let mut running = Running::start(&mut self.run(words));
        running.expect_line(WRITTEN);
        running
    }

    fn detach(&self, how: &str) {
        self.run(&format!("-d --name g -- {how}")).succeeds();
        eventually(|| self.0.ukl("logs g").succeeds().contains(WRITTEN));
    }

    /// Neither command replays the journal, so this shows what init has left.
    fn is_clean_and_whole(&self) -> bool {
        let header = self.0.shell("dumpe2fs -h disk || true").succeeds();
        let expected: String = (0..100_000).map(|number| format!("{number}\n")).collect();
        let content = self.0.shell("debugfs -R 'cat /file' disk").succeeds();
        !header.contains("needs_recovery") && content == expected
    }

    #[track_caller]
    fn assert_kept(&self) {
        assert!(self.is_clean_and_whole());
        self.0.shell("e2fsck -fn disk").succeeds();
    }
}

#[test]
fn the_application_ends_the_run() {
    for (how, status, message) in [
        ("exit", 0, ""),
        ("crash", 134, "killed by SIGABRT"),
        ("poweroff", 0, "powered the guest off"),
        ("reboot", 129, "asked to reboot"),
    ] {
        let writer = Writer::new();
        let output = writer.run(&format!("-- {how}")).exits(status);
        assert_has(&text(&output.stdout), &[WRITTEN]);
        assert_has(&text(&output.stderr), &[message]);
        writer.assert_kept();
    }
}

#[test]
fn a_signal_to_the_tool_and_its_machine_at_once_is_a_clean_stop() {
    for (signal, status) in [(Signal::TERM, 143), (Signal::INT, 130), (Signal::HUP, 143)] {
        let writer = Writer::new();
        let mut guest = writer.start("-- wait");
        send_signal(guest.qemu(), signal);
        guest.signal(signal);
        let ending = guest.finish();
        assert_eq!(ending.status, Some(status));
        assert_has(&ending.stderr, &["writer was killed by"]);
        writer.assert_kept();
    }
}

#[test]
fn other_signals_reach_the_application_and_a_forced_stop_syncs() {
    let writer = Writer::new();
    let mut guest = writer.start("-- stubborn");
    for signal in [Signal::USR1, Signal::QUIT, Signal::USR2, Signal::USR1, Signal::TERM] {
        send_signal(guest.qemu(), signal);
        guest.signal(signal);
        guest.expect_line(&format!("got {}", signal.as_raw()));
    }
    guest.signal(Signal::TERM);
    let ending = guest.finish();
    assert_eq!(ending.status, Some(143));
    assert_has(&ending.stderr, &["stopped by force"]);
    writer.assert_kept();
}

#[test]
fn syncing_never_waits_for_output() {
    // Both streams are one pipe, so the tool's own messages stall too.
    let stalled = |writer: &Writer, words| {
        let (reader, pipe) = std::io::pipe().unwrap();
        let mut command = writer.run(words);
        let child = command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
        eventually(|| writer.is_clean_and_whole());
        (child, reader)
    };

    let writer = Writer::new();
    let (mut child, reader) = stalled(&writer, "--timeout 15 -- flood");
    assert_has(&std::io::read_to_string(reader).unwrap(), &[WRITTEN, "timed out"]);
    assert_eq!(child.wait().unwrap().code(), Some(124));
    writer.assert_kept();

    let writer = Writer::new();
    let (mut child, reader) = stalled(&writer, "-- burst");
    assert!(std::io::read_to_string(reader).unwrap().ends_with("the end\n"));
    assert_eq!(child.wait().unwrap().code(), Some(0));

    // A run that is stopped returns, though its reader never comes back.
    let writer = Writer::new();
    let mut guest = writer.start("-- flood");
    guest.signal(Signal::TERM);
    assert_eq!(guest.child.wait().unwrap().code(), Some(143));
    writer.assert_kept();
}

#[test]
fn output_that_cannot_be_written_still_leaves_the_volume_synced() {
    let writer = Writer::new();
    let message = writer
        .run("-- wait")
        .stdout(File::create("/dev/full").unwrap())
        .refuses(&["No space left"]);
    assert!(!message.contains(NOT_SYNCED), "{message}");
    writer.assert_kept();
}

#[test]
fn a_daemon_takes_its_parent_s_place_and_other_leftovers_are_named() {
    let writer = Writer::new();
    let mut guest = writer.start("-- daemon");
    guest.signal(Signal::USR1);
    guest.expect_line("got 10");
    guest.signal(Signal::TERM);
    assert_eq!(guest.finish().status, Some(143));
    writer.assert_kept();

    let script = "sleep 1000 & until read name </proc/$!/comm && [ $name = sleep ]; do :; done";
    let output = run("/bin/sh", "--program sleep -- -c").arg(script).exits(0);
    assert_has(&text(&output.stderr), &["`sleep`", "in the background"]);
}

#[test]
fn a_guest_with_a_damaged_record_stops() {
    let writer = Writer::new();
    writer.detach("wait");
    fs::write(writer.0.folder.join("state/guests/g/state.json"), "{").unwrap();
    assert_has(&text(&writer.0.ukl("ps").exits(0).stderr), &["is damaged; `stop g`"]);
    writer.0.ukl("stop g").succeeds();
    writer.assert_kept();
    writer.0.ukl("rm g").succeeds();
}

#[test]
fn stop_and_ps_agree_on_a_timeout() {
    let writer = Writer::new();
    writer.detach("stubborn");
    writer.0.ukl("stop g --timeout 1").exits(124);
    assert_has(&writer.0.ukl("ps").succeeds(), &["exited 124"]);
    writer.assert_kept();
}

#[test]
fn the_message_says_so_if_the_volumes_were_not_synced() {
    let writer = Writer::new();
    let mut guest = writer.start("-- hang");
    send_signal(guest.qemu(), Signal::KILL);
    let ending = guest.finish();
    assert_eq!(ending.status, Some(125));
    assert_has(&ending.stderr, &[NOT_SYNCED]);

    // Stock Linux halts without a word to init.
    let output = writer.run("--mode linux -- poweroff").stdout(Stdio::null()).exits(125);
    assert_has(&text(&output.stderr), &[NOT_SYNCED, "reboot(2)"]);
}

#[test]
fn a_set_up_runs_once_as_the_user_and_one_that_was_cut_short_is_not_trusted() {
    let writer = Writer::new();
    let with_setup = |steps: &str| {
        let mut command =
            writer.0.ukl("run --timeout 300 /bin/sh --volume disk:/data --user 7:8 --program ls");
        command.args(["--setup", steps, "--", "-c", "ls -gn /data/made"]);
        command
    };
    with_setup("exit 3").refuses(&["set-up step `exit 3` failed with status 3"]);
    with_setup("false\ntrue").refuses(&["failed with status 1"]);
    let steps = "[ -z \"$(ls -A /data)\" ] && echo one >>/data/made";
    for _ in 0..2 {
        assert_has(&with_setup(steps).succeeds(), &[" 8 4 "]);
    }
    writer.0.shell("e2fsck -fn disk; rm disk; cargo ukl volume create disk --size 32M").succeeds();

    let mut guest = Running::start(&mut with_setup(
        ": >/data/half; echo ready >/proc/self/fd/2; read line </dev/ptmx",
    ));
    guest.expect_error_line("ready");
    guest.signal(Signal::INT);
    guest.expect_error_line("Stopping");
    guest.signal(Signal::INT);
    assert_eq!(guest.finish().status, Some(130));
    with_setup(steps).refuses(&["a set-up that did not finish"]);
}
