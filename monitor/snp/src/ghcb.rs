//! Requests to the host through a GHCB page (GHCB 4).

use core::mem::offset_of;
use core::ops::Range;

use wallet_abi::snp::ghcb::{self, Ghcb as Layout, ap_creation, exit, ioio, outcome};
use wallet_abi::snp::{doorbell, psc};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

use crate::{Refused, SharedPage, cpu, msr_protocol};

const RAX: usize = offset_of!(Layout, rax);
const RCX: usize = offset_of!(Layout, rcx);
const RDX: usize = offset_of!(Layout, rdx);
const EXIT_CODE: usize = offset_of!(Layout, sw_exit_code);
const INFO_1: usize = offset_of!(Layout, sw_exit_info_1);
const INFO_2: usize = offset_of!(Layout, sw_exit_info_2);
const SCRATCH: usize = offset_of!(Layout, sw_scratch);
const VALID_BITMAP: usize = offset_of!(Layout, valid_bitmap);
const BUFFER: usize = offset_of!(Layout, shared_buffer);
/// The last word holds the protocol version in bits 31:16, and above it the usage, which is 0.
const TRAILER: usize = offset_of!(Layout, protocol_version) - 2;

/// The GHCB of one vCPU at one VMPL.
///
/// A request made by an exception handler garbles the one that it interrupted.
#[derive(Clone, Copy)]
pub struct Ghcb<'a> {
    page: &'a SharedPage,
    address: u64,
}

/// A VMSA, and the vCPU and VMPL that it is for.
#[derive(Clone, Copy)]
pub struct VmsaTarget {
    pub address: u64,
    pub apic_id: u32,
    pub vmpl: u8,
    pub sev_features: u64,
}

impl<'a> Ghcb<'a> {
    /// `page` is the shared page whose guest physical address is `address`.
    pub const fn new(page: &'a SharedPage, address: u64) -> Self {
        Self { page, address }
    }

    /// Tells the host of this GHCB. Call it once, on its vCPU and VMPL, before any other request.
    pub fn register(self) -> Result<(), Refused> {
        msr_protocol::register_ghcb(self.address)
    }

    /// Writes a byte to an I/O port.
    pub fn write_port(self, port: u16, byte: u8) -> Result<(), Refused> {
        let access = u64::from(port) << ioio::PORT_SHIFT | ioio::SIZE_8;
        self.request(exit::IOIO, access, 0, &[(RAX, byte.into())])
    }

    /// Writes an MSR that the host emulates, such as those of the x2APIC.
    pub fn write_msr(self, msr: u32, value: u64) -> Result<(), Refused> {
        let (low, high) = (value & 0xFFFF_FFFF, value >> 32);
        self.request(
            exit::MSR,
            1,
            0,
            &[(RCX, msr.into()), (RAX, low), (RDX, high)],
        )
    }

    /// Reads an MSR that the host emulates.
    pub fn read_msr(self, msr: u32) -> Result<u64, Refused> {
        self.request(exit::MSR, 0, 0, &[(RCX, msr.into())])?;
        Ok(self.page.load(RDX) << 32 | self.page.load(RAX) & 0xFFFF_FFFF)
    }

    /// Asks the host to back `range` with private memory, in large pages where it is aligned.
    pub fn make_private(self, range: Range<u64>) -> Result<(), Refused> {
        let mut address = range.start;
        while address < range.end {
            let large =
                address.is_multiple_of(LARGE_PAGE_SIZE) && range.end - address >= LARGE_PAGE_SIZE;
            let (flag, size) = match large {
                true => (psc::entry::LARGE, LARGE_PAGE_SIZE),
                false => (0, PAGE_SIZE),
            };
            let operation = psc::operation::PRIVATE << psc::entry::OPERATION_SHIFT;
            // A header of zeros describes a list of one entry. The host may return before it
            // has finished, and advances the header's first field when it has.
            self.page.store(BUFFER, 0);
            self.page.store(BUFFER + 8, address | operation | flag);
            while self.page.load(BUFFER) as u16 == 0 {
                let scratch = (SCRATCH, self.address + BUFFER as u64);
                self.request(exit::PAGE_STATE_CHANGE, 0, 0, &[scratch])?;
                self.check_info_2()?;
            }
            address += size;
        }
        Ok(())
    }

    /// Starts another vCPU from a VMSA.
    pub fn start_vcpu(self, target: VmsaTarget) -> Result<(), Refused> {
        self.create(ap_creation::CREATE, target)
    }

    /// Gives the host the VMSA that a later [`Self::run_vmpl`] on its vCPU is to run.
    pub fn register_vmsa(self, target: VmsaTarget) -> Result<(), Refused> {
        self.create(ap_creation::CREATE_ON_INIT, target)
    }

    /// Asks the host to run this vCPU at `vmpl`. The host may come back without having done so.
    pub fn run_vmpl(self, vmpl: u8) -> Result<(), Refused> {
        self.request(exit::RUN_VMPL, vmpl.into(), 0, &[])
    }

    /// Leaves the request of [`Self::run_vmpl`] in the page, for whoever executes VMGEXIT next.
    pub fn stage_run_vmpl(self, vmpl: u8) {
        self.stage(exit::RUN_VMPL, vmpl.into(), 0, &[]);
    }

    /// Makes the shared page at `address` the #HV doorbell of this vCPU at this VMPL.
    pub fn register_doorbell(self, address: u64) -> Result<(), Refused> {
        self.request(exit::HV_DOORBELL_PAGE, doorbell::action::SET, address, &[])
    }

    /// Has the host list the APIC ids, after their count, in the shared page at `address`.
    pub fn list_apic_ids(self, address: u64) -> Result<(), Refused> {
        self.request(exit::APIC_ID_LIST, address, 0, &[(RAX, 1)])
    }

    /// Has the host pass a message to the security processor. Both addresses are shared pages.
    pub fn guest_request(self, request: u64, response: u64) -> Result<(), Refused> {
        self.request(exit::GUEST_REQUEST, request, response, &[])?;
        self.check_info_2()
    }

    fn create(self, action: u64, target: VmsaTarget) -> Result<(), Refused> {
        let info = action
            | u64::from(target.vmpl) << ap_creation::VMPL_SHIFT
            | u64::from(target.apic_id) << ap_creation::APIC_ID_SHIFT;
        let features = (RAX, target.sev_features);
        self.request(exit::AP_CREATION, info, target.address, &[features])
    }

    /// Makes one request. `fields` are further offsets and values, which are all that the host sees.
    fn request(
        self,
        code: u64,
        info_1: u64,
        info_2: u64,
        fields: &[(usize, u64)],
    ) -> Result<(), Refused> {
        self.stage(code, info_1, info_2, fields);
        cpu::vmgexit();
        match self.page.load(INFO_1) & 0xFFFF_FFFF {
            outcome::SUCCESS => Ok(()),
            _ => Err(Refused(self.page.load(INFO_2))),
        }
    }

    fn stage(self, code: u64, info_1: u64, info_2: u64, fields: &[(usize, u64)]) {
        let mut valid = 0u128;
        let common = [(EXIT_CODE, code), (INFO_1, info_1), (INFO_2, info_2)];
        for &(offset, value) in common.iter().chain(fields) {
            self.page.store(offset, value);
            valid |= 1 << (offset / 8);
        }
        self.page.store(VALID_BITMAP, valid as u64);
        self.page.store(VALID_BITMAP + 8, (valid >> 64) as u64);
        self.page
            .store(TRAILER, u64::from(ghcb::PROTOCOL_VERSION) << 16);
    }

    fn check_info_2(self) -> Result<(), Refused> {
        match self.page.load(INFO_2) {
            0 => Ok(()),
            reason => Err(Refused(reason)),
        }
    }
}
