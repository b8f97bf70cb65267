//! What the SVSM needs of the processor.

use core::ops::Range;

use wallet_abi::PAGE_SIZE;
use wallet_snp::guarded::{Failure, PageSize, Rights};

use crate::Error;

/// Operations on guest physical addresses. They check no page's state: that is the caller's job.
pub trait Hardware {
    fn pvalidate(&self, page: Page, validate: bool) -> Result<(), Failure>;
    fn rmpadjust(&self, page: Page, rights: Rights) -> Result<(), Failure>;
    fn zero(&self, page: Page) -> Result<(), Failure>;
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Failure>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Failure>;
    /// Returns once no vCPU's TLB holds a permission that has been revoked.
    fn flush_tlbs(&self);
}

/// A page at an aligned guest physical address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Page {
    address: u64,
    size: PageSize,
}

impl Page {
    pub fn new(address: u64, size: PageSize) -> Result<Self, Error> {
        if !address.is_multiple_of(size.bytes()) {
            return Err(Error::InvalidParameter);
        }
        address
            .checked_add(size.bytes())
            .ok_or(Error::InvalidAddress)?;
        Ok(Self { address, size })
    }

    pub fn small(address: u64) -> Result<Self, Error> {
        Self::new(address, PageSize::Small)
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn size(self) -> PageSize {
        self.size
    }

    pub fn range(self) -> Range<u64> {
        self.address..self.address + self.size.bytes()
    }

    /// Applies an RMP instruction to the page, or to each small page in it if the host backs it so.
    pub fn whole_or_split(
        self,
        instruction: impl Fn(Self) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match instruction(self) {
            Err(Failure::SIZE_MISMATCH) => {
                self.range()
                    .step_by(PAGE_SIZE as usize)
                    .try_for_each(|address| {
                        instruction(Self {
                            address,
                            size: PageSize::Small,
                        })
                    })
            }
            outcome => outcome,
        }
    }
}
