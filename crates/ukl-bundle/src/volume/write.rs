//! Writing a tree into a volume.
//!
//! debugfs searches a whole folder for each name that it is given. So a file is made and described
//! in an empty folder, and only then linked into its own.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ukl_host::files;
use ukl_image::{Content, Identity, Node, Tree};

use super::debugfs::{NO_SENSE, Script};

const WORKSHOP: &str = "/.ukl-workshop";
/// debugfs makes a pipe only in the volume's top folder.
const NEW_PIPE: &str = ".ukl-pipe";

/// Where the superblock says how large a block is, as a power of two times 1024.
const BLOCK_SIZE_OFFSET: u64 = 1024 + 0x18;

/// The most of a folder's block that holds no name: a checksum, and less than the longest entry.
const BLOCK_WASTE: usize = 12 + 264;

struct Writer<'a> {
    script: Script,
    /// For the values of attributes.
    scratch: &'a Path,
    values: usize,
    /// The first path of each file, and its count of names.
    files: HashMap<Identity, (&'a Path, u32)>,
}

/// Makes the nodes of `tree` that are at or below `top`. The volume at `image` has the folder that
/// `top` is in, or `top` is its root.
pub fn write(tree: &Tree, top: &Path, image: &Path) -> Result<()> {
    let nodes: Vec<_> = tree.iter().filter(|(path, _)| path.starts_with(top)).collect();
    let scratch = tempfile::tempdir()?;
    let mut writer = Writer {
        script: Script::default(),
        scratch: scratch.path(),
        values: 0,
        files: HashMap::new(),
    };
    writer.script.add("mkdir", &[WORKSHOP.as_ref()]);

    let blocks = blocks_for_names(&nodes, block_size(image)?);
    let existing = top.parent().unwrap_or(top);
    if !is_indexed(existing, image)? {
        writer.expand(existing, blocks.get(existing).copied().unwrap_or(0));
    }
    for &(path, node) in &nodes {
        writer.make(path, node)?;
        if let Some(count) = blocks.get(path) {
            // A new folder has one block.
            writer.expand(path, count - 1);
        }
    }

    for &(path, node) in nodes.iter().filter(|(_, node)| node.content == Content::Folder) {
        writer.describe(path, node)?;
    }
    for &(path, names) in writer.files.values().filter(|(_, names)| *names > 1) {
        writer
            .script
            .add("sif", &[path.as_ref(), "links_count".as_ref(), names.to_string().as_ref()]);
    }
    writer.script.add("rmdir", &[WORKSHOP.as_ref()]);
    writer.script.run(image).map(drop)
}

/// Gives the top folder of the volume at `image` an `owner` and a folder's `mode`.
pub fn give_root(image: &Path, owner: (u32, u32), mode: u32) -> Result<()> {
    let mut script = Script::default();
    for (field, value) in [("uid", owner.0), ("gid", owner.1), ("mode", mode)] {
        script.add(&format!("sif / {field} {value}"), &[]);
    }
    script.run(image).map(drop)
}

impl<'a> Writer<'a> {
    fn make(&mut self, path: &'a Path, node: &Node) -> Result<()> {
        let mut draft = Path::new(WORKSHOP).join(path.file_name().unwrap_or_default());
        // `ln` looks up only the folder, if that is all that it is given.
        let mut destination = path.parent().unwrap_or(path);
        match &node.content {
            Content::Folder => {
                self.script.add("mkdir", &[path.as_ref()]);
                return Ok(());
            }
            Content::File(data) => {
                let (first, names) = self.files.entry(data.identity()).or_insert((path, 0));
                *names += 1;
                if *first != path {
                    self.script.add("ln", &[first.as_ref(), path.as_ref()]);
                    return Ok(());
                }
                let source = data.host_path().context("a file is not on the host")?;
                self.script.add("write", &[source.as_ref(), draft.as_ref()]);
            }
            Content::Link(target) => self.script.add("symlink", &[draft.as_ref(), target.as_ref()]),
            Content::Pipe => {
                self.script.add("mknod", &[NEW_PIPE.as_ref(), "p".as_ref()]);
                (draft, destination) = (PathBuf::from(NEW_PIPE), path);
            }
        }
        self.describe(&draft, node)?;
        self.script.add("ln", &[draft.as_ref(), destination.as_ref()]);
        self.script.add("unlink", &[draft.as_ref()]);
        Ok(())
    }

    fn describe(&mut self, path: &Path, node: &Node) -> Result<()> {
        let meta = &node.meta;
        // ext4 keeps 32 signed bits of the seconds, and two more beside the fraction.
        let epoch = ((meta.time.seconds - i64::from(meta.time.seconds as i32)) >> 32) as u32 & 3;
        let fields = [
            ("mode", node.full_mode()),
            ("uid", meta.owner.0),
            ("gid", meta.owner.1),
            ("mtime_lo", meta.time.seconds as u32),
            ("mtime_extra", meta.time.nanos << 2 | epoch),
        ];
        for (field, value) in fields {
            self.script.add("sif", &[path.as_ref(), field.as_ref(), value.to_string().as_ref()]);
        }

        for (name, value) in &meta.attributes {
            self.values += 1;
            let file = self.scratch.join(self.values.to_string());
            files::write(&file, value)?;
            self.script.add("ea_set -f", &[file.as_ref(), path.as_ref(), OsStr::new(name)]);
        }
        Ok(())
    }

    /// `ln` does not make room in a folder, unless that has an index.
    fn expand(&mut self, folder: &Path, blocks: usize) {
        for _ in 0..blocks {
            self.script.add("expand_dir", &[folder.as_ref()]);
        }
    }
}

/// The blocks that each folder needs for its new names.
fn blocks_for_names<'a>(
    nodes: &[(&'a Path, &Node)],
    block_size: usize,
) -> BTreeMap<&'a Path, usize> {
    let mut bytes = BTreeMap::new();
    for (path, _) in nodes {
        let entry_size = (8 + path.file_name().unwrap_or_default().len()).next_multiple_of(4);
        // The first two entries are `.` and `..`.
        *bytes.entry(path.parent().unwrap_or(path)).or_insert(24) += entry_size;
    }
    bytes
        .into_iter()
        .map(|(folder, bytes)| (folder, bytes.div_ceil(block_size - BLOCK_WASTE)))
        .collect()
}

fn is_indexed(folder: &Path, image: &Path) -> Result<bool> {
    const INDEX_FLAG: u32 = 0x1000;
    let report = Script::of("stat", &[folder.as_ref()]).run(image)?;
    let report = String::from_utf8_lossy(&report);
    let flags = report.rsplit_once("   Flags: 0x").and_then(|(_, rest)| rest.lines().next());
    let flags = flags.and_then(|digits| u32::from_str_radix(digits, 16).ok());
    Ok(flags.context(NO_SENSE)? & INDEX_FLAG != 0)
}

fn block_size(image: &Path) -> Result<usize> {
    let mut power = [0];
    File::open(image)?.read_exact_at(&mut power, BLOCK_SIZE_OFFSET)?;
    Ok(1024 << power[0])
}
