//! A small program at VMPL-1 or VMPL-2, which counts in a page until it is told otherwise.

use core::mem::offset_of;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::rmp::permission::{ALL, NONE};
use wallet_abi::snp::vmsa::{Segment, Vmsa};
use wallet_abi::snp::{MSR_GHCB, msr_protocol};
use wallet_snp::ghcb::VmsaTarget;
use wallet_snp::guarded::{Failure, Rights};
use wallet_svsm::{GUEST_VMPL, Hardware, vmsa};
use wallet_vmpl0::panic::OrEnd;
use wallet_vmpl0::{Cpu, Snp};
use zerocopy::IntoBytes;

use crate::pages::{self, small};
use crate::{SECOND, wait};

/// Offsets in the program's block of memory, whose first page holds its code.
const CONTROL: u64 = PAGE_SIZE;
const COUNTER: u64 = 2 * PAGE_SIZE;
const VMSA: u64 = 3 * PAGE_SIZE;
/// The control words: an [`Order`], and what the program has in EBX.
const ORDER: u64 = 0;
const SHOWN: u64 = 4;

#[derive(Clone, Copy)]
pub enum Order {
    /// Without any exit.
    Count,
    /// With an exit to the host now and then.
    CountAndExit,
    /// Ask for VMPL-0.
    Leave,
    /// Show this order, and halt for good.
    Halt,
}

core::arch::global_asm!(
    include_str!("lower.s"),
    ORDER = const ORDER,
    SHOWN = const SHOWN,
    COUNT = const Order::Count as u32,
    LEAVE = const Order::Leave as u32,
    HALT = const Order::Halt as u32,
    MSR_GHCB = const MSR_GHCB,
    RUN_VMPL_REQUEST = const msr_protocol::RUN_VMPL_REQUEST,
    SEV_INFO_REQUEST = const msr_protocol::SEV_INFO_REQUEST,
);

unsafe extern "C" {
    static lower_start: u8;
    static lower_end: u8;
}

pub struct Lower {
    block: u64,
    pub target: VmsaTarget,
}

impl Lower {
    /// The program and its VMSA, which the host has yet to be told of.
    pub fn new(cpu: Cpu, apic_id: u32, vmpl: u8) -> Self {
        let block = pages::block(cpu, Rights::new(vmpl, ALL));
        let flat = |attributes| Segment {
            attributes,
            limit: u32::MAX,
            ..Segment::default()
        };
        let registers = Vmsa {
            cs: flat(0xC9B),
            ds: flat(0xC93),
            ss: flat(0xC93),
            cr0: vmsa::reset().cr0 | 1,
            rip: block,
            rsi: block + CONTROL,
            rdi: block + COUNTER,
            vmpl,
            sev_features: match vmpl {
                GUEST_VMPL => vmsa::GUEST_FEATURES,
                _ => vmsa::MONITOR_FEATURES,
            },
            ..vmsa::reset()
        };
        // SAFETY: the two symbols enclose the program, which is constant.
        let code = unsafe { crate::between(&raw const lower_start, &raw const lower_end) };
        let lower = Self {
            block,
            target: VmsaTarget {
                address: block + VMSA,
                apic_id,
                vmpl,
                sev_features: registers.sev_features,
            },
        };
        Snp.write(block, code)
            .and_then(|()| Snp.write(block + VMSA, registers.as_bytes()))
            .and_then(|()| lower.set_vmsa(true))
            .or_end("cannot make a VMSA");
        lower
    }

    pub fn order(&self, order: Order) {
        self.write(CONTROL + ORDER, order as u32);
    }

    pub fn count(&self) -> u32 {
        self.read(COUNTER)
    }

    /// Whether it counts on within about so many cycles.
    pub fn advances(&self, cycles: u64) -> bool {
        let before = self.count();
        wait(cycles, || self.count() != before)
    }

    /// Whether it runs, given all the time that a busy host could need.
    pub fn runs(&self) -> bool {
        self.advances(10 * SECOND)
    }

    pub fn shown(&self) -> u32 {
        self.read(CONTROL + SHOWN)
    }

    /// Writes EBX in its VMSA.
    pub fn set_ebx(&self, value: u32) {
        self.write(VMSA + offset_of!(Vmsa, rbx) as u64, value);
    }

    /// Sets its permissions for the page that it counts in.
    pub fn allow(&self, permissions: u8) {
        Snp.rmpadjust(
            small(self.block + COUNTER),
            Rights::new(self.target.vmpl, permissions),
        )
        .or_end("cannot change a permission");
    }

    /// Makes its VMSA's page a VMSA, or an ordinary page again.
    pub fn set_vmsa(&self, vmsa: bool) -> Result<(), Failure> {
        Snp.rmpadjust(
            small(self.block + VMSA),
            Rights {
                vmpl: self.target.vmpl,
                permissions: NONE,
                vmsa,
            },
        )
    }

    fn read(&self, offset: u64) -> u32 {
        let mut word = 0u32;
        Snp.read(self.block + offset, word.as_mut_bytes())
            .or_end("cannot read a page");
        word
    }

    fn write(&self, offset: u64, word: u32) {
        Snp.write(self.block + offset, word.as_bytes())
            .or_end("cannot write a page");
    }
}
