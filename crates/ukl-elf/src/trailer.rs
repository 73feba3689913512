//! A relocatable object carried at the end of an executable.
//!
//! An application's build system wants an executable, and ukl wants the object behind it.
//! As a trailer, the object follows the executable through copies, links and build caches.

const MAGIC: &[u8; 16] = b"\nukl object v1\n\0";

/// The bytes to append to an executable.
pub fn encode(object: &[u8]) -> Vec<u8> {
    [object, &(object.len() as u64).to_le_bytes(), MAGIC].concat()
}

/// The object at the end of `executable`, if there is one.
pub fn decode(executable: &[u8]) -> Option<&[u8]> {
    let (rest, length) = executable.strip_suffix(MAGIC)?.split_last_chunk()?;
    let start = rest.len().checked_sub(u64::from_le_bytes(*length) as usize)?;
    rest.get(start..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_trailer_is_found() {
        let file = [b"executable".as_slice(), &encode(b"object")].concat();
        assert_eq!(decode(&file), Some(b"object".as_slice()));
        assert_eq!(decode(&file[..file.len() - 1]), None);
        assert_eq!(decode(&file[12..]), None);
    }
}
