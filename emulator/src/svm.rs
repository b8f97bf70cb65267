//! The switch into a guest and back, and making other CPUs leave theirs.

use alloc::boxed::Box;
use core::arch::naked_asm;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

use wallet_abi::snp::ghcb::exit;
use wallet_emulator_core::MAX_CPUS;
use wallet_emulator_core::vmcb::{Context, X87, XCR0_ALL};
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::model_specific::Msr;

use crate::signals;

const MSR_TSC_AUX: u32 = 0xC000_0103;
const MSR_VM_HSAVE_PA: u32 = 0xC001_0117;

/// For each CPU: in the low byte, the bit of the VMPL that it is in; above, a count of entries.
static PRESENCE: [AtomicU64; MAX_CPUS] = [const { AtomicU64::new(0) }; MAX_CPUS];

#[repr(C, align(4096))]
struct HostSaveArea([u8; 4096]);

/// Makes the calling CPU ready for VMRUN.
pub fn enable() {
    let area = Box::into_raw(Box::new(HostSaveArea([0; 4096])));
    // SAFETY: the page is the processor's from now on, and its address is physical too.
    unsafe { Msr::new(MSR_VM_HSAVE_PA).write(area as u64) };
}

pub fn enter(cpu: usize, vmpl: usize, context: &mut Context) {
    follow_paging_bits(context.state.cr4);
    PRESENCE[cpu].fetch_add(0x100 | 1 << vmpl, SeqCst);
    // SAFETY: the nested tables and intercepts in `context` confine the guest to its own memory,
    // and its XCR0 was checked when it was loaded.
    unsafe { world_switch(context) };
    PRESENCE[cpu].fetch_and(!0xFF, SeqCst);
    if context.control.exit_code == exit::NMI {
        signals::consume_kick();
    }
}

/// QEMU empties its TLB once more for each entry and exit in which these bits of CR4 change.
fn follow_paging_bits(guests: u64) {
    const FOLLOWED: u64 = Cr4Flags::PAGE_SIZE_EXTENSION
        .union(Cr4Flags::PAGE_GLOBAL)
        .union(Cr4Flags::SUPERVISOR_MODE_EXECUTION_PROTECTION)
        .union(Cr4Flags::SUPERVISOR_MODE_ACCESS_PREVENTION)
        .bits();
    let own = Cr4::read_raw();
    if (own ^ guests) & FOLLOWED != 0 {
        // SAFETY: the emulator is in long mode and has no global or user pages, so none applies.
        unsafe { Cr4::write_raw(own & !FOLLOWED | guests & FOLLOWED) };
    }
}

/// Makes each CPU that is in one of `vmpls` exit, which empties its TLB.
pub fn flush(vmpls: u8) {
    fence(SeqCst);
    let seen = PRESENCE.each_ref().map(|presence| presence.load(SeqCst));
    let inside = (0..MAX_CPUS).filter(|&cpu| seen[cpu] as u8 & vmpls != 0);
    inside.clone().for_each(signals::kick);
    for cpu in inside {
        while PRESENCE[cpu].load(SeqCst) == seen[cpu] {
            core::hint::spin_loop();
        }
    }
}

/// VMRUN, with all the state that it does not switch itself. The emulator uses neither FS, GS nor
/// a TSS, so the guest's stay loaded.
#[unsafe(naked)]
unsafe extern "C" fn world_switch(context: &mut Context) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        "mov eax, [rdi + {to_load}]",
        "xor edx, edx",
        "xrstor64 [rdi + {fpu}]",
        "mov dword ptr [rdi + {to_load}], {vectors}",
        "mov eax, [rdi + {xcr0}]",
        "xor ecx, ecx",
        "xsetbv",
        "mov eax, [rdi + {tsc_aux}]",
        "mov ecx, {msr_tsc_aux}",
        "wrmsr",
        "mov rax, rdi",
        // The registers lie in this order in a VMSA, with a gap for RSP.
        ".macro guest_registers move",
        "\\move rcx, 0; \\move rdx, 1; \\move rbx, 2; \\move rbp, 4; \\move rsi, 5; \\move rdi, 6",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "\\move r\\n, (\\n-1)",
        ".endr",
        ".endm",
        ".macro load_guest register, index",
        "mov \\register, [rax + {rcx} + 8 * \\index]",
        ".endm",
        ".macro save_guest register, index",
        "mov [rax + {rcx} + 8 * \\index], \\register",
        ".endm",
        "guest_registers load_guest",
        "vmload rax",
        "vmrun rax",
        "vmsave rax",
        "guest_registers save_guest",
        "mov rdi, rax",
        "mov ecx, {msr_tsc_aux}",
        "rdmsr",
        "mov [rdi + {tsc_aux}], eax",
        "xor ecx, ecx",
        "xgetbv",
        "mov [rdi + {xcr0}], eax",
        "mov eax, {all}",
        "xsetbv",
        "xsave64 [rdi + {fpu}]",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "pop \\register",
        ".endr",
        "ret",
        all = const XCR0_ALL,
        vectors = const XCR0_ALL & !X87,
        to_load = const offset_of!(Context, to_load),
        msr_tsc_aux = const MSR_TSC_AUX,
        fpu = const offset_of!(Context, fpu),
        xcr0 = const offset_of!(Context, state.xcr0),
        tsc_aux = const offset_of!(Context, state.tsc_aux),
        rcx = const offset_of!(Context, state.rcx),
    )
}
