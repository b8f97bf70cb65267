//! Definitions shared across a privilege boundary. Layouts and constants only, no logic.

#![no_std]
#![forbid(unsafe_code)]

pub mod call;
pub mod image;
pub mod io;
pub mod pal;
pub mod snp;

/// Bytes in a small page.
pub const PAGE_SIZE: u64 = 4096;
/// Bytes in a large page.
pub const LARGE_PAGE_SIZE: u64 = 512 * PAGE_SIZE;
