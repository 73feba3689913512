use std::sync::atomic::Ordering;
use std::sync::mpsc;

use super::*;
use crate::Silent;

#[test]
fn builds_at_once_share_one_result() {
    let dir = tempfile::tempdir().unwrap();
    let builds = AtomicUsize::new(0);
    let build = || {
        let cache = Cache::open_at(dir.path(), &Silent).unwrap();
        let make = |_: &Job, out: &Path| {
            builds.fetch_add(1, Ordering::SeqCst);
            thread::sleep(Duration::from_millis(100));
            files::write(&out.join("file"), "whole")
        };
        let entry = cache.entry("kind", Key::default(), "test", make).unwrap();
        assert_eq!(files::read_text(&entry.join("file")).unwrap(), "whole");
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(build);
        }
    });
    assert_eq!(builds.into_inner(), 1);
}

#[test]
fn a_failed_build_leaves_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let cache = Cache::open_at(dir.path(), &Silent).unwrap();
    let fail = |_: &Job, out: &Path| {
        files::write(&out.join("half"), "")?;
        bail!("no")
    };
    assert!(cache.entry("kind", Key::default(), "test", fail).is_err());

    let entry = cache.entry("kind", Key::default(), "test", |_, _| Ok(())).unwrap();
    assert_eq!(fs::read_dir(entry).unwrap().count(), 0);
}

#[test]
fn clearing_waits_its_turn_and_spares_other_files() {
    let dir = tempfile::tempdir().unwrap();
    files::write(&dir.path().join("mine"), "").unwrap();
    let cache = Cache::open_at(dir.path(), &Silent).unwrap();
    let entry = cache.entry("kind", Key::default(), "test", |_, _| Ok(())).unwrap();

    let other = Cache::open_at(dir.path(), &Silent).unwrap();
    assert!(cache.clear(None).unwrap_err().to_string().contains("another build"));
    drop(other);
    // A child that another test has forked shares the lock until it execs.
    while cache.clear(None).is_err() {}
    assert!(!entry.exists() && dir.path().join("mine").exists());
}

#[test]
fn a_path_that_kbuild_refuses_is_named() {
    let error = Cache::open_at(Path::new("/a b"), &Silent).err().unwrap();
    assert!(error.to_string().contains("/a b"));
}

fn add(cache: &Cache, kind: &str, name: &str) -> PathBuf {
    let make = |_: &Job, out: &Path| files::write(&out.join("file"), name.repeat(1 << 20));
    cache.entry(kind, Key::default().with(name), "test", make).unwrap()
}

#[test]
fn what_was_used_least_recently_goes_first_unless_it_is_in_use() {
    let dir = tempfile::tempdir().unwrap();
    let open = || {
        let mut cache = Cache::open_at(dir.path(), &Silent).unwrap();
        cache.limit = 7 << 19;
        cache
    };
    let holder = open();
    let held = add(&holder, "kind", "h");
    let entries = ["a", "b", "a", "c"].map(|name| add(&open(), "kind", name));
    assert!(held.exists());
    assert_eq!(entries.each_ref().map(|entry| entry.exists()), [true, false, true, true]);

    // A hard link takes no more room.
    let link = |_: &Job, out: &Path| Ok(fs::hard_link(held.join("file"), out.join("file"))?);
    open().entry("other", Key::default(), "test", link).unwrap();
    assert!(entries[0].exists());
}

#[test]
fn an_archive_gives_only_whole_entries_that_suit_the_host() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name| Cache::open_at(&dir.path().join(name), &Silent).unwrap();
    let on = |system: &str| Portable {
        kinds: &["any"],
        kinds_of_system: &["pin"],
        system: system.into(),
    };
    let (source, file) = (open("source"), dir.path().join("file"));
    for kind in ["any", "pin", "private"] {
        add(&source, kind, "a");
    }
    assert_eq!(source.export(&on("ours"), &file).unwrap(), 2);

    let target = open("target");
    let whole = fs::read(&file).unwrap();
    let mut changed = zstd::decode_all(whole.as_slice()).unwrap();
    changed[100_000] = b'b';
    let changed = zstd::encode_all(changed.as_slice(), 0).unwrap();
    for (bytes, cause) in [(&changed[..], "is damaged"), (&whole[..whole.len() / 2], "cut short")] {
        fs::write(dir.path().join("bad"), bytes).unwrap();
        let error = target.import(&on("ours"), &dir.path().join("bad")).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(target.import(&on("another"), &file).unwrap(), 1);
    assert_eq!(target.import(&on("ours"), &file).unwrap(), 1);
    target.entry("any", Key::default().with("a"), "test", |_, _| bail!("built again")).unwrap();
}

fn every_host() -> Portable<'static> {
    Portable { kinds: &["any"], kinds_of_system: &[], system: String::new() }
}

#[test]
fn an_export_leaves_out_what_is_trimmed_while_it_runs() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name| Cache::open_at(&dir.path().join(name), &Silent).unwrap();
    let file = dir.path().join("file");
    let [trimmed, _] = ["a", "b"].map(|name| add(&open("source"), "any", name));

    let source = open("source");
    // The export lists both entries, and then waits for this lock to claim the first.
    let turn = File::create(source.root().join("locks/users")).unwrap();
    turn.lock().unwrap();
    thread::scope(|scope| {
        let export = scope.spawn(|| source.export(&every_host(), &file));
        thread::sleep(Duration::from_millis(200));
        files::remove(&trimmed).unwrap();
        turn.unlock().unwrap();
        assert_eq!(export.join().unwrap().unwrap(), 1);
    });
    assert_eq!(open("target").import(&every_host(), &file).unwrap(), 1);
}

/// Reports each wait for another build.
struct Waits(mpsc::Sender<()>);

impl Progress for Waits {
    fn event(&self, event: Event) {
        if matches!(event, Event::Note(note) if note.starts_with("Waiting")) {
            self.0.send(()).unwrap();
        }
    }
}

#[test]
fn an_import_waits_for_a_build_of_the_same_entry_and_keeps_its_result() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name| Cache::open_at(&dir.path().join(name), &Silent).unwrap();
    let (source, file) = (open("source"), dir.path().join("file"));
    add(&source, "any", "a");
    source.export(&every_host(), &file).unwrap();

    let (sender, waits) = mpsc::channel();
    let progress = Waits(sender);
    let importer = Cache::open_at(&dir.path().join("target"), &progress).unwrap();
    thread::scope(|scope| {
        let mut import = None;
        let make = |_: &Job, out: &Path| {
            import = Some(scope.spawn(|| importer.import(&every_host(), &file)));
            waits.recv_timeout(Duration::from_secs(60))?;
            files::write(&out.join("file"), "built")
        };
        let entry = open("target").entry("any", Key::default().with("a"), "test", make).unwrap();
        assert_eq!(import.unwrap().join().unwrap().unwrap(), 0);
        assert_eq!(files::read_text(&entry.join("file")).unwrap(), "built");
    });
}
