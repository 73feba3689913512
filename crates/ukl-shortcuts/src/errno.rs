use std::{fmt, io};

/// This crate's result.
pub type Result<T> = std::result::Result<T, Errno>;

/// The kernel returns an error as its negated number, which is at most this.
const MAX_ERRNO: isize = 4095;

/// An error number from the kernel. `?` turns it into an [`io::Error`].
///
/// Each of Linux's errors is a constant, named as in rustix: C's name without its `E`, except for
/// [`ACCESS`](Self::ACCESS) and [`TOOBIG`](Self::TOOBIG). A `match` can use them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Errno(pub(crate) i32);

impl Errno {
    /// The error that C's `errno` would hold as `number`.
    pub const fn from_raw_os_error(number: i32) -> Self {
        Self(number)
    }

    /// The number in `error`, if it came from the operating system.
    pub fn from_io_error(error: &io::Error) -> Option<Self> {
        error.raw_os_error().map(Self)
    }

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

/// Declares a constant for each of C's names.
macro_rules! constants {
    ($($name:ident = $c_name:ident,)*) => {
        impl Errno {
            $(
                #[doc = concat!("`", stringify!($c_name), "`")]
                pub const $name: Self = Self(libc::$c_name);
            )*
        }

        #[cfg(test)]
        const CONSTANTS: &[(&str, Errno)] = &[$((stringify!($name), Errno::$name)),*];
    };
}

constants! {
    ACCESS = EACCES,
    ADDRINUSE = EADDRINUSE,
    ADDRNOTAVAIL = EADDRNOTAVAIL,
    ADV = EADV,
    AFNOSUPPORT = EAFNOSUPPORT,
    AGAIN = EAGAIN,
    ALREADY = EALREADY,
    BADE = EBADE,
    BADF = EBADF,
    BADFD = EBADFD,
    BADMSG = EBADMSG,
    BADR = EBADR,
    BADRQC = EBADRQC,
    BADSLT = EBADSLT,
    BFONT = EBFONT,
    BUSY = EBUSY,
    CANCELED = ECANCELED,
    CHILD = ECHILD,
    CHRNG = ECHRNG,
    COMM = ECOMM,
    CONNABORTED = ECONNABORTED,
    CONNREFUSED = ECONNREFUSED,
    CONNRESET = ECONNRESET,
    DEADLK = EDEADLK,
    DEADLOCK = EDEADLOCK,
    DESTADDRREQ = EDESTADDRREQ,
    DOM = EDOM,
    DOTDOT = EDOTDOT,
    DQUOT = EDQUOT,
    EXIST = EEXIST,
    FAULT = EFAULT,
    FBIG = EFBIG,
    HOSTDOWN = EHOSTDOWN,
    HOSTUNREACH = EHOSTUNREACH,
    HWPOISON = EHWPOISON,
    IDRM = EIDRM,
    ILSEQ = EILSEQ,
    INPROGRESS = EINPROGRESS,
    INTR = EINTR,
    INVAL = EINVAL,
    IO = EIO,
    ISCONN = EISCONN,
    ISDIR = EISDIR,
    ISNAM = EISNAM,
    KEYEXPIRED = EKEYEXPIRED,
    KEYREJECTED = EKEYREJECTED,
    KEYREVOKED = EKEYREVOKED,
    L2HLT = EL2HLT,
    L2NSYNC = EL2NSYNC,
    L3HLT = EL3HLT,
    L3RST = EL3RST,
    LIBACC = ELIBACC,
    LIBBAD = ELIBBAD,
    LIBEXEC = ELIBEXEC,
    LIBMAX = ELIBMAX,
    LIBSCN = ELIBSCN,
    LNRNG = ELNRNG,
    LOOP = ELOOP,
    MEDIUMTYPE = EMEDIUMTYPE,
    MFILE = EMFILE,
    MLINK = EMLINK,
    MSGSIZE = EMSGSIZE,
    MULTIHOP = EMULTIHOP,
    NAMETOOLONG = ENAMETOOLONG,
    NAVAIL = ENAVAIL,
    NETDOWN = ENETDOWN,
    NETRESET = ENETRESET,
    NETUNREACH = ENETUNREACH,
    NFILE = ENFILE,
    NOANO = ENOANO,
    NOBUFS = ENOBUFS,
    NOCSI = ENOCSI,
    NODATA = ENODATA,
    NODEV = ENODEV,
    NOENT = ENOENT,
    NOEXEC = ENOEXEC,
    NOKEY = ENOKEY,
    NOLCK = ENOLCK,
    NOLINK = ENOLINK,
    NOMEDIUM = ENOMEDIUM,
    NOMEM = ENOMEM,
    NOMSG = ENOMSG,
    NONET = ENONET,
    NOPKG = ENOPKG,
    NOPROTOOPT = ENOPROTOOPT,
    NOSPC = ENOSPC,
    NOSR = ENOSR,
    NOSTR = ENOSTR,
    NOSYS = ENOSYS,
    NOTBLK = ENOTBLK,
    NOTCONN = ENOTCONN,
    NOTDIR = ENOTDIR,
    NOTEMPTY = ENOTEMPTY,
    NOTNAM = ENOTNAM,
    NOTRECOVERABLE = ENOTRECOVERABLE,
    NOTSOCK = ENOTSOCK,
    NOTSUP = ENOTSUP,
    NOTTY = ENOTTY,
    NOTUNIQ = ENOTUNIQ,
    NXIO = ENXIO,
    OPNOTSUPP = EOPNOTSUPP,
    OVERFLOW = EOVERFLOW,
    OWNERDEAD = EOWNERDEAD,
    PERM = EPERM,
    PFNOSUPPORT = EPFNOSUPPORT,
    PIPE = EPIPE,
    PROTO = EPROTO,
    PROTONOSUPPORT = EPROTONOSUPPORT,
    PROTOTYPE = EPROTOTYPE,
    RANGE = ERANGE,
    REMCHG = EREMCHG,
    REMOTE = EREMOTE,
    REMOTEIO = EREMOTEIO,
    RESTART = ERESTART,
    RFKILL = ERFKILL,
    ROFS = EROFS,
    SHUTDOWN = ESHUTDOWN,
    SOCKTNOSUPPORT = ESOCKTNOSUPPORT,
    SPIPE = ESPIPE,
    SRCH = ESRCH,
    SRMNT = ESRMNT,
    STALE = ESTALE,
    STRPIPE = ESTRPIPE,
    TIME = ETIME,
    TIMEDOUT = ETIMEDOUT,
    TOOBIG = E2BIG,
    TOOMANYREFS = ETOOMANYREFS,
    TXTBSY = ETXTBSY,
    UCLEAN = EUCLEAN,
    UNATCH = EUNATCH,
    USERS = EUSERS,
    WOULDBLOCK = EWOULDBLOCK,
    XDEV = EXDEV,
    XFULL = EXFULL,
}

#[cfg(test)]
mod tests {
    use std::ffi::{CStr, c_char, c_int};

    use super::*;

    unsafe extern "C" {
        safe fn strerrorname_np(number: c_int) -> *const c_char;
    }

    #[test]
    fn every_error_that_glibc_names_is_a_constant() {
        let mut named = 0;
        for number in 1..=MAX_ERRNO as i32 {
            let c_name = strerrorname_np(number);
            if c_name.is_null() {
                continue;
            }
            // SAFETY: glibc has returned one of its static strings.
            let name = match unsafe { CStr::from_ptr(c_name) }.to_str().unwrap() {
                "E2BIG" => "TOOBIG",
                "EACCES" => "ACCESS",
                c_name => &c_name[1..],
            };
            assert!(CONSTANTS.contains(&(name, Errno::from_raw_os_error(number))), "{name}");
            named += 1;
        }
        assert!(named > 130);
    }

    #[test]
    fn an_io_error_gives_its_number_back() {
        assert_eq!(Errno::from_io_error(&Errno::TIMEDOUT.into()), Some(Errno::TIMEDOUT));
        assert_eq!(Errno::from_io_error(&io::Error::other("no number")), None);
    }
}
