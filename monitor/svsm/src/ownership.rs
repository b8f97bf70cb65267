//! Access to guest memory, and the changes of a page's owner.
//!
//! A page changes hands in one order: revoke, flush every TLB, zero, grant. It is recorded as
//! [`State::Lost`] in between, so a step that the host makes fail leaves it with nobody.

use core::ops::Range;

use wallet_abi::snp::rmp::permission::{ALL, EXECUTE_SUPERVISOR, NONE};
use wallet_snp::guarded::{Failure, PageSize, Rights};

use crate::record::{Record, State};
use crate::{Error, GUEST_VMPL, Hardware, Page, Svsm, TRUSTLET_VMPL};

pub const GRANT_GUEST: Rights = Rights::new(GUEST_VMPL, ALL);
/// No tenant's byte runs in ring 0, and with this not even a mistake in the gate's tables lets it.
pub const GRANT_POOL: Rights = Rights::new(TRUSTLET_VMPL, ALL & !EXECUTE_SUPERVISOR);
/// In this order, because the guest can pass to VMPL-3 whatever rights it still has.
pub const REVOKE_GUEST: [Rights; 2] = [Rights::new(GUEST_VMPL, NONE), Rights::new(3, NONE)];

impl<H: Hardware> Svsm<H> {
    /// Fills `bytes` from the guest's own memory.
    pub fn read_guest(&self, address: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let record = self.record.read();
        record.require(span(address, bytes)?, State::Guest)?;
        Ok(self.hardware.read(address, bytes)?)
    }

    /// Copies `bytes` to the guest's own memory.
    pub fn write_guest(&self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        let record = self.record.read();
        record.require(span(address, bytes)?, State::Guest)?;
        Ok(self.hardware.write(address, bytes)?)
    }

    /// Takes the 2 MiB at `address` from the guest into the pool: zeroed, and granted to VMPL-1.
    /// On an error none of it is in the pool.
    pub fn donate(&self, address: u64) -> Result<(), Error> {
        let page = Page::new(address, PageSize::Large)?;
        let mut record = self.record.write();
        self.require_ordinary(&record, page)?;
        self.revoke_guest(page)?;
        self.hardware.flush_tlbs();
        record.set(page, State::Lost);
        self.hardware.zero(page)?;
        self.adjust(page, GRANT_POOL)?;
        record.set(page, State::Pool);
        Ok(())
    }

    /// Returns a donation to the guest, zeroed. The caller must have stopped using it, and may not
    /// use it again even after an error.
    pub fn give_back(&self, address: u64) -> Result<(), Error> {
        let page = Page::new(address, PageSize::Large)?;
        let mut record = self.record.write();
        record.require(page.range(), State::Pool)?;
        record.set(page, State::Lost);
        self.adjust(page, Rights::new(TRUSTLET_VMPL, NONE))?;
        self.hardware.flush_tlbs();
        self.hand_to_guest(&mut record, page)
    }

    /// Validates a page for the guest.
    pub(crate) fn validate(&self, page: Page) -> Result<(), Error> {
        let mut record = self.record.write();
        require_change(&record, page, State::Unvalidated)?;
        match self.hardware.pvalidate(page, true) {
            // Either way there may be a validated copy that the record knows nothing of.
            Err(Failure::Unchanged | Failure::Fault) => {
                record.set(page, State::Lost);
                return Err(Error::InvalidAddress);
            }
            outcome => outcome?,
        }
        record.set(page, State::Lost);
        // The host may have put any page here, such as one of the monitor's, with its contents.
        self.hand_to_guest(&mut record, page)
    }

    /// Rescinds the validation of one of the guest's pages.
    pub(crate) fn rescind(&self, page: Page) -> Result<(), Error> {
        let mut record = self.record.write();
        require_change(&record, page, State::Guest)?;
        self.require_ordinary(&record, page)?;
        self.revoke_guest(page)?;
        let outcome = self.hardware.pvalidate(page, false);
        // After the instruction, so that the monitor's own TLBs forget this copy too.
        self.hardware.flush_tlbs();
        match outcome {
            Ok(()) => {
                record.set(page, State::Unvalidated);
                Ok(())
            }
            // The validated copy still exists, even if the host showed one that is not.
            Err(failure) => {
                self.restore_guest(page);
                Err(if failure == Failure::Unchanged {
                    Error::InvalidAddress
                } else {
                    failure.into()
                })
            }
        }
    }

    /// Succeeds if the page is the guest's and holds no vCPU's calling area.
    pub(crate) fn require_ordinary(&self, record: &Record, page: Page) -> Result<(), Error> {
        record.require(page.range(), State::Guest)?;
        let in_use = self.vcpus.iter().any(|vcpu| vcpu.has_calling_area_in(page));
        if in_use {
            Err(Error::InvalidAddress)
        } else {
            Ok(())
        }
    }

    /// Shuts the guest out of one of its pages from the next flush on, or else leaves it the page.
    pub(crate) fn revoke_guest(&self, page: Page) -> Result<(), Failure> {
        let outcome = REVOKE_GUEST
            .into_iter()
            .try_for_each(|rights| self.adjust(page, rights));
        outcome.inspect_err(|_| self.restore_guest(page))
    }

    /// Undoes [`Self::revoke_guest`] as far as the host allows. Only the guest loses if it does not.
    pub(crate) fn restore_guest(&self, page: Page) {
        let _ = self.adjust(page, GRANT_GUEST);
    }

    fn hand_to_guest(&self, record: &mut Record, page: Page) -> Result<(), Error> {
        self.hardware.zero(page)?;
        self.adjust(page, GRANT_GUEST)?;
        record.set(page, State::Guest);
        Ok(())
    }

    fn adjust(&self, page: Page, rights: Rights) -> Result<(), Failure> {
        page.whole_or_split(|page| self.hardware.rmpadjust(page, rights))
    }
}

/// Succeeds if all of `page` is in state `from`, and else answers as PVALIDATE would.
fn require_change(record: &Record, page: Page, from: State) -> Result<(), Error> {
    let states = record.states(page.range())?;
    if states
        .iter()
        .any(|state| !matches!(state, State::Unvalidated | State::Guest))
    {
        return Err(Error::InvalidAddress);
    }
    match states.iter().filter(|&&state| state == from).count() {
        0 => Err(Failure::Unchanged.into()),
        count if count == states.len() => Ok(()),
        _ => Err(Failure::SIZE_MISMATCH.into()),
    }
}

fn span(address: u64, bytes: &[u8]) -> Result<Range<u64>, Error> {
    let end = address.checked_add(bytes.len() as u64);
    Ok(address..end.ok_or(Error::InvalidAddress)?)
}
