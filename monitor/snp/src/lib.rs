//! The SEV-SNP instructions and host protocols, for ring 0 at any VMPL.
//!
//! The crate keeps no state. Whatever the host answers is hostile: a reply is reduced to success
//! or a [`Refused`], and no caller may rest its safety on the host having done as it was asked.

#![no_std]

pub mod cpu;
pub mod cpuid;
mod direct_map;
pub mod ghcb;
pub mod guarded;
pub mod msr_protocol;
mod shared;

pub use direct_map::DirectMap;
pub use shared::SharedPage;

/// The host refused a request. The number is what it gave as the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refused(pub u64);
