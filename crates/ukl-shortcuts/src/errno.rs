use std::{fmt, io};

/// This crate's result.
pub type Result<T> = std::result::Result<T, Errno>;

/// The kernel returns an error as its negated number, which is at most this.
const MAX_ERRNO: isize = 4095;

/// An error number from the kernel. `?` turns it into an [`io::Error`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Errno(pub(crate) i32);

impl Errno {
    /// `EAGAIN`: the call would block, or its timeout has passed.
    #[doc(alias = "WOULDBLOCK")]
    pub const AGAIN: Self = Self(libc::EAGAIN);
    /// `ECONNRESET`: the peer has reset the connection.
    pub const CONNRESET: Self = Self(libc::ECONNRESET);
    /// `EINTR`: a signal came first.
    pub const INTR: Self = Self(libc::EINTR);
    /// `EINVAL`: an argument is out of range.
    pub const INVAL: Self = Self(libc::EINVAL);
    /// `ENOMEM`: there is not enough memory.
    pub const NOMEM: Self = Self(libc::ENOMEM);
    /// `ENOSYS`: there is no kernel to call, because the program is not in ring 0.
    pub const NOSYS: Self = Self(libc::ENOSYS);
    /// `EPIPE`: the connection is closed for writing.
    pub const PIPE: Self = Self(libc::EPIPE);

    /// The number, as C's `errno` would hold it.
    pub const fn raw_os_error(self) -> i32 {
        self.0
    }

    /// The kind that [`io::Error`] gives it.
    pub fn kind(self) -> io::ErrorKind {
        io::Error::from(self).kind()
    }

    /// This thread's `errno`.
    pub(crate) fn last() -> Self {
        Self(io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO))
    }

    /// Tells an error from a result, in a value that the kernel returned.
    #[inline]
    pub(crate) fn check(returned: isize) -> Result<usize> {
        if (-MAX_ERRNO..0).contains(&returned) {
            Err(Self(-returned as i32))
        } else {
            Ok(returned as usize)
        }
    }
}

impl From<Errno> for io::Error {
    fn from(errno: Errno) -> Self {
        Self::from_raw_os_error(errno.0)
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&io::Error::from(*self), f)
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&io::Error::from(*self), f)
    }
}

impl std::error::Error for Errno {}
