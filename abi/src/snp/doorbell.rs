//! The #HV doorbell page, through which a VMSA with restricted injection learns of events
//! (GHCB 4.1.10 and 5).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The start of the shared page. The host writes it at any time, so use atomic accesses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Doorbell {
    /// A [`pending`] word, which the guest exchanges for zero.
    pub pending_event: u16,
    /// If the guest exchanges this for zero and it was set, it needs to send no EOI.
    pub no_eoi_required: u8,
    pub reserved: [u8; 61],
}

/// Bits of [`Doorbell::pending_event`].
pub mod pending {
    pub const VECTOR_MASK: u16 = 0xFF;
    pub const NMI: u16 = 1 << 8;
    pub const MACHINE_CHECK: u16 = 1 << 9;
    /// Set with each #HV. The host raises no other until the guest clears it.
    pub const NO_FURTHER_SIGNAL: u16 = 1 << 15;
}

/// Info 1 of the doorbell page event.
pub mod action {
    pub const GET_PREFERRED: u64 = 0;
    pub const SET: u64 = 1;
    pub const QUERY: u64 = 2;
    pub const CLEAR: u64 = 3;
}
