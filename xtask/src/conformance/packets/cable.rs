//! The socket that leads to the guest's card. Each frame on it follows its length.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};

use super::frames::{self, RawFrame, VirtioHeader};

/// A socket may pass a longer write on in pieces.
const MAX_BURST_BYTES: usize = 32 << 10;

/// The receive ring holds more.
const MAX_BURST_FRAMES: usize = 128;

/// QEMU lets the guest run after it has read so many from a tap device.
const MAX_TAP_BURST_FRAMES: usize = 50;

pub struct Cable<'a> {
    near_end: BufReader<UnixStream>,
    /// The device's end.
    far_end: &'a UnixStream,
    /// Whether the card has offloads. Each frame then begins with a [`VirtioHeader`].
    pub has_offloads: bool,
}

impl<'a> Cable<'a> {
    pub fn new(near_end: UnixStream, far_end: &'a UnixStream, has_offloads: bool) -> Self {
        Self { near_end: BufReader::new(near_end), far_end, has_offloads }
    }

    pub fn near_end(&self) -> &UnixStream {
        self.near_end.get_ref()
    }

    /// The most frames that the driver can find in its ring all at once.
    pub fn most_frames_in_a_burst(&self) -> usize {
        if self.has_offloads { MAX_TAP_BURST_FRAMES } else { MAX_BURST_FRAMES }
    }

    pub fn send_burst(&mut self, frames: &[RawFrame]) -> Result<()> {
        let burst: Vec<u8> = frames.iter().flat_map(|frame| self.encode(frame)).collect();
        let fits = burst.len() <= MAX_BURST_BYTES && frames.len() <= self.most_frames_in_a_burst();
        ensure!(fits, "a burst is too long to arrive all at once");
        Ok(self.near_end.get_mut().write_all(&burst)?)
    }

    /// Leaves the device no room to write, until we next read.
    pub fn fill(&mut self) -> Result<()> {
        self.far_end.set_nonblocking(true)?;
        let filler = self.encode(&frames::filler());
        loop {
            match self.far_end.write(&filler) {
                Ok(count) => ensure!(count == filler.len(), "the cable took part of a frame"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn read(&mut self) -> Result<RawFrame> {
        let mut length = [0; 4];
        self.near_end.read_exact(&mut length).context("the guest sends no frame")?;
        let mut length = u32::from_be_bytes(length) as usize;

        let mut header = [0; VirtioHeader::LENGTH];
        if self.has_offloads {
            length = length.checked_sub(header.len()).context("a frame has no virtio header")?;
            self.near_end.read_exact(&mut header)?;
        }
        let mut bytes = vec![0; length];
        self.near_end.read_exact(&mut bytes)?;
        Ok(RawFrame { header: VirtioHeader::from_bytes(header), bytes })
    }

    fn encode(&self, frame: &RawFrame) -> Vec<u8> {
        let header = if self.has_offloads { frame.header.to_bytes() } else { Vec::new() };
        let length = (header.len() + frame.bytes.len()) as u32;
        [&length.to_be_bytes(), &header[..], &frame.bytes].concat()
    }
}
