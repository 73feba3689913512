//! The bytes of every connection, in both directions. Each follows from its offset.

use std::fmt::Write;

use anyhow::{Result, ensure};

/// The `length` bytes at `offset`. The guest's stream.c has the same rule.
pub fn bytes(offset: u32, length: u32) -> Vec<u8> {
    let byte_at = |index: u32| (offset.wrapping_add(index).wrapping_mul(2654435761) >> 24) as u8;
    (0..length).map(byte_at).collect()
}

/// Fails unless `hexadecimal` is the `count` bytes that the application should read at `offset`.
pub fn check(offset: u32, count: u32, hexadecimal: &str) -> Result<()> {
    let mut expected = String::new();
    for byte in bytes(offset, count) {
        write!(expected, "{byte:02x}")?;
    }
    ensure!(
        hexadecimal == expected,
        "the {count} bytes that were read at offset {offset} are wrong"
    );
    Ok(())
}
