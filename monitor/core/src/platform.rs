//! What the core needs of the vCPU that a call arrives on.

use alloc::vec::Vec;

use wallet_dispatch::{Job, Stop};

/// The guest named memory that is not its own to name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied;

pub trait Platform {
    /// Copies from within one page, if that is ordinary guest memory.
    fn read_guest(&self, address: u64, bytes: &mut [u8]) -> Result<(), Denied>;
    /// Copies to within one page, if that is ordinary guest memory.
    fn write_guest(&self, address: u64, bytes: &[u8]) -> Result<(), Denied>;
    /// Takes a large page of ordinary guest memory from the guest, zeroes it, and lets VMPL-1
    /// use it.
    fn take_from_guest(&self, address: u64) -> Result<(), Denied>;
    /// Has the gate run `job`.
    fn dispatch(&self, job: &mut Job) -> Stop;
    /// A VMPL-0 attestation report.
    fn report(&self, report_data: &[u8; 64]) -> Option<Vec<u8>>;
    /// Fills `bytes` from a secure generator, or does not return.
    fn random(&self, bytes: &mut [u8]);
    /// Whether this many contiguous bytes of the monitor's heap are free.
    fn heap_has_room(&self, bytes: usize) -> bool;
}

/// A platform as the protocol's source of randomness.
pub(crate) struct Random<'a>(pub &'a dyn Platform);

impl wallet_protocol::Random for Random<'_> {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.random(bytes);
    }
}
