//! Reading a part of a volume as a tree. Files are named to debugfs by their inodes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::files;
use ukl_image::{Content, Data, Meta, Node, Time, Tree};

use super::debugfs::{NO_SENSE, Script};

const KIND: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_000;
const PIPE: u32 = 0o010_000;

/// What `stat` prints before a target that is short enough to be in the inode.
const SHORT_LINK: &[u8] = b"Fast link dest: \"";

/// A name in a folder.
struct Entry {
    /// The folder's own inode.
    folder: u32,
    name: PathBuf,
    inode: u32,
    mode: u32,
    owner: (u32, u32),
    size: u64,
}

/// A tree that has what the volume at `image` has at `inside`, under the one name `top`. The files'
/// contents are put in `scratch`. Devices and sockets are left out.
pub fn read(image: &Path, inside: &Path, top: &Path, scratch: &Path) -> Result<Tree> {
    let entries = walk(image, inside, top)?;
    let inodes: BTreeMap<_, _> = entries.iter().map(|(_, entry)| (entry.inode, entry)).collect();

    let mut questions = Script::default();
    for &inode in inodes.keys() {
        questions.add(&format!("stat <{inode}>"), &[]);
    }
    let answers = questions.run(image)?;

    let mut dumps = Script::default();
    let mut reports = Vec::new();
    let mut rest = answers.as_slice();
    for entry in inodes.values().rev() {
        let echo = format!("debugfs: stat <{}>\n", entry.inode);
        let (earlier, report) =
            rest.split_at(memchr::memmem::rfind(rest, echo.as_bytes()).context(NO_SENSE)?);
        rest = earlier;
        let inode = Inode { entry, report, content: scratch.join(entry.inode.to_string()) };
        inode.ask_for_content(&mut dumps);
        reports.push(inode);
    }
    dumps.run(image)?;

    let mut nodes = BTreeMap::new();
    for inode in reports {
        nodes.insert(inode.entry.inode, inode.node()?);
    }
    let mut tree = Tree::default();
    for (path, entry) in &entries {
        if let Some(node) = &nodes[&entry.inode] {
            tree.insert(path, node.clone())?;
        }
    }
    Ok(tree)
}

/// The path of each thing in the top folder of the volume at `image`.
pub fn names_in_root(image: &Path) -> Result<Vec<PathBuf>> {
    let entries = list(&Script::of("ls -p", &["/".as_ref()]), image)?;
    Ok(entries.iter().map(|entry| Path::new("/").join(&entry.name)).collect())
}

/// Each entry at or below `inside`, after its folder, with the path that it is to have.
fn walk(image: &Path, inside: &Path, top: &Path) -> Result<Vec<(PathBuf, Entry)>> {
    let (folder, name) = inside.parent().zip(inside.file_name()).unwrap_or((inside, ".".as_ref()));
    // With the dot, a link to a folder is followed.
    let siblings = list(&Script::of("ls -p", &[folder.join(".").as_ref()]), image)?;
    let first = siblings.into_iter().find(|entry| entry.name.as_os_str() == name);
    let first = first.with_context(|| format!("the volume has no {}", inside.display()))?;

    let mut entries = vec![(top.to_owned(), first)];
    let mut listed = 0;
    while listed < entries.len() {
        let level = entries[listed..].iter().filter(|(_, entry)| entry.mode & KIND == FOLDER);
        let paths: BTreeMap<_, _> =
            level.map(|(path, entry)| (entry.inode, path.clone())).collect();
        listed = entries.len();

        let mut script = Script::default();
        for inode in paths.keys() {
            script.add(&format!("ls -p <{inode}>"), &[]);
        }
        for entry in list(&script, image)? {
            if !matches!(entry.name.as_os_str().as_bytes(), b"." | b"..") {
                let folder = paths.get(&entry.folder).context(NO_SENSE)?;
                entries.push((folder.join(&entry.name), entry));
            }
        }
    }
    Ok(entries)
}

/// Each line of a listing is `/INODE/MODE/USER/GROUP/NAME/SIZE/`, and the first is that of `.`.
fn list(script: &Script, image: &Path) -> Result<Vec<Entry>> {
    let printed = script.run(image)?;
    let mut printed = printed.as_slice();
    // The echo of a command that names a path has slashes too.
    if printed.starts_with(b"debugfs: ") {
        printed = &printed[memchr::memchr(b'\n', printed).context(NO_SENSE)?..];
    }
    let fields: Vec<_> = printed.split(|&byte| byte == b'/').collect();
    let number =
        |digits, radix| u64::from_str_radix(&String::from_utf8_lossy(digits), radix).unwrap_or(0);

    let mut entries = Vec::new();
    let mut folder = 0;
    for &[_, inode, mode, user, group, name, size] in fields.as_chunks().0 {
        let inode = number(inode, 10) as u32;
        if name == b"." {
            folder = inode;
        }
        // An entry without an inode is free space.
        if inode != 0 {
            entries.push(Entry {
                folder,
                name: OsStr::from_bytes(name).into(),
                inode,
                mode: number(mode, 8) as u32,
                owner: (number(user, 10) as u32, number(group, 10) as u32),
                size: number(size, 10),
            });
        }
    }
    Ok(entries)
}

/// An inode, and what `stat` has said of it.
struct Inode<'a> {
    entry: &'a Entry,
    report: &'a [u8],
    /// The file for its content. Its attributes go beside that.
    content: PathBuf,
}

impl Inode<'_> {
    fn ask_for_content(&self, script: &mut Script) {
        let name = format!("<{}>", self.entry.inode);
        let kind = self.entry.mode & KIND;
        if kind == FILE || (kind == LINK && self.short_link().is_none()) {
            script.add("dump", &[name.as_ref(), self.content.as_ref()]);
        }
        for (attribute, file) in self.attributes() {
            script.add("ea_get -f", &[file.as_ref(), name.as_ref(), attribute.as_ref()]);
        }
    }

    fn node(&self) -> Result<Option<Node>> {
        let content = match (self.entry.mode & KIND, self.short_link()) {
            (FOLDER, _) => Content::Folder,
            (FILE, _) => Content::File(Data::on_host(self.content.clone(), self.entry.size)),
            (LINK, Some(target)) => Content::Link(OsStr::from_bytes(target).into()),
            (LINK, None) => Content::Link(OsStr::from_bytes(&files::read(&self.content)?).into()),
            (PIPE, _) => Content::Pipe,
            _ => return Ok(None),
        };
        let mut meta = Meta {
            mode: self.entry.mode & !KIND,
            owner: self.entry.owner,
            time: self.time().context(NO_SENSE)?,
            ..Meta::default()
        };
        for (name, file) in self.attributes() {
            meta.attributes.insert(name, files::read(&file)?);
        }
        Ok(Some(Node { content, meta }))
    }

    fn short_link(&self) -> Option<&[u8]> {
        let start = memchr::memmem::find(self.report, SHORT_LINK)? + SHORT_LINK.len();
        self.report[start..].get(..self.entry.size as usize)
    }

    /// The line is `mtime: 0xSECONDS:EXTRA -- DATE`. A small inode has no extra bits.
    fn time(&self) -> Option<Time> {
        let report = String::from_utf8_lossy(self.report);
        let digits = report.split_once("mtime: 0x")?.1.split(' ').next()?;
        let (low, extra) = digits.split_once(':').unwrap_or((digits, "0"));
        let low = u32::from_str_radix(low, 16).ok()? as i32;
        let extra = u32::from_str_radix(extra, 16).ok()?;
        Some(Time { seconds: i64::from(low) + (i64::from(extra & 3) << 32), nanos: extra >> 2 })
    }

    /// The name of each that a copy keeps, and the file for its value. A line is `  NAME (SIZE)`.
    fn attributes(&self) -> Vec<(String, PathBuf)> {
        let report = String::from_utf8_lossy(self.report);
        let lines =
            report.split_once("Extended attributes:\n").map_or("", |(_, rest)| rest).lines();
        let names = lines.map_while(|line| Some(line.strip_prefix("  ")?.split_once(" (")?.0));
        let numbered = names.filter(|name| Meta::is_portable(name)).enumerate();
        numbered
            .map(|(number, name)| (name.into(), self.content.with_extension(number.to_string())))
            .collect()
    }
}
