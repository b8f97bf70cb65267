//! Takes HTTP/1 messages from bytes that arrive in pieces. It does no I/O.

#![forbid(unsafe_code)]
#![deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod body;
mod head;

pub use body::{Decoder, Framing};
pub use head::{Headers, Request, Response, Unreadable};
