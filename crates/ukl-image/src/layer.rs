//! Reading a layer: a tar archive of changes to a tree.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::archive::ATTRIBUTE_KEY;
use crate::{BUFFER_SIZE, Content, Meta, Node, Spool, Time, Tree};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";

const DAMAGED: &str = "it is truncated, or not a tar archive";

/// What a layer puts at a path.
struct Addition {
    path: PathBuf,
    what: Added,
}

enum Added {
    Node(Node),
    /// Another name for the file at this path.
    HardLink(PathBuf),
}

impl Tree {
    /// Applies a layer, which may be compressed with gzip or zstd. Returns the SHA-256 of the
    /// plain archive. Device nodes are left out.
    pub fn apply(&mut self, layer: impl Read, spool: &mut Spool) -> Result<String> {
        // Reading one byte more than there is room for shows that the layer is too big.
        let room = spool.room();
        let mut plain = Hashed { reader: decompress(layer)?.take(room + 1), hash: Sha256::new() };
        let additions = self.read_layer(&mut plain, spool);
        // Such a layer looks truncated too, so its size is reported first.
        if plain.reader.limit() == 0 {
            return Err(spool.exceeded());
        }

        for Addition { path, what } in additions? {
            let node = match what {
                Added::Node(node) => node,
                Added::HardLink(target) => {
                    let node = self.get(&self.place(&target)?).cloned();
                    node.with_context(|| format!("{} links to nothing", path.display()))?
                }
            };
            self.insert(&path, node)?;
        }
        Ok(format!("{:x}", plain.hash.finalize()))
    }

    /// Reads a layer to its end. Whiteouts hide only what earlier layers made, so they act at
    /// once, and the additions are returned for afterwards.
    fn read_layer(&mut self, plain: impl Read, spool: &mut Spool) -> Result<Vec<Addition>> {
        let mut archive = tar::Archive::new(plain);
        let mut additions = Vec::new();
        for entry in archive.entries()? {
            let mut entry = entry.context(DAMAGED)?;
            let path = entry.path()?.into_owned();
            let climbs = path.components().any(|part| part == Component::ParentDir);
            ensure!(!climbs, "the path {} has `..` in it", path.display());
            spool.spend(entry.size())?;

            let name = path.file_name().unwrap_or_default().as_bytes();
            if name == OPAQUE {
                let folder = self.place(path.parent().unwrap_or(&path))?;
                self.make_way_for_folder(&folder)?;
                self.empty(&folder);
            } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
                self.white_out(&path, hidden)?;
            } else if let Some(what) = read_entry(&mut entry, spool)? {
                if entry.header().entry_type().is_dir() {
                    self.make_way_for_folder(&path)?;
                }
                additions.push(Addition { path, what });
            }
        }
        // The digest covers the padding after the last entry too.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(additions)
    }

    /// A layer's folder replaces a link at `path`, so the whiteouts in it must not follow that.
    fn make_way_for_folder(&mut self, path: &Path) -> Result<()> {
        let old = self.place(path).ok().and_then(|place| self.get(&place));
        if old.is_some_and(|old| old.content != Content::Folder) {
            self.remove(path)
        } else {
            Ok(())
        }
    }

    /// Removes the file named `hidden` from the folder of `whiteout`.
    fn white_out(&mut self, whiteout: &Path, hidden: &[u8]) -> Result<()> {
        ensure!(!matches!(hidden, b"" | b"." | b".."), "{} hides nothing", whiteout.display());
        self.remove(&whiteout.with_file_name(OsStr::from_bytes(hidden)))
    }
}

/// What an entry adds, unless it is of a kind that is left out.
fn read_entry(entry: &mut tar::Entry<impl Read>, spool: &mut Spool) -> Result<Option<Added>> {
    let meta = read_meta(entry)?;
    let content = match (entry.header().entry_type(), entry.link_name()?) {
        (EntryType::Directory, _) => Content::Folder,
        (EntryType::Symlink, Some(target)) => Content::Link(target.into()),
        (EntryType::Link, Some(target)) => return Ok(Some(Added::HardLink(target.into()))),
        (EntryType::Symlink | EntryType::Link, None) => bail!("a link has no target"),
        (EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse, _) => {
            let data = spool.keep(entry).context(DAMAGED)?;
            ensure!(data.size() == entry.size(), DAMAGED);
            Content::File(data)
        }
        (EntryType::Fifo, _) => Content::Pipe,
        _ => return Ok(None),
    };
    Ok(Some(Added::Node(Node { content, meta })))
}

fn read_meta(entry: &mut tar::Entry<impl Read>) -> Result<Meta> {
    let header = entry.header();
    let or_zero = |field: io::Result<u64>| u32::try_from(field.unwrap_or(0)).unwrap_or(0);
    let mut meta = Meta {
        mode: header.mode().unwrap_or(0o644) & 0o7777,
        owner: (or_zero(header.uid()), or_zero(header.gid())),
        time: Time { seconds: or_zero(header.mtime()).into(), nanos: 0 },
        ..Meta::default()
    };
    for record in entry.pax_extensions().context(DAMAGED)?.into_iter().flatten().flatten() {
        let name = record.key().ok().and_then(|key| key.strip_prefix(ATTRIBUTE_KEY));
        if let Some(name) = name.filter(|name| Meta::is_portable(name)) {
            meta.attributes.insert(name.to_owned(), record.value_bytes().to_vec());
        }
    }
    Ok(meta)
}

fn decompress<'a>(layer: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut layer = BufReader::with_capacity(BUFFER_SIZE, layer);
    Ok(match layer.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(layer)),
        // The second is a frame that has no data.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(layer)?)
        }
        _ => Box::new(layer),
    })
}

/// A reader that hashes all that passes through it.
struct Hashed<R> {
    reader: R,
    hash: Sha256,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
