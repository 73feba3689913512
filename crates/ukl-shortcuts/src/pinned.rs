use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{fmt, slice};

use libc::{c_int, c_ulong};

use crate::gate::entry;
use crate::{Errno, Result};

/// Zeroed bytes which are never moved or reclaimed, and so never fault.
///
/// They are ordinary memory in every other way, so the shortcuts and every system call accept
/// them. They are freed on drop, or when the process dies.
///
/// `fork` copies the bytes at once, so neither process sees the other's writes. The child's copy
/// is not pinned, and the parent's is not freed until the child has let go of its own.
/// Outside ring 0 the buffer is a private mapping, locked as far as `RLIMIT_MEMLOCK` allows.
///
/// ```
/// let mut buffer = ukl_shortcuts::PinnedBuffer::new(64 << 10)?;
/// buffer[..5].copy_from_slice(b"hello");
/// assert_eq!(&buffer[..6], b"hello\0");
/// # Ok::<(), ukl_shortcuts::Errno>(())
/// ```
///
/// No slice outlives it:
///
/// ```compile_fail,E0505
/// let buffer = ukl_shortcuts::PinnedBuffer::new(1).unwrap();
/// let bytes = &buffer[..];
/// drop(buffer);
/// println!("{bytes:?}");
/// ```
///
/// # Invariants
///
/// - **Mapped:** the bytes are one whole readable and writable mapping, from [`new`](Self::new)
///   until the drop.
/// - **Initialised:** the kernel zeroed them, and they have had only bytes written to them since.
/// - **Owned:** nothing else refers to them, in this process or in another.
#[doc(alias = "ukl_pinned_alloc", alias = "mlock")]
pub struct PinnedBuffer {
    bytes: NonNull<[u8]>,
}

// SAFETY: by the invariants the bytes are owned, as those of a Box<[u8]> are, and any thread can
// use or unmap a mapping.
unsafe impl Send for PinnedBuffer {}
// SAFETY: by the invariants the bytes are owned, and a shared reference can only read them.
unsafe impl Sync for PinnedBuffer {}

impl PinnedBuffer {
    /// Allocates `length` bytes.
    ///
    /// # Errors
    ///
    /// [`Errno::INVAL`] if `length` is zero, and [`Errno::NOMEM`] if that much is not free.
    pub fn new(length: usize) -> Result<Self> {
        // INVARIANT: the mapping is new, private, zeroed and `length` bytes long.
        let start = allocate_private(length)?;
        Ok(Self { bytes: NonNull::slice_from_raw_parts(start, length) })
    }
}

impl Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: by the invariants the bytes are mapped and initialised. They are owned, so the
        // borrow of `self` keeps writers away.
        unsafe { slice::from_raw_parts(self.bytes.cast().as_ptr(), self.bytes.len()) }
    }
}

impl DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the invariants the bytes are mapped and initialised. They are owned, so the
        // exclusive borrow of `self` is the only way to them.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: by the invariants this is one whole mapping, and it is owned, so nothing uses it
        // afterwards.
        unsafe { libc::munmap(self.bytes.as_ptr().cast(), self.bytes.len()) };
    }
}

impl fmt::Debug for PinnedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PinnedBuffer").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A new, zeroed mapping, which `munmap` frees, and of which a child gets a copy.
fn allocate_private(length: usize) -> Result<NonNull<u8>> {
    // SAFETY: the entry point takes an integer, and maps memory where there was none.
    let pinned = unsafe { entry!(__ukl_map_pinned_private(length as c_ulong)) };
    or_ordinary_mapping(pinned, length, libc::MAP_PRIVATE)
}

/// A new, zeroed mapping, which `munmap` frees, and which a child shares.
#[cfg(feature = "ffi")]
pub(crate) fn allocate_shared(length: usize) -> Result<NonNull<u8>> {
    // SAFETY: the entry point takes an integer, and maps memory where there was none.
    let pinned = unsafe { entry!(__ukl_map_pinned(length as c_ulong)) };
    or_ordinary_mapping(pinned, length, libc::MAP_SHARED)
}

/// The address that the kernel gave, or if it could not be asked, an ordinary mapping's.
fn or_ordinary_mapping(
    pinned: Result<usize>,
    length: usize,
    sharing: c_int,
) -> Result<NonNull<u8>> {
    let address = match pinned {
        Ok(address) => ptr::with_exposed_provenance_mut(address),
        Err(Errno::NOSYS) => map_locked(length, sharing)?,
        Err(errno) => return Err(errno),
    };
    NonNull::new(address).ok_or(Errno::NOMEM)
}

/// The nearest thing to pinned memory that an ordinary process can have.
fn map_locked(length: usize, sharing: c_int) -> Result<*mut u8> {
    // Populating more than there is would wake the OOM killer, where the kernel's path fails.
    // SAFETY: sysconf takes no pointer.
    let physical_memory =
        unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE) };
    if length > physical_memory as usize {
        return Err(Errno::NOMEM);
    }
    let flags = sharing | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    // SAFETY: without MAP_FIXED, this maps memory where there was none.
    let address = unsafe {
        libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
    };
    if address == libc::MAP_FAILED {
        return Err(Errno::last());
    }
    // SAFETY: the range is the mapping just made. If locking is refused, it still works.
    unsafe { libc::mlock(address, length) };
    Ok(address.cast())
}
