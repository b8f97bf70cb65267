//! Where things are in the examiner's memory, and the VMSAs that it runs.

use core::sync::atomic::AtomicU64;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::vmsa::{EFER_SVME, Segment, Vmsa, features};

use crate::cpu;

/// What the IGVM file fills: tables, code and data, then the threads' areas.
pub const IMAGE: u64 = 0x20_0000;
const THREADS: u64 = IMAGE + 0x4_0000;
pub const IMAGE_END: u64 = THREADS + 4 * THREAD_SIZE;
const GDT: u64 = IMAGE + 0x2000;
const IDT: u64 = IMAGE + 0x3000;
const ENTRY: u64 = IMAGE + 0x5000;
const C_BIT: u64 = 1 << 47;

/// Add this to an address to reach it with the C-bit clear.
pub const SHARED: u64 = 1 << 30;
/// Mapped, but not memory.
pub const HOLE: u64 = 2 << 30;

const THREAD_SIZE: u64 = 0x1_0000;
pub const FEATURES: u64 = features::SNP_ACTIVE | features::RESTRICTED_INJECTION;

/// How many #HV exceptions all threads have taken.
pub static HV_COUNT: AtomicU64 = AtomicU64::new(0);

core::arch::global_asm!(
    include_str!("tables.s"),
    image = const IMAGE,
    entry = const ENTRY,
    c_bit = const C_BIT,
    main = sym crate::main,
    hv_count = sym HV_COUNT,
    options(att_syntax),
);

#[used]
#[unsafe(link_section = ".vmsa")]
static LAUNCH_VMSA: Vmsa = Thread::First.initial_state(ENTRY);

/// One VMPL of one vCPU.
#[derive(Clone, Copy)]
pub enum Thread {
    First,
    FirstLower,
    Second,
    SecondLower,
}

impl Thread {
    pub const fn cpu(self) -> u64 {
        self as u64 / 2
    }

    pub const fn vmpl(self) -> u64 {
        self as u64 % 2
    }

    /// Holds its VMSA, its TSS, its IST stack and its stack.
    const fn area(self) -> u64 {
        THREADS + self as u64 * THREAD_SIZE
    }

    pub const fn vmsa(self) -> u64 {
        self.area()
    }

    const fn tss(self) -> u64 {
        self.area() + PAGE_SIZE
    }

    /// A shared page. The doorbell is the next one.
    pub const fn ghcb(self) -> u64 {
        0x10_0000 + self as u64 * 2 * PAGE_SIZE
    }

    /// Ring 0 of 64-bit mode, about to run the function at `rip`.
    pub const fn initial_state(self, rip: u64) -> Vmsa {
        const fn table(base: u64) -> Segment {
            Segment {
                selector: 0,
                attributes: 0,
                limit: 0xFFF,
                base,
            }
        }
        let mut vmsa: Vmsa = zerocopy::transmute!([0u8; PAGE_SIZE as usize]);
        vmsa.cs = Segment {
            selector: 8,
            attributes: 0xA9B,
            limit: u32::MAX,
            base: 0,
        };
        vmsa.ss = Segment {
            selector: 16,
            attributes: 0xC93,
            ..vmsa.cs
        };
        (vmsa.gdtr, vmsa.idtr) = (table(GDT), table(IDT));
        vmsa.tr = Segment {
            attributes: 0x8B,
            ..table(self.tss())
        };
        // QEMU launches a vCPU with this as the base of TR.
        vmsa.ldtr.base = self.tss();
        vmsa.vmpl = self.vmpl() as u8;
        vmsa.efer = 0x500 | EFER_SVME;
        (vmsa.cr0, vmsa.cr3, vmsa.cr4) = (0x8001_0033, IMAGE | C_BIT, 0x4_0620);
        // A function expects a return address on its stack; the entry point makes a call.
        vmsa.rsp = self.area() + THREAD_SIZE - if rip == ENTRY { 0 } else { 8 };
        (vmsa.rip, vmsa.rflags) = (rip, 2);
        (vmsa.xcr0, vmsa.mxcsr) = (7, 0x1F80);
        vmsa.sev_features = FEATURES;
        vmsa
    }
}

/// Gives a thread its IST stack.
pub fn prepare(thread: Thread) {
    const IST1: u64 = 36;
    cpu::poke(thread.tss() + IST1, thread.tss() + 2 * PAGE_SIZE);
}
