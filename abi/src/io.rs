//! Network and storage for a trustlet, relayed by the guest.
//!
//! The LibOS passes a [`Request`] to [`crate::pal::Op::Io`]. If the function's policy allows it,
//! the guest gets [`crate::call::Status::Io`], with the [`Header`] and data in the call's output.
//! The input of its next [`crate::call::Op::Run`] is the answer: an `i64`, which is a result or a
//! negated Linux error number, and any data. The guest can answer anything.
//!
//! The guest's sockets never block, and the trustlet loses them all when the request, or its
//! stage, ends.
//!
//! An import does no I/O. If it asks for network or storage that a request would be allowed, the
//! monitor answers 0 and does nothing, so that the import can be put off until there is a request.
//!
//! For a function with secrets, its I/O trustlet takes the guest's place, by [`Kind::Serve`]. The
//! guest gets that trustlet's requests instead, if the function's policy allows them.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::pal::Span;

/// The most data in a request or an answer.
pub const MAX_DATA: u64 = 1 << 20;
/// The longest host name.
pub const MAX_NAME: u64 = 253;
/// The LibOS numbers its relayed sockets from 0 to below this.
pub const MAX_SOCKETS: u32 = 256;
/// The result of [`crate::pal::Op::Io`] when the policy forbids it: Linux's `-EACCES`.
pub const FORBIDDEN: u64 = -13_i64 as u64;

/// What a request asks. Those from [`Kind::Send`] to [`Kind::Poll`] are forbidden until a connection
/// has been allowed, so a function without rights cannot send through the relay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
pub enum Kind {
    /// Answered by the monitor itself, if the policy grants storage: 0 and the app's keys for it.
    StorageKey = 0,
    /// The data is a host name that the policy lists. The answer's data is its IPv4 addresses.
    Resolve = 1,
    /// Starts to connect `socket` to port `argument` of the host that the data names, or gives in
    /// dotted decimal. The policy must list the two. The socket is writable once it has an outcome.
    ConnectTcp = 2,
    /// As [`Kind::ConnectTcp`], for datagrams.
    ConnectUdp = 3,
    /// Makes `socket` a stream to the node's storage service, if the policy grants storage. It is
    /// writable at once.
    ConnectStorage = 4,
    /// The result is how much of the data `socket` took.
    Send = 5,
    /// Up to `argument` bytes, or one datagram, from `socket`. The result is their number. The
    /// data, if any, is a `u64`: the nanoseconds that it may wait for some, though it need not.
    Receive = 6,
    /// As Linux's `shutdown`, with `argument` for `how`.
    Shutdown = 7,
    Close = 8,
    /// The result is the `SO_ERROR` of `socket`.
    Error = 9,
    /// The data is Linux's `pollfd`s, with sockets for descriptors. Waits at most `argument`
    /// nanoseconds, and answers with the same, filled in. The result is how many have events.
    Poll = 10,
    /// As [`Kind::StorageKey`], for any function: the keys for its sealed state, each after its
    /// epoch's number. They depend on the function's measurement if `argument` is 0, on its name if
    /// that is 1, and on each of its earlier measurements if that is 2.
    StateKey = 11,
    /// As [`Kind::StorageKey`], for a function with secrets, and also during its import: the key
    /// of the app's handles, then the certificate that the I/O trustlet's TLS leads to.
    Handles = 12,
    /// For a function with secrets: the data is an operation for its I/O trustlet.
    Secrets = 13,
    /// For an I/O trustlet. The data is its answer to the function's last request, if there was
    /// one. Its own answer is the function's next: a [`Header`] and data, with no result first.
    Serve = 14,
    /// For a function with secrets: its I/O trustlet is to start TLS on the unused `socket`, with
    /// the server whose name is the data, and the function speaks plaintext. `argument` is 1 if
    /// that is sure to be HTTP.
    StartTls = 15,
    /// Answered by the monitor itself, if the policy grants storage. The data is 48 bytes that
    /// stand for an object that was read, and the receipt lists them.
    Cite = 16,
    /// As [`Kind::Handles`], for any function: `NAME=value` and a NUL for each secret that the
    /// policy lets it read.
    Readable = 17,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// A [`Kind`].
    pub kind: u32,
    pub socket: u32,
    pub argument: u64,
}

/// Neither span may lie in a mapping of the image.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Request {
    pub header: Header,
    pub data: Span,
    /// Room for the answer. What does not fit is cut.
    pub answer: Span,
}
