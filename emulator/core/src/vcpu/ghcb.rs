//! The host's side of VMGEXIT: the MSR protocol and the GHCB page (GHCB 2.3 and 4).

use core::mem::offset_of;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::ghcb::{
    Ghcb, PROTOCOL_VERSION, SHARED_BUFFER_SIZE, USAGE_STANDARD, exit, hypervisor_features,
    malformed, outcome,
};
use wallet_abi::snp::msr_protocol as msr;

use super::Vcpu;
use crate::host::Host;
use crate::{C_BIT_POSITION, cpuid};

pub const SEV_INFO: u64 = (PROTOCOL_VERSION as u64) << 48
    | 1 << 32
    | (C_BIT_POSITION as u64) << 24
    | msr::SEV_INFO_RESPONSE;
const FEATURES: u64 = hypervisor_features::SNP
    | hypervisor_features::AP_CREATION
    | hypervisor_features::RESTRICTED_INJECTION
    | hypervisor_features::APIC_ID_LIST
    | hypervisor_features::MULTI_VMPL;
/// An error code in an MSR protocol response.
const MSR_ERROR: u64 = 1 << 32;

pub const RAX: usize = offset_of!(Ghcb, rax);
pub const RBX: usize = offset_of!(Ghcb, rbx);
pub const RCX: usize = offset_of!(Ghcb, rcx);
pub const RDX: usize = offset_of!(Ghcb, rdx);
const XCR0: usize = offset_of!(Ghcb, xcr0);
const EXIT_CODE: usize = offset_of!(Ghcb, sw_exit_code);
const INFO_1: usize = offset_of!(Ghcb, sw_exit_info_1);
const INFO_2: usize = offset_of!(Ghcb, sw_exit_info_2);
const SCRATCH: usize = offset_of!(Ghcb, sw_scratch);
const VALID_BITMAP: u64 = offset_of!(Ghcb, valid_bitmap) as u64;

/// Info 1 and 2 of a request that failed.
pub struct Failure([u64; 2]);

impl Failure {
    /// The guest is to raise a #GP with error code 0.
    pub const GENERAL_PROTECTION: Self = Self([outcome::EXCEPTION, 0x8000_0B0D]);
    pub const INVALID_INPUT: Self = Self::malformed(malformed::INVALID_INPUT);

    const fn malformed(reason: u64) -> Self {
        Self([outcome::MALFORMED, reason])
    }
}

/// A GHCB page with a request in it. Fields are named by their offsets.
pub struct Request<'a, H> {
    host: &'a H,
    guest_address: u64,
    page: u64,
    /// The valid bitmap as the guest left it.
    given: u128,
}

impl<H: Host> Request<'_, H> {
    pub fn get(&self, field: usize) -> Result<u64, Failure> {
        if self.given >> (field / 8) & 1 == 0 {
            return Err(Failure::malformed(malformed::MISSING_INPUT));
        }
        Ok(self.host.read(self.page + field as u64))
    }

    pub fn set(&self, field: usize, value: u64) {
        self.host.write(self.page + field as u64, &value);
        let byte = self.page + VALID_BITMAP + field as u64 / 64;
        self.host
            .write(byte, &(self.host.read::<u8>(byte) | 1 << (field / 8 % 8)));
    }

    /// The host address of `length` bytes of scratch area, which must be in the shared buffer.
    pub fn scratch(&self, length: u64) -> Result<u64, Failure> {
        let buffer = offset_of!(Ghcb, shared_buffer) as u64;
        let offset = self.get(SCRATCH)?.wrapping_sub(self.guest_address);
        if offset < buffer || offset.saturating_add(length) > buffer + SHARED_BUFFER_SIZE as u64 {
            return Err(Failure::malformed(malformed::INVALID_SCRATCH_AREA));
        }
        Ok(self.page + offset)
    }
}

impl<H: Host> Vcpu<'_, H> {
    pub(super) fn vmgexit(&mut self) {
        self.machine.counters.vmgexits.add();
        let plane = self.plane;
        let value = self.links[plane].ghcb_msr;
        if value & msr::CODE_MASK == 0 {
            self.page_request(value);
        } else {
            self.links[plane].ghcb_msr = self.msr_request(value);
        }
    }

    fn msr_request(&mut self, value: u64) -> u64 {
        let code = value & msr::CODE_MASK;
        if let Some((_, lie)) = self.machine.lies.lock().msr.take_if(|lie| lie.0 == code) {
            return lie;
        }
        let error = |succeeded: bool| if succeeded { 0 } else { MSR_ERROR };
        match code {
            msr::SEV_INFO_REQUEST => SEV_INFO,
            msr::CPUID_REQUEST => {
                let register = (value >> 30 & 3) as usize;
                let answer = self.host_cpuid((value >> 32) as u32, 0, 1)[register];
                u64::from(answer) << 32 | value & 3 << 30 | msr::CPUID_RESPONSE
            }
            msr::PREFERRED_GHCB_REQUEST => !msr::CODE_MASK | msr::PREFERRED_GHCB_RESPONSE,
            msr::REGISTER_GHCB_REQUEST => {
                self.links[self.plane].registered_ghcb = Some(value - code);
                (value - code) | msr::REGISTER_GHCB_RESPONSE
            }
            msr::PAGE_STATE_REQUEST => {
                let changed = self.change_page_state(value & msr::ADDRESS_MASK, value >> 52, false);
                error(changed.is_ok()) | msr::PAGE_STATE_RESPONSE
            }
            msr::RUN_VMPL_REQUEST => {
                let vmpl = usize::from((value >> 32) as u8);
                // Here KVM hands the failure to QEMU, and not to the guest.
                if vmpl < VMPL_COUNT && self.run_vmpl(vmpl).is_none() {
                    self.terminate(format_args!("VMPL-{vmpl} is asked for and has no VMSA"));
                }
                error(vmpl < VMPL_COUNT) | msr::RUN_VMPL_RESPONSE
            }
            msr::FEATURES_REQUEST => FEATURES << 12 | msr::FEATURES_RESPONSE,
            msr::TERMINATION_REQUEST => self.terminate_on_request(value >> 12),
            _ => value,
        }
    }

    fn page_request(&mut self, guest_address: u64) {
        if self.links[self.plane].registered_ghcb != Some(guest_address) {
            self.terminate(format_args!(
                "the GHCB at {guest_address:#x} is not registered"
            ));
        }
        let Ok(page) = self.machine.memory.lock().shared(guest_address) else {
            self.terminate(format_args!(
                "the GHCB at {guest_address:#x} is not shared memory"
            ));
        };
        let given = self.host.read(page + VALID_BITMAP);
        self.host.write(page + VALID_BITMAP, &0u128);
        let request = Request {
            host: self.host,
            guest_address,
            page,
            given,
        };
        let [info_1, info_2] = match self.serve(&request) {
            Ok(info_2) => [outcome::SUCCESS, info_2],
            Err(Failure(infos)) => infos,
        };
        request.set(INFO_1, info_1);
        request.set(INFO_2, info_2);
    }

    /// Returns info 2.
    fn serve(&mut self, request: &Request<H>) -> Result<u64, Failure> {
        if self.field::<u32>(request.page, offset_of!(Ghcb, usage)) != USAGE_STANDARD {
            return Err(Failure::malformed(malformed::INVALID_USAGE));
        }
        let code = request.get(EXIT_CODE)?;
        let (info_1, info_2) = (request.get(INFO_1)?, request.get(INFO_2)?);
        if let Some((_, lie)) = self.machine.lies.lock().ghcb.take_if(|lie| lie.0 == code) {
            return Err(Failure(lie));
        }
        match code {
            exit::CPUID => {
                let (leaf, subleaf) = (request.get(RAX)? as u32, request.get(RCX)? as u32);
                let xcr0 = if leaf == cpuid::LEAF_XSAVE {
                    request.get(XCR0)?
                } else {
                    1
                };
                let values = self.host_cpuid(leaf, subleaf, xcr0);
                for (field, value) in [RAX, RBX, RCX, RDX].into_iter().zip(values) {
                    request.set(field, value.into());
                }
            }
            exit::IOIO => self.port_io(request, info_1, info_2)?,
            exit::MSR => self.host_msr(request, info_1 != 0)?,
            exit::MMIO_READ | exit::MMIO_WRITE => {
                self.mmio(request, info_1, info_2, code == exit::MMIO_WRITE)?;
            }
            exit::DR7_READ | exit::DR7_WRITE | exit::WBINVD | exit::NMI_COMPLETE => {}
            // What KVM answers to a hypercall that it does not know.
            exit::VMMCALL => request.set(RAX, -1000i64 as u64),
            exit::AP_RESET_HOLD => self.halt(),
            exit::AP_JUMP_TABLE => match info_1 {
                0 => *self.machine.jump_table.lock() = info_2,
                1 => return Ok(*self.machine.jump_table.lock()),
                _ => return Err(Failure::INVALID_INPUT),
            },
            exit::PAGE_STATE_CHANGE => return self.change_page_states(request),
            exit::GUEST_REQUEST => return self.guest_request(info_1, info_2),
            exit::EXTENDED_GUEST_REQUEST => {
                return self.extended_guest_request(request, info_1, info_2);
            }
            exit::AP_CREATION => {
                let features = request.get(RAX).ok();
                self.create_ap(info_1, info_2, features)
                    .ok_or(Failure::INVALID_INPUT)?;
            }
            exit::HV_DOORBELL_PAGE if self.restricted() => {
                return self
                    .configure_doorbell(info_1, info_2)
                    .ok_or(Failure::INVALID_INPUT);
            }
            exit::HV_IPI if self.restricted() => self.send_ipi(info_1),
            exit::APIC_ID_LIST => self.list_apic_ids(request, info_1)?,
            exit::RUN_VMPL => self
                .run_vmpl(info_1 as u32 as usize)
                .ok_or(Failure::INVALID_INPUT)?,
            exit::HYPERVISOR_FEATURES => return Ok(FEATURES),
            exit::TERMINATION_REQUEST => self.terminate_on_request(info_1),
            exit::UNSUPPORTED_EVENT => {
                self.terminate(format_args!("the guest cannot handle #VC {info_1:#x}"));
            }
            _ => return Err(Failure::malformed(malformed::INVALID_EVENT)),
        }
        Ok(0)
    }

    fn list_apic_ids(&self, request: &Request<H>, address: u64) -> Result<(), Failure> {
        let pages = request.get(RAX)?;
        request.set(RAX, pages.max(1));
        if pages == 0 {
            return Ok(());
        }
        let page = self.shared_page(address)?;
        let cpus = self.machine.config.cpus as u32;
        for (index, word) in (0..).zip([cpus].into_iter().chain(0..cpus)) {
            self.host.write(page + 4 * index, &word);
        }
        Ok(())
    }

    /// The host address of a shared page that a request names.
    pub(super) fn shared_page(&self, address: u64) -> Result<u64, Failure> {
        let page = self.machine.memory.lock().shared(address).ok();
        page.filter(|page| page.is_multiple_of(PAGE_SIZE))
            .ok_or(Failure::INVALID_INPUT)
    }

    fn host_cpuid(&self, leaf: u32, subleaf: u32, xcr0: u64) -> [u32; 4] {
        match self.machine.lies.lock().cpuid {
            Some((about, values)) if about == leaf => values,
            _ => cpuid::query(self.host, leaf, subleaf, xcr0),
        }
    }

    fn terminate_on_request(&self, reason: u64) -> ! {
        let (set, code) = (reason & 0xF, reason >> 4 & 0xFF);
        self.terminate(format_args!(
            "the guest asked for termination (set {set}, reason {code})"
        ))
    }
}
