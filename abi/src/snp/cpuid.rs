//! The CPUID page, whose values the security processor checks at launch (Firmware ABI 8.17.2.6).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most functions in a page.
pub const MAX_FUNCTIONS: usize = 64;

/// The leaf that describes SEV. EBX bits 5:0 hold the C-bit's position (APM 3, E.4.17).
pub const LEAF_SEV: u32 = 0x8000_001F;

/// The inputs and outputs of one CPUID function (Firmware ABI 7.1).
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct CpuidFunction {
    pub eax_in: u32,
    pub ecx_in: u32,
    pub xcr0_in: u64,
    pub xss_in: u64,
    pub eax: u32,
    pub ebx: u32,
    pub ecx: u32,
    pub edx: u32,
    pub reserved: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CpuidPage {
    pub count: u32,
    pub reserved_004: [u8; 12],
    pub functions: [CpuidFunction; MAX_FUNCTIONS],
    pub reserved_c10: [u8; 1008],
}
