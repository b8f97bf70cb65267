//! The SEV-SNP instructions, which QEMU does not know (APM 3).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::{FAIL_INPUT, SIZE_2M, permission};

use super::Vcpu;
use super::access::{Fault, PRESENT};
use super::event::Event;
use crate::C_BIT;
use crate::host::Host;
use crate::memory::{Access, Denial};
use crate::options::Opt;

const HLT: u8 = 0xF4;
const TLBSYNC: &[u8] = &[0x0F, 0x01, 0xFF];
const CARRY: u64 = 1 << 0;
const ZERO: u64 = 1 << 6;
/// PF, AF, ZF, SF and OF.
const RESULT_FLAGS: u64 = 0x8D4;

#[derive(Clone, Copy, PartialEq)]
enum Instruction {
    Vmgexit,
    Vmmcall,
    Pvalidate,
    Rmpadjust,
    Invlpgb,
    Tlbsync,
}

const ENCODINGS: [(&[u8], Instruction); 7] = [
    (&[0xF3, 0x0F, 0x01, 0xD9], Instruction::Vmgexit),
    (&[0xF2, 0x0F, 0x01, 0xD9], Instruction::Vmgexit),
    (&[0x0F, 0x01, 0xD9], Instruction::Vmmcall),
    (&[0xF2, 0x0F, 0x01, 0xFF], Instruction::Pvalidate),
    (&[0xF3, 0x0F, 0x01, 0xFE], Instruction::Rmpadjust),
    (&[0x0F, 0x01, 0xFE], Instruction::Invlpgb),
    (TLBSYNC, Instruction::Tlbsync),
];

impl<H: Host> Vcpu<'_, H> {
    /// Serves an exit for VMMCALL or an undefined opcode.
    pub(super) fn emulate_instruction(&mut self) -> Result<(), Fault> {
        let bytes = self.fetch(self.context.state.rip);
        let known = ENCODINGS
            .iter()
            .find(|(encoding, _)| bytes.starts_with(encoding));
        let &(encoding, instruction) = known.ok_or(Fault::Raise(Event::UNDEFINED_OPCODE))?;
        match instruction {
            Instruction::Vmmcall => return Err(Fault::Raise(Event::vc(exit::VMMCALL))),
            Instruction::Vmgexit => {
                self.skip(encoding.len() as u64);
                self.context.state.guest_exit_code = exit::VMGEXIT;
                self.vmgexit();
                return Ok(());
            }
            Instruction::Invlpgb | Instruction::Tlbsync
                if self.machine.options.has(Opt::NoInvlpgb) =>
            {
                return Err(Fault::Raise(Event::UNDEFINED_OPCODE));
            }
            Instruction::Rmpadjust if !self.in_64_bit_code() => {
                return Err(Fault::Raise(Event::UNDEFINED_OPCODE));
            }
            _ if self.context.state.cpl != 0 => {
                return Err(Fault::Raise(Event::GENERAL_PROTECTION));
            }
            Instruction::Pvalidate => self.pvalidate()?,
            Instruction::Rmpadjust => self.rmpadjust()?,
            // Every exit empties the TLB, and other CPUs need to have done so only by TLBSYNC.
            Instruction::Invlpgb => self.invalidating = true,
            Instruction::Tlbsync => self.tlbsync(),
        }
        self.skip(encoding.len() as u64);
        // The two nearly always come together, and each exit empties QEMU's TLB. Within one page,
        // the second may be executed if the first was.
        let next = self.context.state.rip;
        if instruction == Instruction::Invlpgb
            && (1..=PAGE_SIZE - TLBSYNC.len() as u64).contains(&(next % PAGE_SIZE))
            && self.fetch(next).starts_with(TLBSYNC)
        {
            return self.emulate_instruction();
        }
        Ok(())
    }

    /// QEMU forgets the shadow of an STI at an exit. An interrupt could then slip in before the
    /// HLT that it should have ended, so that HLT ends at once.
    pub(super) fn keep_interrupt_shadow(&mut self) -> Result<(), Fault> {
        let shadowed = self.context.control.interrupt_shadow & 1 != 0;
        if shadowed && self.is_direct_halt(self.context.state.rip) {
            self.skip(1);
        }
        Ok(())
    }

    /// Whether the last exit ended a halt in guest mode, as far as the code can tell.
    pub(super) fn is_after_halt(&mut self) -> bool {
        self.is_direct_halt(self.context.state.rip.wrapping_sub(1))
    }

    /// Whether there is a HLT at `rip` that does not exit.
    fn is_direct_halt(&mut self, rip: u64) -> bool {
        !self.restricted() && self.context.state.cpl == 0 && self.fetch(rip)[0] == HLT
    }

    /// The bytes at `rip`, with zeros for those that cannot be read.
    fn fetch(&mut self, rip: u64) -> [u8; 4] {
        let base = if self.in_64_bit_code() {
            0
        } else {
            self.context.state.cs.base
        };
        let start = base.wrapping_add(rip);
        let mut bytes = [0; 4];
        let mut host = 0;
        for (offset, byte) in (0..).zip(&mut bytes) {
            let address = start.wrapping_add(offset);
            if offset == 0 || address.is_multiple_of(PAGE_SIZE) {
                // The instruction may end before the next page.
                let Some(reached) = self.code_address(address) else {
                    break;
                };
                host = reached;
            }
            *byte = self.host.read(host);
            host += 1;
        }
        bytes
    }

    /// The host address of the code at a virtual address, if the guest can read it.
    pub(super) fn code_address(&mut self, address: u64) -> Option<u64> {
        let physical = self.translate(address, false).ok()?;
        let access = self.access(physical | C_BIT, permission::READ);
        self.machine.memory.lock().check(access).ok()
    }

    fn in_64_bit_code(&self) -> bool {
        const LONG: u16 = 1 << 9;
        self.long_mode() && self.context.state.cs.attributes & LONG != 0
    }

    fn tlbsync(&mut self) {
        self.machine.counters.tlb_syncs.add();
        if core::mem::take(&mut self.invalidating) {
            self.machine.memory.lock().flush(self.host, self.vmpl());
        }
    }

    fn pvalidate(&mut self) -> Result<(), Fault> {
        self.machine.counters.pvalidates.add();
        if self.vmpl() != 0 {
            return Err(Fault::Raise(Event::GENERAL_PROTECTION));
        }
        let (host, validate) = (self.host, self.context.state.rdx & 1 != 0);
        let (result, unchanged) = match self.page_operand()? {
            Some((access, large)) => self.attempt(access, |memory| {
                memory.pvalidate(host, access.address, large, validate)
            })?,
            None => (FAIL_INPUT, false),
        };
        self.set_result(result);
        self.context.state.rflags = self.context.state.rflags & !CARRY | u64::from(unchanged);
        Ok(())
    }

    fn rmpadjust(&mut self) -> Result<(), Fault> {
        self.machine.counters.rmpadjusts.add();
        let (host, attributes) = (self.host, self.context.state.rdx);
        let result = match self.page_operand()? {
            Some((access, large)) => self.attempt(access, |memory| {
                memory.rmpadjust(host, access.vmpl, access.address, large, attributes)
            })?,
            None => FAIL_INPUT,
        };
        self.set_result(result);
        Ok(())
    }

    /// The page that RAX names and whether it is large. `None` if RCX is not a page size.
    fn page_operand(&mut self) -> Result<Option<(Access, bool)>, Fault> {
        const RESERVED_BIT: u64 = 1 << 3;
        let mask = if self.in_64_bit_code() {
            u64::MAX
        } else {
            u32::MAX.into()
        };
        let address = self.context.state.rax & mask & !(PAGE_SIZE - 1);
        let size = self.context.state.rcx & 0xFFFF_FFFF;
        if size > SIZE_2M {
            return Ok(None);
        }
        let physical = self.translate(address, false)?;
        let access = self.access(physical, permission::NONE);
        if !access.private {
            return Err(Fault::Raise(Event::page_fault(
                address,
                PRESENT | RESERVED_BIT,
            )));
        }
        if self.machine.memory.lock().private(access.address) == Err(Denial::Unbacked) {
            self.terminate(format_args!(
                "no memory can be private at {:#x}",
                access.address
            ));
        }
        Ok(Some((access, size == SIZE_2M)))
    }

    fn set_result(&mut self, result: u32) {
        let state = &mut self.context.state;
        state.rax = result.into();
        state.rflags = state.rflags & !RESULT_FLAGS | if result == 0 { ZERO } else { 0 };
    }
}
