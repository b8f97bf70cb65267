//! Operations on pages that the host may take away at any moment. A fault in one is an error.
//!
//! That holds if the handlers of #PF and #VC resume wherever [`recover`] says.

use wallet_abi::snp::rmp;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

/// Codes that no instruction returns.
const UNCHANGED: u32 = u32::MAX - 1;
const FAULT: u32 = u32::MAX;

core::arch::global_asm!(include_str!("guarded.s"), UNCHANGED = const UNCHANGED, FAULT = const FAULT);

unsafe extern "sysv64" {
    fn wallet_snp_guarded_start();
    fn wallet_snp_guarded_fault();
    fn wallet_snp_pvalidate(address: u64, size: u64, validate: u64) -> u32;
    fn wallet_snp_rmpadjust(address: u64, size: u64, attributes: u64) -> u32;
    fn wallet_snp_copy(to: *mut u8, from: *const u8, length: usize) -> u32;
    fn wallet_snp_zero(address: u64, length: u64) -> u32;
}

/// The two sizes of an RMP entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u64)]
pub enum PageSize {
    Small = rmp::SIZE_4K,
    Large = rmp::SIZE_2M,
}

impl PageSize {
    pub const fn bytes(self) -> u64 {
        match self {
            Self::Small => PAGE_SIZE,
            Self::Large => LARGE_PAGE_SIZE,
        }
    }
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The instruction changed nothing and returned this code of [`rmp`].
    Code(u32),
    /// PVALIDATE found the page already in the state asked for.
    Unchanged,
    /// An access faulted. A part of a copy may have been done.
    Fault,
}

impl Failure {
    /// The host backs a large page with small ones.
    pub const SIZE_MISMATCH: Self = Self::Code(rmp::FAIL_SIZEMISMATCH);
}

/// What one VMPL may do with a page, and whether the page is a VMSA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights {
    pub vmpl: u8,
    /// Bits of [`rmp::permission`].
    pub permissions: u8,
    pub vmsa: bool,
}

impl Rights {
    /// Rights to a page that is not a VMSA.
    pub const fn new(vmpl: u8, permissions: u8) -> Self {
        Self {
            vmpl,
            permissions,
            vmsa: false,
        }
    }
}

/// Where to resume after a fault at `rip`, if that is in one of this module's operations.
pub fn recover(rip: u64) -> Option<u64> {
    let start = wallet_snp_guarded_start as *const () as u64;
    let fault = wallet_snp_guarded_fault as *const () as u64;
    (start..fault).contains(&rip).then_some(fault)
}

/// Validates or rescinds the page at a virtual address. After a [`Failure::Fault`] it may be either.
///
/// # Safety
///
/// No Rust object may live in the page. Validating an address twice lets the host swap between
/// two copies, so none may ever live in a page for which that has been done.
pub unsafe fn pvalidate(address: u64, size: PageSize, validate: bool) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    outcome(unsafe { wallet_snp_pvalidate(address, size as u64, validate.into()) })?;
    if validate {
        // The host can leave stale lines of a page in the cache (CVE-2024-36331). AMD's remedy is to
        // read the first and the last byte of each 4 KiB.
        for page in (address..address + size.bytes()).step_by(PAGE_SIZE as usize) {
            for byte in [page, page + PAGE_SIZE - 1] {
                // SAFETY: the caller's promise.
                unsafe { read(byte, &mut [0]) }?;
            }
        }
    }
    Ok(())
}

/// Sets a less privileged VMPL's rights to the page at a virtual address.
///
/// # Safety
///
/// No Rust object may live in the page. If the page becomes a VMSA, the host can run it: one for
/// the caller's own VMPL must enter code that is ready for that.
pub unsafe fn rmpadjust(address: u64, size: PageSize, rights: Rights) -> Result<(), Failure> {
    let permissions = u64::from(rights.permissions) << rmp::adjust::PERMISSION_SHIFT;
    let vmsa = if rights.vmsa { rmp::adjust::VMSA } else { 0 };
    let attributes = u64::from(rights.vmpl) | permissions | vmsa;
    // SAFETY: the caller's promise.
    outcome(unsafe { wallet_snp_rmpadjust(address, size as u64, attributes) })
}

/// Fills `bytes` from a virtual address, reading each byte once.
///
/// # Safety
///
/// No Rust object may live in the memory read.
pub unsafe fn read(address: u64, bytes: &mut [u8]) -> Result<(), Failure> {
    // SAFETY: only `bytes` is written, and others may change the source, since no reference to
    // it exists.
    outcome(unsafe { wallet_snp_copy(bytes.as_mut_ptr(), address as *const u8, bytes.len()) })
}

/// Copies `bytes` to a virtual address.
///
/// # Safety
///
/// No Rust object may live in the memory written.
pub unsafe fn write(address: u64, bytes: &[u8]) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    outcome(unsafe { wallet_snp_copy(address as *mut u8, bytes.as_ptr(), bytes.len()) })
}

/// Zeroes the page at a virtual address.
///
/// # Safety
///
/// The address must be aligned, and no Rust object may live in the page.
pub unsafe fn zero(address: u64, size: PageSize) -> Result<(), Failure> {
    // SAFETY: the caller's promise.
    outcome(unsafe { wallet_snp_zero(address, size.bytes()) })
}

fn outcome(code: u32) -> Result<(), Failure> {
    match code {
        rmp::SUCCESS => Ok(()),
        UNCHANGED => Err(Failure::Unchanged),
        FAULT => Err(Failure::Fault),
        code => Err(Failure::Code(code)),
    }
}
