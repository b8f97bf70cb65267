//! What the core needs of the vCPU that a call arrives on.

use alloc::vec::Vec;

use wallet_abi::call::Cause;
use wallet_dispatch::{Job, Stop};
use wallet_paging::Block;

use crate::answer::Halt;

/// What can grow the heap is refused unless this much is free in one piece. It is for the calls in
/// progress on every vCPU, and for those that make room, so no allocation can fail.
const HEAP_RESERVE: usize = 8 << 20;

/// An app gets more of the heap only while this much is free, so that apps cannot crowd out requests.
pub(crate) const RELEASE_RESERVE: usize = 2 * HEAP_RESERVE;

pub(crate) const HEAP_FULL: Halt = Halt::busy(Cause::HeapFull, "the monitor's own memory is full");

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
    fn take_from_guest(&self, address: u64) -> Result<Block, Denied>;
    /// Returns to the guest, zeroed, a large page that was taken from it.
    fn give_to_guest(&self, block: Block) -> Result<(), Denied>;
    /// Has the gate run `job`.
    fn dispatch(&self, job: &mut Job) -> Stop;
    /// The time stamp counter. The host controls it, so it only ever ends a time slice.
    fn tsc(&self) -> u64;
    /// A VMPL-0 attestation report.
    fn report(&self, report_data: &[u8; 64]) -> Option<Vec<u8>>;
    /// Fills `bytes` from a secure generator, or does not return.
    fn random(&self, bytes: &mut [u8]);
    /// Whether this many contiguous bytes of the monitor's heap are free.
    fn heap_has_room(&self, bytes: usize) -> bool;
    /// How many bytes of it are free in all.
    fn heap_free(&self) -> usize;
}

pub(crate) fn require_heap(platform: &dyn Platform) -> Result<(), Halt> {
    let room = platform.heap_has_room(HEAP_RESERVE);
    room.then_some(()).ok_or(HEAP_FULL)
}

/// A platform as the protocol's source of randomness.
pub(crate) struct Random<'a>(pub &'a dyn Platform);

impl wallet_protocol::Random for Random<'_> {
    fn fill(&mut self, bytes: &mut [u8]) {
        self.0.random(bytes);
    }
}
