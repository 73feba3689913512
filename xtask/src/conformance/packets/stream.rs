//! The bytes of every connection, in both directions. Each follows from its offset.

/// The `length` bytes at `offset`. The guest's sockets.c has the same rule.
pub fn bytes(offset: u32, length: u32) -> Vec<u8> {
    let byte_at = |index: u32| (offset.wrapping_add(index).wrapping_mul(2654435761) >> 24) as u8;
    (0..length).map(byte_at).collect()
}
