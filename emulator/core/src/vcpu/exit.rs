//! Turns each AMD-V exit into what an SEV-SNP processor would have done.

use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::permission;
use wallet_abi::snp::vmsa::EFER_SVME;
use wallet_abi::snp::{
    MSR_GHCB, MSR_SEV_STATUS, SEV_STATUS_ES, SEV_STATUS_FEATURES_SHIFT, SEV_STATUS_SEV,
};

use super::Vcpu;
use super::access::{CR0_PAGING, EFER_LMA, Fault, WRITE};
use super::event::Event;
use crate::host::Host;
use crate::intercepts::{EXIT_UNDEFINED_OPCODE, EXITS_SVM, MSR_APIC_BASE, MSR_EFER};
use crate::options::Opt;
use crate::{C_BIT, cpuid, devices};

/// Bytes in CPUID, RDMSR and WRMSR.
const TWO_BYTES: u64 = 2;

impl<H: Host> Vcpu<'_, H> {
    pub(super) fn serve_exit(&mut self) {
        self.machine.counters.exits.add();
        let code = self.context.control.exit_code;
        self.context.state.guest_exit_code = code;
        if self.context.state.cpl == 3 && self.machine.options.has(Opt::LostRegisters) {
            self.context.state.r15 = 0;
        }
        let outcome = match code {
            exit::NMI => {
                self.kicked = true;
                self.keep_interrupt_shadow()
            }
            exit::NPF => self.nested_fault(),
            EXIT_UNDEFINED_OPCODE if self.fire_trip() => Ok(()),
            exit::VMMCALL | EXIT_UNDEFINED_OPCODE => self.emulate_instruction(),
            exit::MSR => self.msr(),
            exit::CPUID => self.cpuid(),
            exit::HLT => {
                self.halt();
                self.skip(1);
                Ok(())
            }
            exit::IOIO | exit::DR7_READ | exit::DR7_WRITE => Err(Fault::Raise(Event::vc(code))),
            exit::SHUTDOWN => self.terminate(format_args!("triple fault")),
            _ if EXITS_SVM.contains(&code) => Err(Fault::Raise(Event::UNDEFINED_OPCODE)),
            _ => self.terminate(format_args!("the VMSA is invalid (exit code {code:#x})")),
        };
        if let Err(Fault::Raise(event)) = outcome {
            self.raise(event);
        }
    }

    /// Steps over an instruction that is done.
    pub(super) fn skip(&mut self, length: u64) {
        self.context.state.rip = self.context.state.rip.wrapping_add(length);
    }

    fn nested_fault(&mut self) -> Result<(), Fault> {
        const FETCH: u64 = 1 << 4;
        const TABLE_WALK: u64 = 1 << 33;
        self.machine.counters.nested_faults.add();
        let (control, state) = (&self.context.control, &self.context.state);
        let (cause, alias) = (control.exit_info_1, control.exit_info_2);
        let interrupted = interrupt_in_delivery(control.exit_interrupt_info);
        let needs = permission::READ
            | match cause {
                _ if cause & (WRITE | TABLE_WALK) != 0 => permission::WRITE,
                _ if cause & FETCH == 0 => permission::NONE,
                _ if state.cpl == 3 => permission::EXECUTE_USER,
                _ => permission::EXECUTE_SUPERVISOR,
            };
        // Fetches, table walks and accesses without paging are private whatever the C-bit says.
        let fetch = cause & FETCH != 0 && !self.machine.options.has(Opt::SharedFetch);
        let always_private = fetch || cause & TABLE_WALK != 0 || state.cr0 & CR0_PAGING == 0;
        let access = self.access(if always_private { alias | C_BIT } else { alias }, needs);
        let direct = !access.private
            && !self.restricted()
            && devices::is_device(&self.machine.config, access.address);

        let host = self.host;
        self.attempt(access, |memory| {
            if direct && memory.map.host_address(access.address).is_none() {
                memory.admit_device(host, access.vmpl, access.address);
            } else {
                memory.check(access)?;
                memory.admit(host, access, alias);
            }
            Ok(())
        })?;
        interrupted.map_or(Ok(()), |vector| Err(Fault::Raise(Event::plain(vector))))
    }

    /// Serves the MSRs that the processor itself holds. The others are the host's.
    fn msr(&mut self) -> Result<(), Fault> {
        /// SCE, LME, LMA, NXE, SVME, FFXSR and TCE.
        const EFER_DEFINED: u64 = 0xDD01;
        let apic_base = (!self.restricted()).then(|| self.apic_base());
        let state = &mut self.context.state;
        let written = (self.context.control.exit_info_1 != 0)
            .then_some(state.rdx << 32 | state.rax & 0xFFFF_FFFF);
        let ghcb_msr = &mut self.links[self.plane].ghcb_msr;
        let status =
            SEV_STATUS_SEV | SEV_STATUS_ES | state.sev_features << SEV_STATUS_FEATURES_SHIFT;
        match (state.rcx as u32, written) {
            (MSR_GHCB, Some(value)) => *ghcb_msr = value,
            (MSR_GHCB, None) => (state.rdx, state.rax) = (*ghcb_msr >> 32, *ghcb_msr & 0xFFFF_FFFF),
            (MSR_SEV_STATUS, None) => (state.rdx, state.rax) = (0, status),
            // QEMU would not call vCPU 0 the boot processor.
            (MSR_APIC_BASE, None) if let Some(base) = apic_base => {
                (state.rdx, state.rax) = (0, base)
            }
            (MSR_EFER, Some(value)) if value & !EFER_DEFINED == 0 => {
                state.efer = value & !EFER_LMA | state.efer & EFER_LMA | EFER_SVME;
            }
            (MSR_EFER | MSR_SEV_STATUS, _) => return Err(Fault::Raise(Event::GENERAL_PROTECTION)),
            _ => return Err(Fault::Raise(Event::vc(exit::MSR))),
        }
        self.skip(TWO_BYTES);
        Ok(())
    }

    /// A VMSA that owns the devices gets its answers directly. OVMF asks thousands of times, and
    /// Linux refuses a CPUID page without XSAVES, which QEMU lacks. The processor's name still
    /// raises #VC, so that a guest's copy of the CPUID page is put to use.
    fn cpuid(&mut self) -> Result<(), Fault> {
        const LEAF_NAME: u32 = 0x8000_0002;
        const CR4_OSXSAVE: u64 = 1 << 18;
        let leaf = self.context.state.rax as u32;
        if self.restricted() || leaf == LEAF_NAME {
            return Err(Fault::Raise(Event::vc(exit::CPUID)));
        }
        let state = &mut self.context.state;
        let mut values = cpuid::query(self.host, leaf, state.rcx as u32, state.xcr0);
        if leaf == 1 && state.cr4 & CR4_OSXSAVE != 0 {
            values[2] |= cpuid::OSXSAVE;
        }
        [state.rax, state.rbx, state.rcx, state.rdx] = values.map(u64::from);
        self.skip(TWO_BYTES);
        Ok(())
    }
}

/// The interrupt whose delivery an exit cut short. An exception comes again by itself, but the
/// APIC has let go of an interrupt. QEMU marks both with the same type.
fn interrupt_in_delivery(info: u64) -> Option<u8> {
    const VALID: u64 = 1 << 31;
    const SOFTWARE: u64 = 4;
    (info & VALID != 0 && info >> 8 & 7 != SOFTWARE && info as u8 >= 32).then_some(info as u8)
}
