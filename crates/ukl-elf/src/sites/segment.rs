//! The segment that a rewritten file gains.
//!
//! It holds the gate's address, the trampolines, their unwind information, and sometimes the
//! file's program headers, in that order.

pub struct Segment {
    /// Where it is loaded.
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Segment {
    /// The address of the next byte to be added.
    pub fn end(&self) -> u64 {
        self.address + self.bytes.len() as u64
    }

    /// Pads it to a multiple of 8 bytes.
    pub fn align(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
    }
}
