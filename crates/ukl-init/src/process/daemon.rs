//! What a process has left behind: perhaps the server itself, gone into the background.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use super::children::{self, Child};
use super::lineage::Lineage;

/// How long a forked copy of the application gets to start a session, after its parent has ended.
const PATIENCE: Duration = Duration::from_secs(1);

/// What is still running of a process that has ended.
pub enum Remains {
    /// The application, in a session of its own.
    Daemon(Child),
    /// The names of its children, which may be none.
    Others(Vec<String>),
}

/// A process whose parent is now init.
struct Orphan {
    pid: i32,
    name: String,
    session: i32,
}

/// Looks at what the application has left. A daemon runs the file `application`, and has left the
/// `first_session`.
pub fn find(first_session: i32, application: &Path) -> Remains {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let mut orphans = orphans();
        orphans.retain(|orphan| Lineage::of(orphan.pid) == Some(Lineage::Application));
        let copies: Vec<_> = orphans.iter().filter(|orphan| orphan.runs(application)).collect();

        let mut daemons = copies.iter().filter(|orphan| orphan.session != first_session);
        if let Some(daemon) = daemons.find_map(|orphan| Child::adopt(orphan.pid)) {
            return Remains::Daemon(daemon);
        }
        if copies.is_empty() || Instant::now() > deadline {
            return Remains::Others(orphans.into_iter().map(|orphan| orphan.name).collect());
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn orphans() -> Vec<Orphan> {
    if !children::has_children() {
        return Vec::new();
    }
    // /proc lists them by pid, so the child of a second fork is still to come when its parent ends.
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Orphan::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

impl Orphan {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').take(4).collect();
        let [state, "1", _group, session] = fields[..] else { return None };
        if state == "Z" {
            return None;
        }
        Some(Self { pid, name: name.to_owned(), session: session.parse().ok()? })
    }

    fn runs(&self, program: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let running = identity(format!("/proc/{}/exe", self.pid).as_ref());
        running.is_some() && running == identity(program)
    }
}
