//! Entering ring 3, and keeping one process's registers and translations from the next.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::pal::{Registers, SYSCALL_ENTRY};
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_dispatch::{Context, Cpu, Flush, Trap, layout};
use wallet_paging::Words;
use wallet_snp::msr_protocol::{self, Reason};
use x86_64::VirtAddr;
use x86_64::instructions::tlb;
use x86_64::registers::control::Cr2;
use x86_64::registers::segmentation::{FS, GS, Segment64};

use crate::host::Host;
use crate::tables::{HYPERVISOR_INJECTION, TRAP_STACK_SIZE, USER_CODE, USER_DATA, VECTOR_SIZE};

/// The x87 bit of XCR0.
const X87: u64 = 1;
const PAGE_FAULT: u64 = 14;
/// In place of a vector: a `syscall` that was not bounced.
const CALL: u64 = 256;

/// The CR3 that maps nothing of ring 3.
static IDLE_TABLE: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("switch.s"),
    REGISTERS = const offset_of!(Context, registers),
    RIP = const offset_of!(Registers, rip),
    RFLAGS = const offset_of!(Registers, rflags),
    RSP = const offset_of!(Registers, rsp),
    CALL = const CALL,
    HV = const HYPERVISOR_INJECTION,
    STACK_END = const layout::STACK_END as i64,
    SYSCALL_ENTRY = const SYSCALL_ENTRY,
    TRAP_STACK_SIZE = const TRAP_STACK_SIZE,
    USER_CODE = const USER_CODE,
    USER_DATA = const USER_DATA,
    VECTOR_SIZE = const VECTOR_SIZE,
    VECTORS = const layout::XCR0 & !X87,
    idle_table = sym IDLE_TABLE,
    fatal = sym fatal,
);

#[repr(C)]
struct Cause {
    vector: u64,
    error: u64,
}

unsafe extern "C" {
    /// Runs ring 3 until it traps, and saves all but its FS, GS and x87 state to `context`.
    fn gate_enter(context: &mut Context) -> Cause;
}

/// An exception in ring 0, or a nested #HV. `error` may be ring 3's RAX, unless `vector` is a #VC.
extern "C" fn fatal(vector: u64, error: u64) -> ! {
    msr_protocol::terminate(Reason::of_exception(vector as u8, error))
}

fn active_table() -> u64 {
    let cr3;
    // SAFETY: reading CR3 changes nothing.
    unsafe { asm!("mov {}, cr3", out(reg) cr3, options(nostack)) };
    cr3
}

pub struct Processor<'a> {
    host: &'a Host,
    cpuid: &'a CpuidPage,
    user_table: &'a Words,
    user_cr3: u64,
}

impl<'a> Processor<'a> {
    pub fn new(host: &'a Host, cpuid: &'a CpuidPage, user_table: &'a Words, user_cr3: u64) -> Self {
        IDLE_TABLE.store(active_table(), Relaxed);
        Self {
            host,
            cpuid,
            user_table,
            user_cr3,
        }
    }

    /// Sets the registers that the gate itself never uses, and so leaves alone between traps.
    pub fn load(&mut self, context: &Context) {
        // SAFETY: the gate uses none of these segments, and 64-bit mode allows null selectors.
        // The bases were read from the processor, or are zero, so they are canonical, and only
        // XSAVE has written the x87 state.
        unsafe {
            asm!(
                "mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}",
                "wrfsbase {1}", "wrgsbase {2}", "xrstor64 [{3}]",
                in(reg) 0, in(reg) context.fs_base, in(reg) context.gs_base,
                in(reg) &raw const context.vector_state, in("rax") X87, in("edx") 0,
                options(readonly, nostack),
            );
        }
    }

    pub fn unload(&mut self, context: &mut Context) {
        let area = &raw mut context.vector_state;
        // SAFETY: the area is aligned, and large enough for all of XCR0.
        unsafe { asm!("xsave64 [{}]", in(reg) area, in("rax") X87, in("edx") 0, options(nostack)) };
        context.fs_base = FS::read_base().as_u64();
        context.gs_base = GS::read_base().as_u64();
    }

    /// No page is global, so this drops every translation.
    fn activate(&mut self, user: bool) {
        let cr3 = if user {
            self.user_cr3
        } else {
            IDLE_TABLE.load(Relaxed)
        };
        // SAFETY: both tables map the gate and the direct map alike.
        unsafe { asm!("mov cr3, {}", in(reg) cr3, options(nostack)) };
    }
}

impl Cpu for Processor<'_> {
    fn enter(&mut self, context: &mut Context, top_level: [u64; 2]) -> Trap {
        let mut stale = active_table() != self.user_cr3;
        for (word, entry) in self.user_table.iter().zip(top_level) {
            if word.load(Relaxed) != entry {
                word.store(entry, Relaxed);
                stale = true;
            }
        }
        if stale {
            self.activate(true);
        }
        // From here on, #HV in ring 0 switches to the idle table, so that ring 3 faults at once.
        if self.host.signalled() {
            return Trap::Interrupt;
        }
        // SAFETY: ring 3 can reach only frames of the pool, which hold no Rust object. The caller
        // has checked RIP and RFLAGS, and only XSAVE has written the vector state.
        let Cause { vector, error } = unsafe { gate_enter(context) };
        match vector {
            CALL => Trap::Call,
            PAGE_FAULT if active_table() != self.user_cr3 => Trap::Interrupt,
            PAGE_FAULT => Trap::Exception {
                vector,
                error,
                address: Cr2::read_raw(),
            },
            _ if vector == HYPERVISOR_INJECTION as u64 => Trap::Interrupt,
            _ => Trap::Exception {
                vector,
                error,
                address: 0,
            },
        }
    }

    fn flush(&mut self, flush: Flush) {
        match flush {
            Flush::Page(address) => tlb::flush(VirtAddr::new_truncate(address)),
            Flush::All => self.activate(false),
        }
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        wallet_snp::cpuid::lookup(self.cpuid, leaf, subleaf, Some(layout::XCR0))
    }
}
