//! Memory to receive into that need not be initialised first.

use std::mem::MaybeUninit;

/// Where a `recv_uninit` function can put bytes. The kind of buffer decides what it returns:
///
/// | Buffer | [`Output`](Self::Output) |
/// |---|---|
/// | `&mut [MaybeUninit<u8>]`, or an array | The bytes received, and the rest of the buffer |
/// | [`spare_capacity(&mut vec)`](spare_capacity) | How many bytes the vector has gained |
///
/// No other crate can implement it.
pub trait UninitBuffer: Sealed {
    /// What a receive into this buffer returns.
    type Output;

    /// The memory to receive into.
    #[doc(hidden)]
    fn room(&mut self) -> &mut [MaybeUninit<u8>];

    /// # Safety
    ///
    /// [`room`](Self::room) has at least `count` bytes, and the first `count` are initialised.
    #[doc(hidden)]
    unsafe fn assume_received(self, count: usize) -> Self::Output;
}

/// The crate does not export this, which closes [`UninitBuffer`].
pub trait Sealed {}

impl Sealed for &mut [MaybeUninit<u8>] {}

impl<'a> UninitBuffer for &'a mut [MaybeUninit<u8>] {
    type Output = (&'a mut [u8], &'a mut [MaybeUninit<u8>]);

    #[inline]
    fn room(&mut self) -> &mut [MaybeUninit<u8>] {
        self
    }

    #[inline]
    unsafe fn assume_received(self, count: usize) -> Self::Output {
        let (received, rest) = self.split_at_mut(count);
        // SAFETY: the caller has promised that these bytes are initialised.
        (unsafe { received.assume_init_mut() }, rest)
    }
}

impl<const N: usize> Sealed for &mut [MaybeUninit<u8>; N] {}

impl<'a, const N: usize> UninitBuffer for &'a mut [MaybeUninit<u8>; N] {
    type Output = (&'a mut [u8], &'a mut [MaybeUninit<u8>]);

    #[inline]
    fn room(&mut self) -> &mut [MaybeUninit<u8>] {
        self.as_mut_slice()
    }

    #[inline]
    unsafe fn assume_received(self, count: usize) -> Self::Output {
        // SAFETY: the slice is the same memory, so the caller's promise holds for it.
        unsafe { self.as_mut_slice().assume_received(count) }
    }
}

/// The unused end of a vector, from [`spare_capacity`].
#[derive(Debug)]
pub struct SpareCapacity<'a>(&'a mut Vec<u8>);

/// Has a receive append to `vector`, within the capacity that it already has.
///
/// Reserve some first: with no room, a receive returns 0, as it does at the end of a stream.
#[inline]
pub fn spare_capacity(vector: &mut Vec<u8>) -> SpareCapacity<'_> {
    SpareCapacity(vector)
}

impl Sealed for SpareCapacity<'_> {}

impl UninitBuffer for SpareCapacity<'_> {
    type Output = usize;

    #[inline]
    fn room(&mut self) -> &mut [MaybeUninit<u8>] {
        self.0.spare_capacity_mut()
    }

    #[inline]
    unsafe fn assume_received(self, count: usize) -> usize {
        // SAFETY: the caller has promised that this much of the spare capacity is initialised.
        unsafe { self.0.set_len(self.0.len() + count) };
        count
    }
}

/// Calls `receive` with the start and the length of `buffer`, and returns what it has put there.
///
/// # Safety
///
/// If `receive` returns a count, it has initialised that many bytes from the start, or all of them.
#[inline]
pub(crate) unsafe fn fill<B: UninitBuffer>(
    mut buffer: B,
    receive: impl FnOnce(*mut libc::c_void, usize) -> crate::Result<usize>,
) -> crate::Result<B::Output> {
    let room = buffer.room();
    let length = room.len();
    // The descriptor may be any socket, and a few kinds report the length of a cut message.
    let count = receive(room.as_mut_ptr().cast(), length)?.min(length);
    // SAFETY: the count is within the room, and the caller has promised the rest.
    Ok(unsafe { buffer.assume_received(count) })
}
