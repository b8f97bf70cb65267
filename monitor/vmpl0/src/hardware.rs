//! The SVSM's access to guest memory, through the direct map.

use wallet_abi::PAGE_SIZE;
use wallet_snp::guarded::{self, Failure, Rights};
use wallet_svsm::layout::{DIRECT_MAP, GUEST_BOOT_VMSA, GUEST_LIMIT};
use wallet_svsm::{Hardware, Page};

/// Reaches guest memory and the guest's first VMSA, and nothing else. No Rust object lives in
/// either, so no mistake in the SVSM's logic can corrupt one.
pub struct Snp;

impl Hardware for Snp {
    fn pvalidate(&self, page: Page, validate: bool) -> Result<(), Failure> {
        // SAFETY: see `Snp`.
        unsafe { guarded::pvalidate(map_page(page)?, page.size(), validate) }
    }

    fn rmpadjust(&self, page: Page, rights: Rights) -> Result<(), Failure> {
        // SAFETY: see `Snp`. The SVSM makes a VMSA only of a page that names the guest's VMPL.
        unsafe { guarded::rmpadjust(map_page(page)?, page.size(), rights) }
    }

    fn zero(&self, page: Page) -> Result<(), Failure> {
        // SAFETY: see `Snp`. A `Page` is aligned.
        unsafe { guarded::zero(map_page(page)?, page.size()) }
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Failure> {
        // SAFETY: see `Snp`.
        unsafe { guarded::read(map(address, bytes.len() as u64)?, bytes) }
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Failure> {
        // SAFETY: see `Snp`.
        unsafe { guarded::write(map(address, bytes.len() as u64)?, bytes) }
    }

    fn flush_tlbs(&self) {
        wallet_snp::cpu::flush_all_tlbs();
    }
}

fn map_page(page: Page) -> Result<u64, Failure> {
    map(page.address(), page.size().bytes())
}

fn map(address: u64, length: u64) -> Result<u64, Failure> {
    match address.saturating_add(length) {
        ..=GUEST_LIMIT => Ok(DIRECT_MAP + address),
        end if GUEST_BOOT_VMSA <= address && end <= GUEST_BOOT_VMSA + PAGE_SIZE => Ok(address),
        _ => Err(Failure::Fault),
    }
}
