//! Delivers exceptions and interrupts through the guest's IDT (APM 2, 8.7 and 8.9).
//!
//! This is done in software because QEMU pushes no error code for an injected #VC.

use wallet_abi::snp::vmsa::Segment;
use wallet_abi::snp::{VECTOR_HV, VECTOR_VC};
use zerocopy::IntoBytes;

use super::Vcpu;
use super::access::Fault;
use crate::host::Host;

const CR0_PROTECTED: u64 = 1 << 0;
const RFLAGS_INTERRUPTS: u64 = 1 << 9;
/// TF, NT, RF and VM.
const RFLAGS_CLEARED: u64 = 1 << 8 | 1 << 14 | 1 << 16 | 1 << 17;
const DESCRIPTOR_PRESENT: u64 = 1 << 47;
const INTERRUPT_GATE: u64 = 0xE;
const TRAP_GATE: u64 = 0xF;

/// An exception or interrupt.
#[derive(Clone, Copy, PartialEq)]
pub struct Event {
    vector: u8,
    error_code: Option<u64>,
    cr2: Option<u64>,
}

impl Event {
    pub const UNDEFINED_OPCODE: Self = Self::plain(6);
    const DOUBLE_FAULT: Self = Self::with_code(8, 0);
    pub const GENERAL_PROTECTION: Self = Self::with_code(13, 0);
    pub const HV: Self = Self::plain(VECTOR_HV);

    pub const fn plain(vector: u8) -> Self {
        Self {
            vector,
            error_code: None,
            cr2: None,
        }
    }

    const fn with_code(vector: u8, code: u64) -> Self {
        Self {
            vector,
            error_code: Some(code),
            cr2: None,
        }
    }

    pub const fn page_fault(address: u64, code: u64) -> Self {
        Self {
            cr2: Some(address),
            ..Self::with_code(14, code)
        }
    }

    pub const fn vc(exit_code: u64) -> Self {
        Self::with_code(VECTOR_VC, exit_code)
    }
}

impl<H: Host> Vcpu<'_, H> {
    /// Enters the guest's handler. Any exception on the way there counts as a double fault.
    pub(super) fn raise(&mut self, event: Event) {
        match event.vector {
            VECTOR_VC => self.machine.counters.vc_exceptions.add(),
            VECTOR_HV => self.machine.counters.hv_exceptions.add(),
            _ => {}
        }
        if let Some(address) = event.cr2 {
            self.context.state.cr2 = address;
        }
        if let Err(Fault::Raise(_)) = self.deliver(event)
            && let Err(Fault::Raise(_)) = self.deliver(Event::DOUBLE_FAULT)
        {
            let Event {
                vector, error_code, ..
            } = event;
            let code = error_code.unwrap_or(0);
            self.terminate(format_args!(
                "triple fault from vector {vector}, code {code:#x}"
            ));
        }
    }

    fn deliver(&mut self, event: Event) -> Result<(), Fault> {
        let invalid = Err(Fault::Raise(Event::GENERAL_PROTECTION));
        if self.context.state.cr0 & CR0_PROTECTED == 0 {
            return self.deliver_in_real_mode(event);
        }
        let long = self.long_mode();
        let state = &self.context.state;
        let (idtr, gdtr, cpl) = (state.idtr, state.gdtr, state.cpl);
        let gate_size = if long { 16 } else { 8 };
        let offset = u64::from(event.vector) * gate_size;
        if (!long && cpl != 0) || offset + gate_size - 1 > idtr.limit.into() {
            return invalid;
        }
        let at = idtr.base.wrapping_add(offset);
        let [gate, upper]: [u64; 2] = if long {
            self.read(at)?
        } else {
            [self.read(at)?, 0]
        };
        let kind = gate >> 40 & 0x1F;
        let selector = (gate >> 16) as u16 & !3;
        if gate & DESCRIPTOR_PRESENT == 0
            || ![INTERRUPT_GATE, TRAP_GATE].contains(&kind)
            || selector == 0
            || u32::from(selector | 7) > gdtr.limit
        {
            return invalid;
        }
        let descriptor: u64 = self.read(gdtr.base.wrapping_add(selector.into()))?;
        let new_cpl = (descriptor >> 45 & 3) as u8;
        if descriptor & DESCRIPTOR_PRESENT == 0 || new_cpl > cpl {
            return invalid;
        }

        let rsp = if long {
            self.push_long_frame(event, gate >> 32 & 7, new_cpl)?
        } else {
            self.push_legacy_frame(event)?
        };
        let state = &mut self.context.state;
        if new_cpl != cpl {
            let attributes = u16::from(new_cpl) << 5;
            state.ss = Segment {
                selector: new_cpl.into(),
                attributes,
                ..Segment::default()
            };
        }
        state.cs = code_segment(selector | u16::from(new_cpl), descriptor);
        state.cpl = new_cpl;
        state.rsp = rsp;
        state.rip = upper << 32 | gate >> 32 & 0xFFFF_0000 | gate & 0xFFFF;
        state.rflags &= !RFLAGS_CLEARED;
        if kind == INTERRUPT_GATE {
            state.rflags &= !RFLAGS_INTERRUPTS;
        }
        Ok(())
    }

    fn deliver_in_real_mode(&mut self, event: Event) -> Result<(), Fault> {
        let state = &self.context.state;
        let offset = u64::from(event.vector) * 4;
        if offset + 3 > state.idtr.limit.into() {
            return Err(Fault::Raise(Event::GENERAL_PROTECTION));
        }
        let frame = [state.rip as u16, state.cs.selector, state.rflags as u16];
        let sp = u64::from((state.rsp as u16).wrapping_sub(size_of_val(&frame) as u16));
        let (stack, entry) = (state.ss.base + sp, state.idtr.base + offset);
        self.write(stack, frame.as_bytes())?;
        let [ip, cs]: [u16; 2] = self.read(entry)?;
        let state = &mut self.context.state;
        (state.cs.selector, state.cs.base) = (cs, u64::from(cs) << 4);
        (state.rip, state.rsp) = (ip.into(), sp);
        state.rflags &= !(RFLAGS_CLEARED | RFLAGS_INTERRUPTS);
        Ok(())
    }

    /// Returns the new RSP.
    fn push_long_frame(&mut self, event: Event, ist: u64, new_cpl: u8) -> Result<u64, Fault> {
        const TSS_RSP0: u64 = 4;
        const TSS_IST1: u64 = 36;
        let state = &self.context.state;
        let (cs, ss) = (state.cs.selector.into(), state.ss.selector.into());
        let frame = [
            event.error_code.unwrap_or(0),
            state.rip,
            cs,
            state.rflags,
            state.rsp,
            ss,
        ];
        let top = match ist {
            0 if new_cpl == state.cpl => state.rsp,
            0 => self.read(
                state
                    .tr
                    .base
                    .wrapping_add(TSS_RSP0 + 8 * u64::from(new_cpl)),
            )?,
            _ => self.read(state.tr.base.wrapping_add(TSS_IST1 + 8 * (ist - 1)))?,
        };
        let frame = frame[usize::from(event.error_code.is_none())..].as_bytes();
        let rsp = (top & !0xF).wrapping_sub(frame.len() as u64);
        self.write(rsp, frame).map(|()| rsp)
    }

    /// Returns the new ESP.
    fn push_legacy_frame(&mut self, event: Event) -> Result<u64, Fault> {
        let state = &self.context.state;
        let frame = [
            event.error_code.unwrap_or(0),
            state.rip,
            state.cs.selector.into(),
            state.rflags,
        ];
        let frame = frame.map(|word| word as u32);
        let frame = frame[usize::from(event.error_code.is_none())..].as_bytes();
        let esp = u64::from((state.rsp as u32).wrapping_sub(frame.len() as u32));
        self.write(state.ss.base.wrapping_add(esp), frame)
            .map(|()| esp)
    }
}

fn code_segment(selector: u16, descriptor: u64) -> Segment {
    const GRANULAR: u64 = 1 << 55;
    let limit = (descriptor >> 32 & 0xF_0000 | descriptor & 0xFFFF) as u32;
    Segment {
        selector,
        attributes: (descriptor >> 40 & 0xFF | descriptor >> 44 & 0xF00) as u16,
        limit: if descriptor & GRANULAR == 0 {
            limit
        } else {
            limit << 12 | 0xFFF
        },
        base: descriptor >> 32 & 0xFF00_0000 | descriptor >> 16 & 0xFF_FFFF,
    }
}
