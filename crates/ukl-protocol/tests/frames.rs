//! Frames on the wire.

use std::io;

use ukl_protocol::{Exit, Frame, Stream, ToHost};

#[test]
fn the_encoding_is_the_one_that_old_bundles_speak() {
    let wire = b"\x01\x02\0\0\0\xff\0\x03\x15\0\0\0{\"Exited\":{\"Code\":7}}";
    let frames =
        [Frame::Data(Stream::Output, vec![0xff, 0]), Frame::Message(ToHost::Exited(Exit::Code(7)))];
    let mut read = &wire[..];
    let mut written = Vec::new();
    for frame in frames {
        frame.write_to(&mut written).unwrap();
        assert_eq!(Frame::read_from(&mut read).unwrap(), frame);
    }
    assert_eq!(written, wire);
}

#[test]
fn damage_is_an_error() {
    let kind = |wire: &[u8]| Frame::<ToHost>::read_from(wire).unwrap_err().kind();
    assert_eq!(kind(b"\x01\x02\0\0\0x"), io::ErrorKind::UnexpectedEof);
    assert_eq!(kind(b"\x09\0\0\0\0"), io::ErrorKind::InvalidData);
    assert_eq!(kind(b"\x01\xff\xff\xff\xff"), io::ErrorKind::InvalidData);
}
