//! Framing on the virtio port: a tag byte, a little-endian `u32` length, and the payload.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

// The tag of a data frame is the number of its stream.
const INPUT_TAG: u8 = Stream::Input as u8;
const OUTPUT_TAG: u8 = Stream::Output as u8;
const ERROR_TAG: u8 = Stream::Error as u8;
const MESSAGE_TAG: u8 = 3;
const TUNNEL_TAG: u8 = 4;

const MAX_PAYLOAD: usize = 16 << 20;

/// One of the application's standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// Standard input.
    Input = 0,
    /// Standard output.
    Output = 1,
    /// Standard error.
    Error = 2,
}

/// One unit on the port.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame<M> {
    /// Bytes of a stream, as they are.
    Data(Stream, Vec<u8>),
    /// A control message, as JSON.
    Message(M),
    /// Bytes of the [tunnel](crate::Tunnels) with this number. None at all closes it.
    Tunnel(u32, Vec<u8>),
}

impl<M: Serialize + DeserializeOwned> Frame<M> {
    /// Writes the frame.
    pub fn write_to(&self, port: impl Write) -> io::Result<()> {
        match self {
            Self::Data(stream, bytes) => write_frame(port, *stream as u8, bytes),
            Self::Message(message) => write_frame(port, MESSAGE_TAG, &serde_json::to_vec(message)?),
            Self::Tunnel(number, bytes) => {
                let payload = [&number.to_le_bytes(), bytes.as_slice()].concat();
                write_frame(port, TUNNEL_TAG, &payload)
            }
        }
    }

    /// Reads the next frame. The end of the port is `UnexpectedEof`.
    pub fn read_from(mut port: impl Read) -> io::Result<Self> {
        let mut header = [0; 5];
        port.read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_PAYLOAD {
            return Err(invalid("a frame is too long"));
        }
        let mut payload = vec![0; length];
        port.read_exact(&mut payload)?;
        Self::decode(tag, payload)
    }

    fn decode(tag: u8, payload: Vec<u8>) -> io::Result<Self> {
        match tag {
            INPUT_TAG => Ok(Self::Data(Stream::Input, payload)),
            OUTPUT_TAG => Ok(Self::Data(Stream::Output, payload)),
            ERROR_TAG => Ok(Self::Data(Stream::Error, payload)),
            MESSAGE_TAG => Ok(Self::Message(serde_json::from_slice(&payload)?)),
            TUNNEL_TAG => {
                let (number, bytes) =
                    payload.split_first_chunk().ok_or_else(|| invalid("a tunnel has no number"))?;
                Ok(Self::Tunnel(u32::from_le_bytes(*number), bytes.to_vec()))
            }
            _ => Err(invalid("a frame has an unknown tag")),
        }
    }
}

/// Makes one write of it all, since each write to the port is a trip to the other side.
fn write_frame(mut port: impl Write, tag: u8, payload: &[u8]) -> io::Result<()> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
    port.write_all(&[&[tag][..], &length.to_le_bytes(), payload].concat())
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
