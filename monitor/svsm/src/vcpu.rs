//! The guest's vCPUs: their VMSAs and calling areas, and how a call is taken and answered.

use core::mem::offset_of;

use spin::Mutex;
use wallet_abi::LARGE_PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::permission;
use wallet_abi::snp::svsm::{PROTOCOL_CORE, result};
use wallet_abi::snp::vmsa::{EFER_SVME, Vmsa};
use wallet_snp::guarded::Rights;
use zerocopy::{FromBytes, IntoBytes};

use crate::ownership::GRANT_GUEST;
use crate::record::State;
use crate::{Error, GUEST_VMPL, Hardware, Page, Svsm, vmsa};

/// Linux reads a VMSA after it has handed it over.
const GUEST_VMSA: Rights = Rights {
    vmpl: GUEST_VMPL,
    permissions: permission::READ,
    vmsa: true,
};

/// A call from the guest. The handler may change RCX, in which results go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub protocol: u32,
    pub number: u32,
    pub rcx: u64,
    pub rdx: u64,
    pub r8: u64,
}

pub struct Vcpu {
    apic_id: u32,
    slot: Mutex<Slot>,
}

#[derive(Default)]
struct Slot {
    guest: Option<Guest>,
    /// The VMSA whose call is being served. It cannot be deleted until the answer is in it.
    serving: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Guest {
    pub vmsa: u64,
    pub calling_area: u64,
}

impl Vcpu {
    pub fn new(apic_id: u32) -> Self {
        Self {
            apic_id,
            slot: Mutex::default(),
        }
    }

    pub fn attach(&self, guest: Guest) {
        self.slot.lock().guest = Some(guest);
    }

    pub fn has_calling_area_in(&self, page: Page) -> bool {
        let guest = self.slot.lock().guest;
        guest.is_some_and(|guest| page.range().contains(&guest.calling_area))
    }
}

impl<H: Hardware> Svsm<H> {
    /// Whether the guest has a VMSA for the vCPU with index `cpu`.
    pub fn has_guest(&self, cpu: usize) -> bool {
        self.vcpus
            .get(cpu)
            .is_some_and(|vcpu| vcpu.slot.lock().guest.is_some())
    }

    /// Serves the call that the guest has pending on `cpu`, if there is one: the host can enter
    /// the monitor whenever it likes. `other` answers every protocol but the core one.
    pub fn serve(&self, cpu: usize, other: impl FnOnce(&mut Call) -> Result<(), Error>) {
        let Some(vcpu) = self.vcpus.get(cpu) else {
            return;
        };
        let guest = {
            let mut slot = vcpu.slot.lock();
            slot.serving = slot.guest.map(|guest| guest.vmsa);
            slot.guest
        };
        let Some(guest) = guest else { return };
        // A fault means that the host took the VMSA or the calling area. The guest goes unanswered.
        let _ = self.answer(vcpu, guest, other);
        let _ = self.set_runnable(guest.vmsa, true);
        vcpu.slot.lock().serving = None;
    }

    fn answer(
        &self,
        vcpu: &Vcpu,
        guest: Guest,
        other: impl FnOnce(&mut Call) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // Otherwise the host could run the guest in the middle of its call.
        self.set_runnable(guest.vmsa, false)?;
        let Some(mut call) = self.take_call(guest)? else {
            return Ok(());
        };
        let outcome = match call.protocol {
            PROTOCOL_CORE => self.core_call(vcpu, &mut call),
            _ => other(&mut call),
        };
        let code = outcome.map_or_else(Error::code, |()| result::SUCCESS);
        self.set_field(guest.vmsa, offset_of!(Vmsa, rax), code)?;
        self.set_field(guest.vmsa, offset_of!(Vmsa, rcx), call.rcx)
    }

    /// Clears the pending flag, so that the host cannot have the call served twice.
    fn take_call(&self, Guest { vmsa, calling_area }: Guest) -> Result<Option<Call>, Error> {
        let mut pending = [0];
        self.read_guest(calling_area, &mut pending)?;
        if pending == [0]
            || self.field::<u64>(vmsa, offset_of!(Vmsa, guest_exit_code))? != exit::VMGEXIT
            || self.field::<u8>(vmsa, offset_of!(Vmsa, cpl))? != 0
        {
            return Ok(None);
        }
        self.write_guest(calling_area, &[0])?;
        let rax: u64 = self.field(vmsa, offset_of!(Vmsa, rax))?;
        Ok(Some(Call {
            protocol: (rax >> 32) as u32,
            number: rax as u32,
            rcx: self.field(vmsa, offset_of!(Vmsa, rcx))?,
            rdx: self.field(vmsa, offset_of!(Vmsa, rdx))?,
            r8: self.field(vmsa, offset_of!(Vmsa, r8))?,
        }))
    }

    /// SVSM_CORE_REMAP_CA (SVSM 6.1).
    pub(crate) fn remap_calling_area(&self, vcpu: &Vcpu, address: u64) -> Result<(), Error> {
        let page = Page::small(address)?;
        let record = self.record.read();
        record.require(page.range(), State::Guest)?;
        self.hardware.write(address, &[0])?;
        let mut slot = vcpu.slot.lock();
        slot.guest
            .as_mut()
            .ok_or(Error::InvalidRequest)?
            .calling_area = address;
        Ok(())
    }

    /// SVSM_CORE_CREATE_VCPU (SVSM 6.3). A VMSA that this replaces stays one until it is deleted.
    pub(crate) fn create_vcpu(&self, guest: Guest, apic_id: u32) -> Result<(), Error> {
        let (page, calling_area) = (Page::small(guest.vmsa)?, Page::small(guest.calling_area)?);
        let vcpu = self.vcpus.iter().find(|vcpu| vcpu.apic_id == apic_id);
        let vcpu = vcpu.ok_or(Error::InvalidParameter)?;
        // With an aligned VMSA, accesses through a large page around it fault (AMD erratum 1467).
        if page == calling_area || guest.vmsa.is_multiple_of(LARGE_PAGE_SIZE) {
            return Err(Error::InvalidAddress);
        }
        let mut record = self.record.write();
        record.require(calling_area.range(), State::Guest)?;
        self.require_ordinary(&record, page)?;
        // First, so that no other vCPU can change the page after it has been checked.
        self.revoke_guest(page)?;
        self.hardware.flush_tlbs();
        self.check_vmsa(guest.vmsa)
            .and_then(|()| Ok(self.hardware.rmpadjust(page, GUEST_VMSA)?))
            .inspect_err(|_| self.restore_guest(page))?;
        record.set(page, State::Vmsa);
        vcpu.attach(guest);
        Ok(())
    }

    /// SVSM_CORE_DELETE_VCPU (SVSM 6.4). A vCPU cannot delete itself.
    pub(crate) fn delete_vcpu(&self, vmsa: u64) -> Result<(), Error> {
        let page = Page::small(vmsa).or(Err(Error::InvalidParameter))?;
        let mut record = self.record.write();
        record
            .require(page.range(), State::Vmsa)
            .or(Err(Error::InvalidParameter))?;
        for vcpu in &self.vcpus {
            let mut slot = vcpu.slot.lock();
            if slot.serving == Some(vmsa) {
                return Err(Error::IN_USE);
            }
            slot.guest.take_if(|guest| guest.vmsa == vmsa);
        }
        // The processor lets this write through only while the VMSA is not running.
        self.set_runnable(vmsa, false)?;
        self.hardware.rmpadjust(page, GRANT_GUEST)?;
        record.set(page, State::Guest);
        Ok(())
    }

    fn check_vmsa(&self, vmsa: u64) -> Result<(), Error> {
        let valid = self.field::<u8>(vmsa, offset_of!(Vmsa, vmpl))? == GUEST_VMPL
            && self.field::<u64>(vmsa, offset_of!(Vmsa, efer))? & EFER_SVME != 0
            && self.field::<u64>(vmsa, offset_of!(Vmsa, sev_features))? == vmsa::GUEST_FEATURES;
        valid.then_some(()).ok_or(Error::InvalidParameter)
    }

    fn set_runnable(&self, vmsa: u64, runnable: bool) -> Result<(), Error> {
        let offset = offset_of!(Vmsa, efer);
        let efer = self.field::<u64>(vmsa, offset)? & !EFER_SVME;
        self.set_field(vmsa, offset, if runnable { efer | EFER_SVME } else { efer })
    }

    fn field<T: FromBytes + IntoBytes>(&self, vmsa: u64, offset: usize) -> Result<T, Error> {
        let mut value = T::new_zeroed();
        self.hardware
            .read(vmsa + offset as u64, value.as_mut_bytes())?;
        Ok(value)
    }

    fn set_field(&self, vmsa: u64, offset: usize, value: u64) -> Result<(), Error> {
        Ok(self
            .hardware
            .write(vmsa + offset as u64, value.as_bytes())?)
    }
}
