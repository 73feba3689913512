//! The application's reads and writes, in each of their forms.

use anyhow::Result;
use libc::c_int;

use super::dice::Dice;
use crate::conformance::packets::scene::Scene;
use crate::conformance::packets::words::{ALL, Buffer, FilePart, Output};

pub fn reply(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    match dice.u8(..10) {
        0 => scene.write_with("send", dice.length(), libc::MSG_MORE),
        1 => scene.write_with("send", dice.length(), libc::MSG_NOSIGNAL),
        _ => scene.write(dice.length()),
    }
}

pub fn read(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let limit = if dice.u8(..4) > 0 { ALL } else { dice.length() };
    let call = dice.pick(&["read", "read", "recv"]);
    let flags = if call == "read" { 0 } else { read_flags(dice) };
    scene.read_with(call, limit, flags).map(drop)
}

fn read_flags(dice: &mut Dice) -> c_int {
    dice.pick(&[0, libc::MSG_DONTWAIT, libc::MSG_PEEK])
}

/// A few buffers, which often fit in one segment.
fn vector(dice: &mut Dice) -> Vec<Buffer> {
    let buffer = |dice: &mut Dice| match dice.u8(..16) {
        0 => Buffer::Untouched(dice.length()),
        1 | 2 => Buffer::Resident(0),
        3..6 => Buffer::Resident(dice.length()),
        _ => Buffer::Resident(dice.u32(1..200)),
    };
    (0..dice.usize(1..=5)).map(|_| buffer(dice)).collect()
}

/// The same, but now and then with a bad pointer.
fn doubtful_vector(dice: &mut Dice) -> Vec<Buffer> {
    let mut buffers = vector(dice);
    if dice.u8(..10) == 0 {
        buffers.insert(dice.usize(..=buffers.len()), Buffer::Forbidden(10));
    }
    buffers
}

pub fn vector_reply(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let buffers = doubtful_vector(dice);
    let flags = dice.pick(&[0, 0, libc::MSG_NOSIGNAL, libc::MSG_MORE]);
    let call = match dice.u8(..4) {
        0 => Output::Sendmsg(&buffers, flags),
        1 => Output::Sendmmsg(&buffers, flags),
        _ => Output::Writev(&buffers),
    };
    scene.output(&[call]).map(drop)
}

pub fn vector_read(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    match dice.u8(..4) {
        0 => scene.read_into("recvmmsg", &vector(dice), 0),
        1 => scene.read_into("recvmsg", &doubtful_vector(dice), read_flags(dice)),
        _ => scene.read_into("readv", &doubtful_vector(dice), 0),
    }
    .map(drop)
}

pub fn file_reply(scene: &mut Scene, dice: &mut Dice) -> Result<()> {
    let size = if dice.bool() { dice.length() } else { dice.u32(1..10_000) };
    let start = if dice.bool() { 0 } else { dice.u32(..=size) };
    let length = if dice.bool() { size } else { dice.length() };
    let file = Output::Sendfile(FilePart { size, start, length, has_pointer: dice.bool() });
    if dice.u8(..3) > 0 {
        return scene.output(&[file]).map(drop);
    }
    scene.output(&[Output::Cork, Output::Writev(&vector(dice))])?;
    scene.output(&[file, Output::Uncork]).map(drop)
}
