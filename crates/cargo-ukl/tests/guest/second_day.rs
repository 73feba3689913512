//! What is done with a guest once it runs, and what it shares with the host.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::guests::Guests;
use crate::support::*;

fn with_server() -> Guests {
    let guests = Guests::new();
    let config = json!({ "Cmd": ["server", "wait"], "StopSignal": "QUIT" });
    guests.folder.make_image("", config);
    guests
}

#[test]
fn a_guest_is_signalled_killed_started_and_restarted() {
    let guests = with_server();
    guests.ukl("volume create disk --size 16M").succeeds();
    guests.folder.write("variables", "INHERITED");
    let words = "run --timeout 900 -d --name g image.tar --volume disk:/data --env-file variables";
    guests.ukl(words).env("INHERITED", "once").succeeds();
    let last_line = || guests.ukl("logs g --tail 1").succeeds();
    eventually(|| last_line().starts_with("ring 0"));
    assert_eq!(guests.status()["ring0"], "server");
    guests.ukl("start g").succeeds();

    guests.ukl("kill g --signal HUP").succeeds();
    eventually(|| last_line() == "signal 1\n");
    guests.ukl("exec g cp /etc/passwd /data").succeeds();
    guests.ukl("kill g").succeeds();
    assert_eq!(guests.status()["exit_status"], 137);

    // It needs neither the image nor the folder in which it was first started.
    fs::remove_file(guests.folder.join("image.tar")).unwrap();
    guests.ukl("start g").current_dir("/").succeeds();
    eventually(|| last_line().starts_with("ring 0"));
    guests.ukl("restart g").succeeds();
    assert_has(&guests.ukl("exec g env").succeeds(), &["INHERITED=once"]);
    guests.ukl("exec g cmp /etc/passwd /data/passwd").succeeds();
    eventually(|| guests.ukl("logs g").succeeds().matches("ring 0 as").count() == 3);
    assert_has(&guests.ukl("logs g").succeeds(), &["signal 3\n"]);
}

#[test]
fn a_tree_comes_back_from_a_running_guest_as_it_went() {
    let guests = with_server();
    guests.ukl("run --timeout 900 -d --name g image.tar").succeeds();
    let script = r#"mkdir -p there/empty; cd there; seq 500000 >large; : >"$(printf 'caf\351?')"
        ln large twin; ln -s none dangling; mkfifo pipe; chmod 751 large; touch -d @1000.5 large; cd ..
        cargo ukl cp there g:/tmp; cargo ukl cp g:/tmp/there back
        cmp there/large back/twin
        list() { find $1 -printf '%P %y %m %n %T@ %l\n' | sort; }; list there >a; list back | diff a -
        cargo ukl cp there/. g:/tmp; cargo ukl exec g test -k /tmp
        rm back/large; cargo ukl cp g:/tmp/there/. back; cmp there/large back/large
        cargo ukl cp there/large g:/etc/group; cargo ukl exec g wc -l /etc/group"#;
    assert_eq!(guests.shell(script).succeeds(), "500000 /etc/group\n");

    guests.ukl("cp g:/none here").refuses(&["/none"]);
    guests.ukl("cp none g:/tmp").refuses(&["none"]);
    guests.ukl("cp a g:/bin/server").refuses(&["/bin/server is immutable"]);
    guests.ukl("cp a b").refuses(&["NAME:PATH"]);
}

#[test]
fn nginx_serves_each_edit_of_a_shared_folder_at_once() {
    let guests = Guests::new();
    guests.folder.write("site/page", "first");
    fs::create_dir(guests.folder.join("out")).unwrap();
    symlink(guests.folder.write("private", "hidden"), guests.folder.join("site/absolute")).unwrap();
    symlink("../private", guests.folder.join("site/relative")).unwrap();
    guests.start(80, "deb:nginx --share site:/var/www/html:ro --share out:/out");

    for edit in ["first", "other", "a longer one", "less"] {
        guests.folder.write("site/page", edit);
        assert_eq!(fetch(guests.port, "/page"), edit);
    }
    fs::rename(guests.folder.write("draft", "moved"), guests.folder.join("site/page")).unwrap();
    assert_eq!(fetch(guests.port, "/page"), "moved");
    assert!(guests.counter("tcp_send") > 0);

    let attempts = "cd /var/www/html; mount -o remount,rw .; echo >>page; rm page; mkdir new
        cat absolute relative ../private; echo written >/out/file";
    assert_eq!(guests.ukl("exec g sh -c").arg(attempts).succeeds(), "");
    assert_eq!(fs::read_dir(guests.folder.join("site")).unwrap().count(), 3);
    assert_eq!(fs::read(guests.folder.join("site/page")).unwrap(), b"moved");
    assert_eq!(fs::read(guests.folder.join("out/file")).unwrap(), b"written\n");
    guests.ukl("run hello --share none:/x").refuses(&["none"]);
}

#[test]
fn a_secret_is_in_the_guest_and_nowhere_else() {
    let guests = with_server();
    let secret = format!("secret of {}", guests.port);
    guests.folder.write("key", &secret);
    guests.ukl("run --timeout 900 -d --name g image.tar --secret key:/run/secrets/key").succeeds();
    assert_eq!(guests.ukl("exec g cat /run/secrets/key").succeeds(), secret);

    let search = "grep -rlaFf key -D skip state /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true";
    assert_eq!(guests.shell(search).succeeds(), "");
    fs::remove_file(guests.folder.join("key")).unwrap();
    guests.ukl("restart g").refuses(&["cannot be read again"]);
    guests.ukl("snapshot g --out saved").refuses(&["secret"]);
    guests.ukl("run image.tar --secret /dev/zero:/key").refuses(&["limit of 1 MiB"]);
}

#[test]
fn a_terminal_has_the_user_s_size_and_keys() {
    let driver = r#"
import fcntl, os, pty, struct, sys, termios
def resize(rows): fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack('4H', rows, 99, 0, 0))
def expect(word):
    seen = b''
    while word not in seen: seen += os.read(terminal, 1)
script = """trap 'stty size' WINCH; trap 'exit 7' INT; stty size </dev/tty
    read word; echo "got $word"; while :; do sleep 0.1; done"""
child, terminal = pty.fork()
if child == 0:
    input()
    os.execvp('timeout', ['timeout', '--foreground', '300', *sys.argv[1:], 'sh', '-c', script])
resize(31); os.write(terminal, b'\n'); expect(b'31 99\r\n')
os.write(terminal, b'onx\x7fe\r'); expect(b'got one\r\n')
resize(45); expect(b'45 99')
os.write(terminal, b'\x03')
print(os.waitstatus_to_exitcode(os.wait()[1]))"#;
    let guests = with_server();
    guests.folder.write("driver.py", driver);
    guests.ukl("run --timeout 900 -d --name g image.tar").succeeds();
    for words in ["run --tty image.tar --", "exec --tty g"] {
        assert_eq!(guests.shell(&format!("python3 driver.py cargo-ukl {words}")).succeeds(), "7\n");
    }
    assert_has(&guests.shell("printf abc | cargo ukl exec --tty g wc -c").succeeds(), &["3\r\n"]);
}

#[test]
fn learning_records_what_a_load_exercises() {
    let guests = Guests::new();
    let learn = |request: &str| {
        let words = format!("learn redis --timeout 600 --publish {}:6379 --load", guests.port);
        guests.ukl(&words).arg(format!("redis-cli -e -p {} {request}", guests.port)).succeeds();
        fs::read_to_string(guests.folder.join("learned.json")).unwrap()
    };
    let first = learn("ping");
    assert_has(&first, &["\"accept4\"", "\"AF_INET\"", "\"/proc/self/stat\""]);
    assert!(!first.contains("\"getcwd\""), "{first}");
    assert_has(&learn("config get dir"), &["\"getcwd\"", "\"accept4\""]);
}
