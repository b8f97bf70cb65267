//! The secrets page (Firmware ABI 8.17.2.5), with the SVSM's fields (SVSM 4.1, table 1).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A key for the messages between one VMPL and the security processor.
pub type Vmpck = [u8; 32];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SecretsPage {
    pub version: u32,
    pub imi_enabled: u32,
    /// Family, model and stepping, as in CPUID leaf 1.
    pub fms: u32,
    pub reserved_00c: u32,
    pub gosvw: [u8; 16],
    pub vmpck: [Vmpck; super::VMPL_COUNT],
    pub os_area: [u8; 96],
    pub vmsa_tweak_bitmap: [u8; 64],
    pub svsm_base: u64,
    pub svsm_size: u64,
    pub svsm_caa: u64,
    pub svsm_max_version: u32,
    pub svsm_guest_vmpl: u8,
    pub reserved_15d: [u8; 3],
    pub tsc_factor: u32,
    pub reserved_164: [u8; 3740],
}
