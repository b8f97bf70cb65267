//! The C symbols that Rust expects of a freestanding binary. Link it with `use wallet_rt as _;`.
//!
//! The binaries are built for `x86_64-unknown-linux-gnu` without its C library, because the
//! bare-metal target cannot use AES-NI. That target's `core` may use the red zone, so a binary
//! must take interrupts and exceptions on a stack of their own.

#![no_std]

core::arch::global_asm!(include_str!("mem.s"));
