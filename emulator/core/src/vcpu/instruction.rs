//! The SEV-SNP instructions, which QEMU does not know (APM 3).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::{FAIL_INPUT, FAIL_INUSE, SIZE_2M, permission};
use wallet_abi::snp::vmsa::features::RESTRICTED_INJECTION;

use super::Vcpu;
use super::access::{Fault, PRESENT};
use super::event::Event;
use crate::C_BIT;
use crate::host::Host;
use crate::memory::{Access, Memory, Refusal};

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
    (&[0x0F, 0x01, 0xFF], Instruction::Tlbsync),
];

impl<H: Host> Vcpu<'_, H> {
    /// Serves an exit for VMMCALL or an undefined opcode.
    pub(super) fn emulate_instruction(&mut self) -> Result<(), Fault> {
        let bytes = self.fetch();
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
            _ if self.context.state.cpl != 0 => {
                return Err(Fault::Raise(Event::GENERAL_PROTECTION));
            }
            Instruction::Pvalidate => self.pvalidate()?,
            Instruction::Rmpadjust => self.rmpadjust()?,
            // Every exit empties the TLB, and other CPUs need to have done so only by TLBSYNC.
            Instruction::Invlpgb => {}
            Instruction::Tlbsync => self.tlbsync(),
        }
        self.skip(encoding.len() as u64);
        Ok(())
    }

    /// QEMU forgets the shadow of an STI at an exit. An interrupt could then slip in before the
    /// HLT that it should have ended, so that HLT ends at once.
    pub(super) fn keep_interrupt_shadow(&mut self) -> Result<(), Fault> {
        const HLT: u8 = 0xF4;
        let shadowed = self.context.control.interrupt_shadow & 1 != 0;
        if shadowed && !self.restricted() && self.context.state.cpl == 0 && self.fetch()[0] == HLT {
            self.skip(1);
        }
        Ok(())
    }

    /// The bytes at RIP, with zeros for those that cannot be read.
    fn fetch(&mut self) -> [u8; 4] {
        let base = if self.in_64_bit_code() {
            0
        } else {
            self.context.state.cs.base
        };
        let start = base.wrapping_add(self.context.state.rip);
        let mut bytes = [0; 4];
        let mut host = 0;
        for (offset, byte) in (0..).zip(&mut bytes) {
            let address = start.wrapping_add(offset);
            if offset == 0 || address.is_multiple_of(PAGE_SIZE) {
                // Quietly, since the instruction may end before the next page.
                let Ok(physical) = self.translate(address, false) else {
                    break;
                };
                let access = self.access(physical | C_BIT, permission::READ);
                let Ok(reached) = self.machine.memory.lock().check(access) else {
                    break;
                };
                host = reached;
            }
            *byte = self.host.read(host);
            host += 1;
        }
        bytes
    }

    fn in_64_bit_code(&self) -> bool {
        const LONG: u16 = 1 << 9;
        self.long_mode() && self.context.state.cs.attributes & LONG != 0
    }

    /// Leaves other VMPLs that own the devices alone, since waking an idle Linux for each flush
    /// is slow. They keep their own page tables, and changes to the RMP are flushed at once.
    fn tlbsync(&self) {
        self.machine.counters.tlb_syncs.add();
        let mut vmpls = u8::MAX;
        for (vmpl, features) in self.machine.features.lock().iter().enumerate() {
            if vmpl != self.vmpl() && features.is_some_and(|bits| bits & RESTRICTED_INJECTION == 0)
            {
                vmpls &= !(1 << vmpl);
            }
        }
        self.host.flush(vmpls);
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
            Some((access, large)) => {
                let adjust = |memory: &mut Memory| {
                    memory.rmpadjust(host, access.vmpl, access.address, large, attributes)
                };
                match self.attempt(access, adjust)? {
                    FAIL_INUSE => {
                        self.await_deleted_vmsas();
                        self.attempt(access, adjust)?
                    }
                    result => result,
                }
            }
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
        if self.machine.memory.lock().private(access.address) == Err(Refusal::Unbacked) {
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
