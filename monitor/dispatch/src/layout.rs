//! The gate's address space. Each vCPU has its own tables and its own copy of the gate's data, so
//! the gate is a program for one CPU and shares nothing mutable with its twins.

use wallet_abi::PAGE_SIZE;

/// Where all frames are mapped, for ring 0 alone.
pub const DIRECT_MAP: u64 = 0xFFFF_8000_0000_0000;
/// Where the gate is linked. One page table maps it and the pages below.
pub const GATE: u64 = 0xFFFF_FFFF_8000_0000;
/// The end of the room for the gate's code and data.
pub const GATE_END: u64 = GATE + (1 << 20);
/// The [`crate::Mailbox`].
pub const MAILBOX: u64 = GATE_END + PAGE_SIZE;
/// A copy of the CPUID page.
pub const CPUID: u64 = MAILBOX + PAGE_SIZE;
/// The top-level table that ring 3 runs under. The gate starts under one with nothing of ring 3.
pub const USER_TABLE: u64 = CPUID + PAGE_SIZE;
/// Shared with the host.
pub const GHCB: u64 = USER_TABLE + PAGE_SIZE;
/// Shared with the host.
pub const DOORBELL: u64 = GHCB + PAGE_SIZE;
/// The stack, above a guard page.
pub const STACK: u64 = DOORBELL + 2 * PAGE_SIZE;
pub const STACK_END: u64 = STACK + 8 * PAGE_SIZE;

/// An address that is never mapped. When ring 3 has executed VMGEXIT, the monitor makes this its
/// RIP. That is a single store, and harmless wherever the host may have run the vCPU to meanwhile.
pub const CALLED_HOST: u64 = 0xFFFF_FFFF_FFFF_F000;

/// XCR0 at VMPL-1: x87, SSE and AVX, as in [`crate::Context::vector_state`].
pub const XCR0: u64 = 0b111;
/// The code and stack selectors that the gate starts with.
pub const KERNEL_CODE: u16 = 0x08;
pub const KERNEL_DATA: u16 = 0x10;
