use crate::{Errno, Result};

bitflags::bitflags! {
    /// The `MSG_*` flags for sending. A call fails with [`Errno::INVAL`] for any other bit.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SendFlags: u32 {
        /// Fail with [`Errno::AGAIN`] in place of waiting.
        const DONTWAIT = libc::MSG_DONTWAIT as u32;
        /// More will follow, so hold a partial segment back.
        const MORE = libc::MSG_MORE as u32;
        /// Raise no `SIGPIPE`.
        const NOSIGNAL = libc::MSG_NOSIGNAL as u32;
        /// Send urgent data.
        const OOB = libc::MSG_OOB as u32;
    }

    /// The `MSG_*` flags for receiving. A call fails with [`Errno::INVAL`] for any other bit.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct RecvFlags: u32 {
        /// Fail with [`Errno::AGAIN`] in place of waiting.
        const DONTWAIT = libc::MSG_DONTWAIT as u32;
        /// Receive urgent data.
        const OOB = libc::MSG_OOB as u32;
        /// Leave the data for the next call.
        const PEEK = libc::MSG_PEEK as u32;
        /// Wait until the buffer is full.
        const WAITALL = libc::MSG_WAITALL as u32;
    }
}

impl SendFlags {
    /// The bits, if all are flags above. Safe code can set any bit, and one such as `MSG_ZEROCOPY`
    /// would have the kernel read a buffer after the call has returned.
    #[inline]
    pub(crate) fn checked_bits(self) -> Result<u32> {
        if Self::all().contains(self) { Ok(self.bits()) } else { Err(Errno::INVAL) }
    }
}

impl RecvFlags {
    /// The bits, if all are flags above. Safe code can set any bit, and one such as `MSG_TRUNC`
    /// would have the kernel report more bytes than it wrote.
    #[inline]
    pub(crate) fn checked_bits(self) -> Result<u32> {
        if Self::all().contains(self) { Ok(self.bits()) } else { Err(Errno::INVAL) }
    }
}
