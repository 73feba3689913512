//! Each way of copying files keeps what `cp -a` keeps.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, XattrFlags};

use crate::support::guests::Guests;
use crate::support::*;

const SEEDS: std::ops::Range<u64> = 0..24;

/// Pieces of names that some program has taken for more than a name.
const ODD_PARTS: [&[u8]; 18] = [
    b"a",
    b"b",
    b" ",
    b"?",
    b"*",
    b"\"",
    b"'",
    b"\\",
    b"\n",
    b"\r",
    b"\t",
    b"-",
    b"<2>",
    b"#",
    b"caf\xe9",
    "été".as_bytes(),
    b".wh.",
    &[b'x'; 80],
];
const ODD_NAMES: [&str; 4] = [".git", "CACHEDIR.TAG", "bundle.json", "vmlinux"];

/// A random tree, as it grows.
struct Grower {
    dice: Rng,
    files: Vec<PathBuf>,
    /// Each before its folder.
    made: Vec<PathBuf>,
}

impl Grower {
    fn grow(top: &Path, seed: u64) {
        let mut grower = Self { dice: Rng::with_seed(seed), files: Vec::new(), made: Vec::new() };
        fs::create_dir_all(top).unwrap();
        grower.fill(top, 0);
        for path in std::mem::take(&mut grower.made) {
            grower.describe(&path);
        }
    }

    fn name(&mut self) -> OsString {
        if self.dice.u8(..8) == 0 {
            return self.dice.choice(ODD_NAMES).unwrap().into();
        }
        let parts = (0..self.dice.usize(1..4)).map(|_| self.dice.choice(ODD_PARTS).unwrap());
        OsString::from_vec(parts.collect::<Vec<_>>().concat())
    }

    fn fill(&mut self, folder: &Path, depth: usize) {
        for _ in 0..self.dice.usize(..12) {
            let path = folder.join(self.name());
            if path.symlink_metadata().is_ok() {
                continue;
            }
            match self.dice.u8(..10) {
                0 | 1 if depth < 3 => {
                    fs::create_dir(&path).unwrap();
                    self.fill(&path, depth + 1);
                }
                2 if !self.files.is_empty() => {
                    fs::hard_link(self.dice.choice(&self.files).unwrap(), &path).unwrap();
                }
                3..=5 => symlink(self.target(&path, depth), &path).unwrap(),
                6 => rustix::fs::mkfifoat(CWD, &path, Mode::RUSR).unwrap(),
                _ => {
                    let size = self.dice.choice([0, 1, 59, 4096, 70_001]).unwrap();
                    fs::write(&path, Vec::from_iter((0..size).map(|_| self.dice.u8(..2) * 255)))
                        .unwrap();
                    self.files.push(path.clone());
                }
            }
            self.made.push(path);
        }
    }

    /// Anything but a file outside the tree, which some routes copy in place of the link.
    fn target(&mut self, link: &Path, depth: usize) -> PathBuf {
        match self.dice.u8(..7) {
            0 => link.file_name().unwrap().into(),
            1 => Path::new("/nowhere").join(self.name()),
            2 => "/dev/stdout".into(),
            3 => ["."].into_iter().chain([".."].repeat(depth)).collect(),
            4 => self.name().into(),
            _ => {
                let sibling = self.made.iter().rfind(|path| path.parent() == link.parent());
                sibling.map_or("../../../../none".as_ref(), |path| path.file_name().unwrap()).into()
            }
        }
    }

    fn describe(&mut self, path: &Path) {
        let kind = path.symlink_metadata().unwrap().file_type();
        if (kind.is_file() || kind.is_dir()) && self.dice.u8(..4) == 0 {
            // The host's file system may have no attributes.
            let _ = rustix::fs::setxattr(
                path,
                "user.note",
                self.name().as_bytes(),
                XattrFlags::empty(),
            );
        }
        if !kind.is_symlink() {
            // A user who is not root must still be able to read and remove it.
            let mode = self.dice.u32(..0o10000) | if kind.is_dir() { 0o700 } else { 0o400 };
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let tv_nsec = if self.dice.bool() { self.dice.i64(0..1_000_000_000) } else { 0 };
        let time = Timespec { tv_sec: self.dice.i64(-1_000_000_000..6_000_000_000), tv_nsec };
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
    }
}

/// What the lister has printed in ring 0.
#[track_caller]
fn listing(command: &mut Command) -> String {
    let output = command.exits(0);
    assert_has(&text(&output.stderr), &["ring 0"]);
    text(&output.stdout)
}

#[track_caller]
fn assert_same(route: &str, found: &str, expected: &str) {
    let mut pairs = found.lines().zip(expected.lines());
    assert_eq!(pairs.find(|(found, expected)| found != expected), None, "{route}");
    assert_eq!(found.lines().count(), expected.lines().count(), "{route}");
}

#[test]
fn random_trees_are_unchanged_by_each_route() {
    let guests = Guests::new();
    let folder = &guests.folder;
    for seed in SEEDS {
        Grower::grow(&folder.join(&format!("project/trees/{seed}")), seed);
    }
    let lister = guest_source("lister.c");
    fs::copy(&lister, folder.join("project/lister.c")).unwrap();
    guests.shell("gcc project/lister.c -o lister").succeeds();
    let on_host = |path: &str| guests.shell(&format!("./lister {path}")).succeeds();
    let expected = on_host("project/trees");
    assert!(expected.lines().count() > 200, "{expected}");

    let by_flag = listing(&mut guests.in_folder(run(&lister, "--file project/trees:/srv -- /srv")));
    assert_same("--file", &by_flag, &expected);

    guests.ukl("volume create disk --size 128M").succeeds();
    guests.ukl("volume copy-in disk project/trees /a/b").succeeds();
    let mounted = listing(&mut guests.in_folder(run(&lister, "--volume disk:/v -- /v/a/b")));
    assert_same("copy-in", &mounted, &expected);
    guests.ukl("volume copy-out disk /a/b back").succeeds();
    assert_same("copy-out", &on_host("back"), &expected);

    folder.write(
        "project/ukl.toml",
        "[build]\nsources = [\"lister.c\"]\n[files]\n\"/srv\" = \"trees\"\n",
    );
    assert_same("[files]", &listing(&mut guests.in_folder(run("./project", "-- /srv"))), &expected);
    for _ in 0..2 {
        guests.ukl("build ./project --out bundle").succeeds();
    }
    // This is what a store of artifacts does to a folder.
    let flatten = "rm -r project; find bundle -type f -exec chmod 644 {} + -exec touch {} +
        find bundle -type d -empty -delete";
    guests.shell(flatten).succeeds();
    assert_same("a bundle", &listing(&mut guests.in_folder(run("./bundle", "-- /srv"))), &expected);
}

#[test]
fn a_link_out_of_a_folder_brings_what_it_leads_to() {
    let guests = Guests::new();
    let make = "mkdir -p p/site p/shared/more; echo one >p/shared/conf; echo two >p/shared/more/file; cd p/site
        echo three >own; ln -s ../shared/conf relative; ln -s \"$PWD/../shared/more\" absolute; ln -s \"$PWD/own\" inward
        ln -s .. up; ln -s ../../site ../shared/more/back
        printf '[build]\\nexecutable = \"/bin/cat\"\\n[files]\\n\"/srv\" = \"site\"\\n\"/etc/app/\" = \"shared/conf\"' >../ukl.toml
        cd ../..; cargo ukl build ./p --out b; rm -r p; [ -z \"$(find b -type l)\" ]";
    guests.shell(make).succeeds();
    let files = "/srv/relative /srv/absolute/file /srv/inward /srv/absolute/back/own /etc/app/conf";
    let shown = guests.in_folder(run("./b", &format!("-- {files}"))).succeeds();
    assert_eq!(shown, "one\ntwo\nthree\nthree\none\n");
}

#[test]
fn a_file_goes_into_a_folder_and_never_unseen_under_a_volume() {
    let guests = Guests::new();
    guests.folder.write("conf", "text");
    guests.ukl("volume create disk --size 8M").succeeds();
    let run = |words| guests.in_folder(run(probe(), words));
    assert_eq!(run("--file conf:/etc/app/ -- cat /etc/app/conf").succeeds(), "text");
    run("--file conf:/data/a/ --volume disk:/data")
        .refuses(&["the volume on /data hides /data/a/conf"]);

    guests
        .folder
        .write("ukl.toml", "[build]\nexecutable = \"/bin/true\"\n[files]\n\"/data/\" = \"conf\"\n");
    let output = guests.ukl("run --timeout 300 --volume disk:/data").exits(0);
    assert_has(&text(&output.stderr), &["warning: the volume on /data hides /data/conf"]);
}

#[test]
fn a_backup_is_restored_with_its_owner_and_a_full_volume_says_so() {
    let folder = Folder::new();
    let script = "mkdir -m 700 back; : >back/file; cargo ukl volume create disk --size 4M
        cargo ukl volume copy-in --owner 7:8 disk back /; debugfs -R 'ls -p /' disk";
    assert_has(&shell(folder.path(), script).succeeds(), &["/2/040700/7/8/.//", "/7/8/file/"]);
    folder.write("large", vec![1; 5 << 20]);
    shell(folder.path(), "cargo ukl volume copy-in disk large /").refuses(&["volume grow"]);
}

#[test]
fn a_file_that_is_too_big_is_refused_unread() {
    let guests = Guests::new();
    // Reading either would take far longer than any test may.
    File::create(guests.folder.join("huge")).unwrap().set_len(1 << 40).unwrap();
    guests.in_folder(run(probe(), "--file huge:/huge")).refuses(&["at most 3 GiB", "huge has"]);
    guests
        .folder
        .write("ukl.toml", "[build]\nexecutable = \"/bin/true\"\n[files]\n\"/huge\" = \"huge\"\n");
    guests.ukl("build").refuses(&["at most 3 GiB"]);

    File::create(guests.folder.join("large")).unwrap().set_len(2 << 30).unwrap();
    guests
        .in_folder(run(probe(), "--file large:/large --memory 256M"))
        .refuses(&["too little memory"]);
}

#[test]
fn a_volume_may_have_any_path_and_a_folder_any_number_of_files() {
    let folder = Folder::new();
    let odd = folder.path().join(OsStr::from_bytes(b"what? caf\xe9"));
    fs::create_dir_all(odd.join("many")).unwrap();
    for number in 0..20_000 {
        File::create(odd.join(format!("many/{number}"))).unwrap();
    }
    let disk = odd.join("disk?");
    ukl("volume create --size 512M").arg(&disk).succeeds();
    ukl("volume grow --size 600M").arg(&disk).succeeds();
    ukl("volume copy-in --owner 7:8").arg(&disk).arg(odd.join("many")).arg("/").succeeds();
    ukl("volume copy-out").arg(&disk).arg("/").arg(odd.join("back")).succeeds();
    assert_eq!(fs::read_dir(odd.join("back")).unwrap().count(), 20_001);

    let mut mapping = disk.into_os_string();
    mapping.push(":/v");
    let mut list = run("/bin/ls", "--volume");
    assert_has(&list.arg(mapping).args(["--", "-n", "/v/19999"]).succeeds(), &[" 7 8 0 "]);
}
