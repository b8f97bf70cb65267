//! The monitor's duties as a Secure VM Service Module (AMD publication 58019).
//!
//! [`Svsm`] owns the guest's physical address space. It records the state of every page, serves
//! the guest's calls, and moves pages between the guest and the monitor's pool.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod core_protocol;
mod error;
mod hardware;
mod launch;
pub mod layout;
mod ownership;
pub mod parameters;
mod record;
mod report;
mod vcpu;
pub mod vmsa;

use alloc::vec::Vec;

pub use error::Error;
pub use hardware::{Hardware, Page};
pub use ownership::GRANT_POOL;
pub use report::Reporter;
use spin::RwLock;
pub use vcpu::Call;

/// The VMPL of the gate and the trustlets.
pub const TRUSTLET_VMPL: u8 = 1;
/// The VMPL of the guest's firmware and operating system.
pub const GUEST_VMPL: u8 = 2;

/// The state that all vCPUs share.
pub struct Svsm<H> {
    hardware: H,
    /// Held for reading across each access to guest memory, and for writing across each change
    /// of a page's state. Taken before a vCPU's own lock.
    record: RwLock<record::Record>,
    vcpus: Vec<vcpu::Vcpu>,
}

impl<H: Hardware> Svsm<H> {
    /// Takes charge of the addresses below `limit`, and of one vCPU for each APIC id.
    pub fn new(hardware: H, limit: u64, apic_ids: &[u32]) -> Self {
        Self {
            hardware,
            record: RwLock::new(record::Record::new(limit)),
            vcpus: apic_ids.iter().copied().map(vcpu::Vcpu::new).collect(),
        }
    }
}
