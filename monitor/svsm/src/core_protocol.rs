//! The SVSM core protocol (SVSM 6).

use wallet_abi::snp::rmp::{SIZE_2M, SIZE_4K};
use wallet_abi::snp::svsm::{PROTOCOL_CORE, PageListHeader, core_call, pvalidate_entry as entry};
use wallet_abi::{PAGE_SIZE, call};
use wallet_snp::guarded::{Failure, PageSize};
use zerocopy::IntoBytes;

use crate::vcpu::{Guest, Vcpu};
use crate::{Call, Error, Hardware, Page, Svsm, layout};

/// The version of the core protocol that is served.
pub const VERSION: u32 = 1;
/// Bytes in a page list's header, and in each of its entries.
const WORD: u64 = 8;

impl<H: Hardware> Svsm<H> {
    pub(crate) fn core_call(&self, vcpu: &Vcpu, call: &mut Call) -> Result<(), Error> {
        match call.number {
            core_call::REMAP_CA => self.remap_calling_area(vcpu, call.rcx),
            core_call::PVALIDATE => self.pvalidate_list(call.rcx),
            core_call::CREATE_VCPU => {
                let guest = Guest {
                    vmsa: call.rcx,
                    calling_area: call.rdx,
                };
                self.create_vcpu(guest, call.r8 as u32)
            }
            core_call::DELETE_VCPU => self.delete_vcpu(call.rcx),
            core_call::QUERY_PROTOCOL => {
                call.rcx = versions((call.rcx >> 32) as u32, call.rcx as u32);
                Ok(())
            }
            // Bit 0 asks whether a virtual top of memory can be configured. It cannot.
            core_call::CONFIGURE_VTOM if call.rcx & 1 == 1 => {
                call.rcx = 0;
                Ok(())
            }
            core_call::CONFIGURE_VTOM => Err(Error::InvalidRequest),
            _ => Err(Error::UnsupportedCall),
        }
    }

    /// SVSM_CORE_PVALIDATE (SVSM 6.2). On return the list's `next` is the entry that failed.
    fn pvalidate_list(&self, list: u64) -> Result<(), Error> {
        if !list.is_multiple_of(WORD) {
            return Err(Error::InvalidParameter);
        }
        let mut header = PageListHeader::default();
        self.read_guest(list, header.as_mut_bytes())?;
        let capacity = (PAGE_SIZE - list % PAGE_SIZE) / WORD - 1;
        if header.next >= header.count || u64::from(header.count) > capacity {
            return Err(Error::InvalidParameter);
        }
        let outcome = (header.next..header.count).try_for_each(|index| {
            let mut word = 0u64;
            self.read_guest(list + WORD * (1 + u64::from(index)), word.as_mut_bytes())?;
            self.pvalidate_entry(word)?;
            header.next += 1;
            Ok(())
        });
        self.write_guest(list, header.as_bytes())?;
        outcome
    }

    fn pvalidate_entry(&self, word: u64) -> Result<(), Error> {
        let size = match word & (entry::SIZE_MASK | entry::RESERVED_MASK) {
            SIZE_4K => PageSize::Small,
            SIZE_2M => PageSize::Large,
            _ => return Err(Error::InvalidParameter),
        };
        let page = Page::new(word & entry::ADDRESS_MASK, size)?;
        let outcome = match word & entry::VALIDATE {
            0 => self.rescind(page),
            // OVMF validates all low memory and stops at a refusal, but nothing uses this page.
            _ if page.address() == layout::RESET_STACK => Ok(()),
            _ => self.validate(page),
        };
        match outcome {
            Err(Error::Failed(Failure::Unchanged)) if word & entry::IGNORE_UNCHANGED != 0 => Ok(()),
            outcome => outcome,
        }
    }
}

/// The highest and lowest version of a protocol, or zero if `version` of it is not served.
fn versions(protocol: u32, version: u32) -> u64 {
    match (protocol, version) {
        (PROTOCOL_CORE, VERSION) | (call::PROTOCOL, call::VERSION) => {
            u64::from(version) << 32 | u64::from(version)
        }
        _ => 0,
    }
}
