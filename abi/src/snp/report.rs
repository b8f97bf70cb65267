//! The attestation report (Firmware ABI 7.3) and the guest policy (Firmware ABI 4.3).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The signature covers this many bytes from the start of the report.
pub const SIGNED_SIZE: usize = 0x2A0;
pub const SIGNATURE_ECDSA_P384_SHA384: u32 = 1;

/// Bits of [`Report::policy`]. Bits 15:0 hold the lowest firmware ABI version allowed.
pub mod policy {
    pub const SMT: u64 = 1 << 16;
    pub const MUST_BE_ONE: u64 = 1 << 17;
    pub const MIGRATION_AGENT: u64 = 1 << 18;
    pub const DEBUG: u64 = 1 << 19;
    pub const SINGLE_SOCKET: u64 = 1 << 20;
}

/// An ECDSA signature, with each number in little-endian order (Firmware ABI 10).
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Signature {
    pub r: [u8; 72],
    pub s: [u8; 72],
    pub reserved: [u8; 368],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Report {
    pub version: u32,
    pub guest_svn: u32,
    pub policy: u64,
    pub family_id: [u8; 16],
    pub image_id: [u8; 16],
    pub vmpl: u32,
    pub signature_algorithm: u32,
    pub current_tcb: u64,
    pub platform_info: u64,
    pub key_info: u32,
    pub reserved_04c: u32,
    pub report_data: [u8; 64],
    pub measurement: [u8; 48],
    pub host_data: [u8; 32],
    pub id_key_digest: [u8; 48],
    pub author_key_digest: [u8; 48],
    pub report_id: [u8; 32],
    pub report_id_ma: [u8; 32],
    pub reported_tcb: u64,
    /// This and the next two are filled in from version 3.
    pub cpuid_family: u8,
    pub cpuid_model: u8,
    pub cpuid_stepping: u8,
    pub reserved_18b: [u8; 21],
    pub chip_id: [u8; 64],
    pub committed_tcb: u64,
    pub current_build: u8,
    pub current_minor: u8,
    pub current_major: u8,
    pub reserved_1eb: u8,
    pub committed_build: u8,
    pub committed_minor: u8,
    pub committed_major: u8,
    pub reserved_1ef: u8,
    pub launch_tcb: u64,
    /// This and the next are filled in from version 5: the mitigations verified to be in place.
    pub launch_mit_vector: u64,
    pub current_mit_vector: u64,
    pub reserved_208: [u8; 152],
    pub signature: Signature,
}
