//! Requests made through the GHCB MSR alone (GHCB 2.3.1). Bits 11:0 hold the code.

/// The bits that hold the code. Code 0 means that the MSR holds a GHCB's address.
pub const CODE_MASK: u64 = 0xFFF;
/// The bits that hold a page's address in a page state change.
pub const ADDRESS_MASK: u64 = 0x000F_FFFF_FFFF_F000;

/// Highest version in bits 63:48, lowest in 47:32, the C-bit's position in 31:24.
pub const SEV_INFO_RESPONSE: u64 = 0x001;
pub const SEV_INFO_REQUEST: u64 = 0x002;
/// The leaf in bits 63:32, the register (EAX, EBX, ECX, EDX) in 31:30.
pub const CPUID_REQUEST: u64 = 0x004;
/// The value in bits 63:32.
pub const CPUID_RESPONSE: u64 = 0x005;
pub const PREFERRED_GHCB_REQUEST: u64 = 0x010;
/// All ones in bits 63:12 for no preference.
pub const PREFERRED_GHCB_RESPONSE: u64 = 0x011;
/// The page's address in bits 63:12.
pub const REGISTER_GHCB_REQUEST: u64 = 0x012;
/// The same address on success.
pub const REGISTER_GHCB_RESPONSE: u64 = 0x013;
/// The page's address in bits 51:12, a [`super::psc::operation`] in 55:52.
pub const PAGE_STATE_REQUEST: u64 = 0x014;
/// An error code in bits 63:32.
pub const PAGE_STATE_RESPONSE: u64 = 0x015;
/// The VMPL in bits 39:32.
pub const RUN_VMPL_REQUEST: u64 = 0x016;
/// An error code in bits 63:32.
pub const RUN_VMPL_RESPONSE: u64 = 0x017;
pub const FEATURES_REQUEST: u64 = 0x080;
/// [`super::ghcb::hypervisor_features`] in bits 63:12.
pub const FEATURES_RESPONSE: u64 = 0x081;
/// The reason set in bits 15:12, the reason in 23:16.
pub const TERMINATION_REQUEST: u64 = 0x100;
