//! SEV-SNP as a guest sees it: the processor, the security processor and a KVM-like host.
//!
//! Everything that touches the real machine is behind [`host::Host`], so this crate is safe code
//! and its tests run on any computer.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod apic;
pub mod config;
mod control;
mod counters;
mod cpuid;
mod devices;
pub mod guest_map;
pub mod host;
mod intercepts;
pub mod launch;
mod launch_vmsa;
pub mod machine;
pub mod mailbox;
pub mod memory;
mod nested;
pub mod options;
mod parameters;
pub mod rmp;
pub mod security_processor;
pub mod vcpu;
pub mod vmcb;

/// The position of the encryption bit. 47 is the highest that four-level nested paging can map.
pub const C_BIT_POSITION: u32 = 47;
/// Marks a page table entry as private.
pub const C_BIT: u64 = 1 << C_BIT_POSITION;
/// The most vCPUs in a guest.
pub const MAX_CPUS: usize = 64;
