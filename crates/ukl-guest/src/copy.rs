//! `cp`: a tree of files, to or from the guest agent.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ukl_image::{Content, Links, Meta, Node, Spool, Time, Tree};
use ukl_protocol::{Bytes, Entry, Frame, Kind, Reply, Request};

use crate::Agent;
use crate::initramfs::details_of;

/// What the tree is called on its way.
const TOP: &str = "/top";

impl Agent {
    /// Copies the file or folder `host` to `guest`, or into it if that is a folder.
    pub(crate) fn copy_in(&mut self, host: &Path, guest: &Path) -> Result<()> {
        let mut tree = Tree::default();
        tree.add(host, TOP.as_ref(), Links::Keep)?;
        self.tell(Request::CopyIn { target: bytes(guest), name: bytes(name_of(host)?.as_ref()) });

        let mut first_names = HashMap::new();
        for (path, node) in tree.iter() {
            let below = path.strip_prefix(TOP)?;
            let kind = match &node.content {
                Content::Folder => Kind::Folder,
                Content::Pipe => Kind::Pipe,
                Content::Link(target) => Kind::Link(bytes(target)),
                Content::File(data) => match *first_names.entry(data.identity()).or_insert(below) {
                    first if first == below => Kind::File,
                    first => Kind::HardLink(bytes(first)),
                },
            };
            let data = node.data().filter(|_| kind == Kind::File);
            let Meta { mode, owner, .. } = node.meta;
            self.tell(Request::Entry(Entry {
                kind,
                mode,
                owner,
                details: details_of(below, &node.meta),
            }));
            data.map_or(Ok(()), |data| self.send_file(data))?;
        }
        self.tell(Request::CloseInput);
        self.receive().map(drop)
    }

    /// Copies the file or folder `guest` to `host`, or into it if that is a folder.
    pub(crate) fn copy_out(&mut self, guest: &Path, host: &Path) -> Result<()> {
        let names_folder = host.as_os_str().as_bytes().ends_with(b"/");
        ensure!(host.is_dir() || !names_folder, "there is no folder {}", host.display());
        let host = match guest.file_name() {
            Some(_) if host.is_dir() => host.join(name_of(guest)?),
            _ => host.to_owned(),
        };
        let host = std::path::absolute(host)?;
        let mut spool =
            Spool::new_in(host.ancestors().find(|path| path.is_dir()).unwrap_or(&host), u64::MAX)?;

        self.tell(Request::CopyOut(bytes(guest)));
        let mut tree = Tree::default();
        loop {
            match self.receive()? {
                Frame::Message(Reply::Entry(entry)) => self.take(entry, &mut tree, &mut spool)?,
                Frame::Message(Reply::Ready) => return merge(&tree, TOP.as_ref(), &host),
                other => bail!("the guest's reply makes no sense: {other:?}"),
            }
        }
    }

    fn take(&mut self, entry: Entry, tree: &mut Tree, spool: &mut Spool) -> Result<()> {
        let Entry { kind, mode, owner, details } = entry;
        let place = |below: &[u8]| Path::new(TOP).iter().chain(path(below)).collect::<PathBuf>();
        let content = match kind {
            Kind::Folder => Content::Folder,
            Kind::Pipe => Content::Pipe,
            Kind::Link(target) => Content::Link(path(&target).into()),
            Kind::File => Content::File(spool.keep(&mut Chunks {
                agent: self,
                rest: io::Cursor::default(),
                has_ended: false,
            })?),
            Kind::HardLink(first) => {
                tree.get(&place(&first)).context("a file links to nothing")?.content.clone()
            }
        };
        let attributes = details
            .attributes
            .into_iter()
            .map(|(name, value)| (String::from_utf8_lossy(&name).into_owned(), value));
        let meta = Meta {
            mode,
            owner,
            time: Time { seconds: details.seconds, nanos: details.nanos },
            attributes: attributes.filter(|(name, _)| Meta::is_portable(name)).collect(),
        };
        tree.insert(&place(&details.path), Node { content, meta })
    }
}

/// Makes what `tree` has at `top` at the path `host`. A folder that is there gains the files.
fn merge(tree: &Tree, top: &Path, host: &Path) -> Result<()> {
    let is_folder = tree.get(top).is_some_and(|node| node.content == Content::Folder);
    if !is_folder || !host.symlink_metadata().is_ok_and(|old| old.is_dir()) {
        return tree.save(top, host);
    }
    let mut children = tree.list(top).into_iter();
    children.try_for_each(|child| merge(tree, &child, &host.join(child.strip_prefix(top)?)))
}

/// One file's content, as it comes from the agent.
struct Chunks<'a> {
    agent: &'a mut Agent,
    rest: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for Chunks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.rest.read(buffer)?;
        if count > 0 || self.has_ended {
            return Ok(count);
        }
        let Frame::Data(_, chunk) = self.agent.receive().map_err(io::Error::other)? else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        self.has_ended = chunk.is_empty();
        self.rest = io::Cursor::new(chunk);
        self.rest.read(buffer)
    }
}

/// As for `cp`, the files of `folder/.` go straight into the target.
fn name_of(host: &Path) -> Result<&OsStr> {
    let is_contents = host.as_os_str().as_bytes().ends_with(b"/.") || host.as_os_str() == ".";
    let name = if is_contents { Some(".".as_ref()) } else { host.file_name() };
    name.with_context(|| format!("{} has no name of its own", host.display()))
}

fn bytes(path: &Path) -> Bytes {
    path.as_os_str().as_bytes().to_vec()
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
