//! `cp`: a tree of files, to or from the host.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use ukl_protocol::{Frame, Kind, Reply, Request, Stream};

use super::connection::Connection;
use crate::system::copy::{self, Maker};

const CHUNK_SIZE: u64 = 64 << 10;

/// Sends the tree at `top`.
pub fn send(top: &Path, connection: &Connection) -> Result<()> {
    let replies = &connection.replies;
    copy::walk(top, &mut |entry, source| {
        let file = (entry.kind == Kind::File).then(|| File::open(source)).transpose()?;
        replies.send(&Frame::Message(Reply::Entry(entry)))?;
        let Some(file) = file else { return Ok(()) };
        loop {
            let mut chunk = Vec::new();
            let length = (&file).take(CHUNK_SIZE).read_to_end(&mut chunk)?;
            replies.send(&Frame::Data(Stream::Output, chunk))?;
            if length == 0 {
                return Ok(());
            }
        }
    })?;
    replies.tell(Reply::Ready);
    Ok(())
}

/// Makes the tree that follows at `target`, or in it under `name` if that is a folder.
pub fn receive(target: &Path, name: &Path, connection: &Connection) -> Result<()> {
    let names_folder = target.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(target.is_dir() || !names_folder, "there is no folder {}", target.display());
    let mut maker = Maker::new(if target.is_dir() { target.join(name) } else { target.to_owned() });
    loop {
        match connection.receive()? {
            Frame::Message(Request::Entry(entry)) => {
                maker.make(entry, |out| connection.receive_file(out))?
            }
            Frame::Message(Request::CloseInput) => break,
            _ => bail!("the copy was cut short"),
        }
    }
    maker.finish()?;
    connection.replies.tell(Reply::Ready);
    Ok(())
}
