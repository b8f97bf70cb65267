//! The I/O trustlet, as `docs/secrets.md` describes it. It runs in ring 3, on the LibOS.
//!
//! It stands between one function and the guest, and trusts neither. From the outside in:
//! [`Server`] answers the function's relay requests, `connection` moves each socket's bytes,
//! `tunnel` ends TLS on both sides, and `http` rewrites what is inside.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)
)]

mod connection;
mod echo;
mod handle;
mod hello;
mod http;
mod jwt;
mod operations;
mod public_key;
mod refusal;
mod relay;
mod secret;
mod server;
mod side;
mod sigv4;
mod substitute;
mod tls;
mod tunnel;
mod vault;

// These need what is private, so they are not a crate of their own.
#[cfg(test)]
#[path = "../tests/plaintext/mod.rs"]
mod plaintext;

pub use relay::{Answer, Device, Errno, Guest};
pub use server::Server;
pub use vault::{App, Vault};
#[cfg(feature = "fuzz")]
pub use {
    http::{End, Filter},
    secret::Destination,
};
