//! A relocatable object carried at the end of an executable.
//!
//! An application's build system wants an executable, and ukl wants the object behind it.
//! As a trailer, the object follows the executable through copies, links and build caches.

use crate::{layout, parse};

const MAGIC: &[u8; 16] = b"\nukl object v1\n\0";

/// What follows an executable that the compiler wrappers linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trailer<'a> {
    /// The object.
    pub object: &'a [u8],
    /// What the application's build has appended in its turn.
    pub payload: &'a [u8],
}

/// The bytes to append to an executable.
pub fn encode(object: &[u8]) -> Vec<u8> {
    [object, &(object.len() as u64).to_le_bytes(), MAGIC].concat()
}

/// The trailer of `executable`, if it has one.
pub fn decode(executable: &[u8]) -> Option<Trailer<'_>> {
    split(layout::appended(&parse(executable).ok()?))
}

/// The object, or the payload, may hold the magic too. Only ours follows the object's length.
fn split(appended: &[u8]) -> Option<Trailer<'_>> {
    memchr::memmem::find_iter(appended, MAGIC).find_map(|offset| {
        let (object, length) = appended[..offset].split_last_chunk()?;
        let payload = &appended[offset + MAGIC.len()..];
        (u64::from_le_bytes(*length) == object.len() as u64).then_some(Trailer { object, payload })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_trailer_is_found() {
        let inner = encode(b"object");
        let object = [b"holds ".as_slice(), &inner].concat();
        let appended = [encode(&object), inner.clone()].concat();
        assert_eq!(split(&appended), Some(Trailer { object: &object, payload: &inner }));
        assert_eq!(split(&inner[..inner.len() - 1]), None);
        assert_eq!(split(&inner[2..]), None);
    }
}
