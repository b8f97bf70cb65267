//! Linux's error numbers.

use core::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub u32);

/// By default, the result of a system call.
pub type Result<T = u64> = core::result::Result<T, Errno>;

macro_rules! errors {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(linux_raw_sys::errno::$name);)*

        impl fmt::Display for Errno {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match *self {
                    $($name => f.write_str(stringify!($name)),)*
                    Errno(number) => write!(f, "error {number}"),
                }
            }
        }
    };
}

errors! {
    E2BIG EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EALREADY EBADF EBUSY ECHILD ECONNREFUSED
    ECONNRESET EDESTADDRREQ EEXIST EFAULT EFBIG EINPROGRESS EINTR EINVAL EIO
    EISCONN EISDIR ELOOP EMFILE EMSGSIZE
    ENAMETOOLONG ENETUNREACH ENOBUFS ENODATA ENODEV ENOENT ENOEXEC ENOMEM ENOPROTOOPT ENOSPC ENOSYS ENOTCONN
    ENOTDIR ENOTEMPTY ENOTSOCK ENOTTY ENXIO EOPNOTSUPP EOVERFLOW EPERM EPIPE EPROTONOSUPPORT
    EPROTOTYPE ERANGE EROFS ESOCKTNOSUPPORT ESPIPE ESRCH ETIMEDOUT EXDEV
}

/// A signal cut the call short. The program sees `EINTR`, or the call starts again.
pub const RESTART: Errno = Errno(512);

pub fn ensure(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// For the calls that fail with `EINTR` whatever `SA_RESTART` says.
pub fn never_restart(error: Errno) -> Errno {
    if error == RESTART { EINTR } else { error }
}
