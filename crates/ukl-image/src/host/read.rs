//! Copying a file or folder of the host's into a tree. No file's content is read yet.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ukl_host::interrupt;

use crate::tree::clash;
use crate::{Content, Data, Meta, Node, Time, Tree};

/// A link into one of these means the guest's own.
const SYSTEM_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// What becomes of a symbolic link that leads out of the folder that is copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Links {
    /// It stays as it is.
    Keep,
    /// What it leads to takes its place, so that the copy works without the host.
    Follow,
}

/// A folder that is being copied, and its place in the tree.
struct Top {
    /// Its real path.
    host: PathBuf,
    guest: PathBuf,
}

struct Copier<'t> {
    tree: &'t mut Tree,
    links: Links,
    /// The folder that was named, and then each that a link has led to.
    tops: Vec<Top>,
    /// The files that have more than one name, by their device and inode.
    linked: HashMap<(u64, u64), Data>,
}

impl Tree {
    /// Copies in the file or folder that `host` leads to. Root owns the copy. A folder that is
    /// there already keeps its own mode, and gains the files.
    pub fn add(&mut self, host: &Path, guest: &Path, links: Links) -> Result<()> {
        let real = fs::canonicalize(host).with_context(|| unreadable(host))?;
        ensure!(real.is_file() || real.is_dir(), "{} is not a file or a folder", host.display());
        Copier { tree: self, links, tops: Vec::new(), linked: HashMap::new() }.copy_top(real, guest)
    }
}

impl Copier<'_> {
    fn copy_top(&mut self, host: PathBuf, guest: &Path) -> Result<()> {
        self.tops.push(Top { host: host.clone(), guest: guest.to_owned() });
        self.copy(&host, guest)?;
        self.tops.pop();
        Ok(())
    }

    fn copy(&mut self, host: &Path, guest: &Path) -> Result<()> {
        interrupt::check()?;
        let stat = fs::symlink_metadata(host).with_context(|| unreadable(host))?;
        let kind = stat.file_type();
        let content = if kind.is_dir() {
            return self.copy_folder(host, guest, &stat);
        } else if kind.is_symlink() {
            return self.copy_link(host, guest, &stat);
        } else if kind.is_file() {
            Content::File(self.data_of(host, &stat))
        } else if kind.is_fifo() {
            Content::Pipe
        } else if kind.is_socket() {
            // It belongs to a process of the host's.
            return Ok(());
        } else {
            bail!("{} is a device, which cannot be copied", host.display());
        };
        self.insert(guest, Node { content, meta: meta_of(host, &stat) })
    }

    fn copy_folder(&mut self, host: &Path, guest: &Path, stat: &Metadata) -> Result<()> {
        let real = self.tree.resolve(guest)?;
        match self.tree.get(&real) {
            Some(old) => ensure!(old.content == Content::Folder, clash(guest)),
            None => {
                let folder = Node { content: Content::Folder, meta: meta_of(host, stat) };
                self.tree.insert(&real, folder)?;
            }
        }
        for entry in fs::read_dir(host).with_context(|| unreadable(host))? {
            let name = entry.with_context(|| unreadable(host))?.file_name();
            self.copy(&host.join(&name), &guest.join(&name))?;
        }
        Ok(())
    }

    fn copy_link(&mut self, host: &Path, guest: &Path, stat: &Metadata) -> Result<()> {
        let mut target = fs::read_link(host).with_context(|| unreadable(host))?;
        if let Some(real) = self.broken_by_copying(host, &target) {
            match self.place_of(&real) {
                Some(place) => target = place,
                None => return self.copy_top(real, guest),
            }
        }
        self.insert(guest, Node { content: Content::Link(target), meta: meta_of(host, stat) })
    }

    /// The file or folder that `link` leads to, if that has to be followed. A link that dangles, or
    /// forms a circle, is no worse in the copy.
    fn broken_by_copying(&self, link: &Path, target: &Path) -> Option<PathBuf> {
        let is_of_system =
            |path: &Path| SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        if self.links == Links::Keep || is_of_system(target) {
            return None;
        }
        let real = fs::canonicalize(link).ok().filter(|real| real.is_file() || real.is_dir())?;
        let depth = link.strip_prefix(&self.tops.last()?.host).ok()?.iter().count();
        let holds_the_copy =
            self.tops.iter().any(|top| top.host.starts_with(&real) && top.host != real);
        (!stays_inside(target, depth) && !holds_the_copy).then_some(real)
    }

    /// Where the copy has the host's `real` path, if it does.
    fn place_of(&self, real: &Path) -> Option<PathBuf> {
        self.tops.iter().find_map(|top| {
            // Joining nothing would add a slash.
            Some(top.guest.iter().chain(real.strip_prefix(&top.host).ok()?).collect())
        })
    }

    fn data_of(&mut self, host: &Path, stat: &Metadata) -> Data {
        let data = Data::on_host(host.to_owned(), stat.len());
        // What a link has led to is a copy of its own.
        if stat.nlink() == 1 || self.tops.last().is_some_and(|top| top.host == host) {
            return data;
        }
        self.linked.entry((stat.dev(), stat.ino())).or_insert(data).clone()
    }

    /// Puts in what is not a folder. A link to a folder, such as a root's /lib, counts as one.
    fn insert(&mut self, guest: &Path, node: Node) -> Result<()> {
        let old = match node.content {
            Content::Link(_) => self.tree.get(&self.tree.place(guest)?),
            _ => self.tree.find(guest),
        };
        ensure!(old.is_none_or(|old| old.content != Content::Folder), clash(guest));
        self.tree.insert(guest, node)
    }
}

/// Whether `target`, from a link that is `depth` names below the top, never climbs out of it.
fn stays_inside(target: &Path, mut depth: usize) -> bool {
    for part in target.components() {
        match part {
            Component::Normal(_) => depth += 1,
            Component::CurDir => {}
            Component::ParentDir if depth > 1 => depth -= 1,
            _ => return false,
        }
    }
    true
}

/// As `cp` does, this drops the right to run as an owner that the copy no longer has. Root stands
/// for whoever is copying.
fn meta_of(host: &Path, stat: &Metadata) -> Meta {
    let keeps_owner = stat.uid() == 0 || stat.uid() == rustix::process::geteuid().as_raw();
    let dropped = if keeps_owner || stat.is_dir() { 0 } else { Meta::SET_ID };
    Meta {
        mode: stat.mode() & 0o7777 & !dropped,
        owner: (0, 0),
        time: Time { seconds: stat.mtime(), nanos: stat.mtime_nsec() as u32 },
        attributes: attributes_of(host),
    }
}

/// A file system may have none.
fn attributes_of(host: &Path) -> BTreeMap<String, Vec<u8>> {
    let names = xattr::list(host).into_iter().flatten().filter_map(|name| name.into_string().ok());
    let with_value = |name: String| Some((name.clone(), xattr::get(host, name).ok()??));
    names.filter(|name| Meta::is_portable(name)).filter_map(with_value).collect()
}

fn unreadable(path: &Path) -> String {
    format!("cannot read {}", path.display())
}
