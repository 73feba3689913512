//! The host side, at the other end of the virtio port.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use ukl_protocol::{Frame, ToGuest, ToHost};

use crate::devices::wait_for;

/// A handle that any thread may send on.
#[derive(Clone)]
pub struct Host {
    reader: Arc<Mutex<BufReader<File>>>,
    writer: Arc<Mutex<File>>,
}

impl Host {
    pub fn connect() -> Result<Self> {
        let port = wait_for("the virtio port to the host", open_port)?;
        Ok(Self {
            reader: Arc::new(Mutex::new(BufReader::new(port.try_clone()?))),
            writer: Arc::new(Mutex::new(port)),
        })
    }

    /// Blocks while the host is not reading. A failure means that the host is gone, and the
    /// machine with it, so there is nobody to tell.
    pub fn send(&self, frame: &Frame<ToHost>) {
        let port = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = frame.write_to(&*port);
    }

    pub fn tell(&self, message: ToHost) {
        self.send(&Frame::Message(message));
    }

    /// Sends `message`, and lets no thread send more until the host's next frame has come.
    pub fn tell_and_keep_silent(&self, message: ToHost) -> io::Result<Frame<ToGuest>> {
        let port = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        Frame::Message(message).write_to(&*port)?;
        self.receive()
    }

    pub fn receive(&self) -> io::Result<Frame<ToGuest>> {
        let mut port = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        Frame::read_from(&mut *port)
    }
}

/// Opens the machine's only port, once the kernel has added it.
fn open_port() -> Option<File> {
    let entry = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().next()?;
    let device = Path::new("/dev").join(entry.file_name());
    File::options().read(true).write(true).open(device).ok()
}
