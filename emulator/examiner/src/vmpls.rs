//! VMPL-1, ring 3 and a second vCPU.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::{ap_creation, exit};
use wallet_abi::snp::rmp::permission::{ALL, EXECUTE_SUPERVISOR, NONE, READ, WRITE};
use wallet_abi::snp::rmp::{SIZE_4K, adjust};
use wallet_abi::snp::vmsa::{Segment, Vmsa};

use crate::cpu::{attempt, peek, poke, pvalidate, rmpadjust};
use crate::ghcb::{Ghcb, RAX, run_vmpl};
use crate::interrupts;
use crate::layout::{self, FEATURES, IMAGE, IMAGE_END, Thread};

/// Pages that the second vCPU's VMPL-1 reads, writes and executes in a loop.
const READ_PAGE: u64 = 0x100_0000;
const WRITTEN_PAGE: u64 = READ_PAGE + PAGE_SIZE;
const CODE_PAGE: u64 = WRITTEN_PAGE + PAGE_SIZE;
const PATTERN: u64 = 0x0123_4567_89AB_CDEF;

/// How far the second vCPU has come.
static PROGRESS: AtomicU64 = AtomicU64::new(0);

pub fn examine(ghcb: Ghcb) {
    for page in (IMAGE..IMAGE_END).step_by(PAGE_SIZE as usize) {
        rmpadjust(page, SIZE_4K, 1, ALL, 0);
    }
    for page in [READ_PAGE, WRITTEN_PAGE, CODE_PAGE] {
        pvalidate(page, SIZE_4K, true);
        rmpadjust(page, SIZE_4K, 1, ALL, 0);
    }
    poke(CODE_PAGE, 0xC3u8);
    lower_vmpl(ghcb);
    ring_3(ghcb);
    second_cpu(ghcb);
}

fn create(ghcb: Ghcb, thread: Thread, vmsa: u64, action: u64) -> u64 {
    let info =
        thread.cpu() << ap_creation::APIC_ID_SHIFT | thread.vmpl() << ap_creation::VMPL_SHIFT;
    ghcb.call(exit::AP_CREATION, info | action, vmsa, &[(RAX, FEATURES)])
}

fn write_vmsa(thread: Thread, code: extern "C" fn() -> !) {
    layout::prepare(thread);
    poke(
        thread.vmsa(),
        thread.initial_state(code as *const () as u64),
    );
}

fn seal_vmsa(thread: Thread) {
    rmpadjust(thread.vmsa(), SIZE_4K, 1, NONE, adjust::VMSA);
}

fn lower_vmpl(ghcb: Ghcb) {
    let thread = Thread::FirstLower;
    write_vmsa(thread, first_lower);
    ghcb.report(
        "aligned_vmsa",
        create(ghcb, thread, IMAGE, ap_creation::CREATE_ON_INIT),
    );
    ghcb.report(
        "create",
        create(ghcb, thread, thread.vmsa(), ap_creation::CREATE_ON_INIT),
    );
    ghcb.report("run_missing", ghcb.call(exit::RUN_VMPL, 3, 0, &[]));
    ghcb.report("run_unknown", run_vmpl(4));
    ghcb.report(
        "replace_own_vmpl_0",
        create(ghcb, Thread::First, 0, ap_creation::DESTROY),
    );
    seal_vmsa(thread);

    // Both VMPLs put a value in the upper half of YMM15.
    attempt!("vmovq xmm15, rax; vinsertf128 ymm15, ymm15, xmm15, 1", in("rax") !PATTERN, out("xmm15") _);
    ghcb.report("run", run_vmpl(1));
    let kept: u64;
    attempt!("vextractf128 xmm0, ymm15, 1; vmovq rax, xmm0", out("rax") kept, out("xmm0") _);
    ghcb.report("own_ymm", !kept);
    ghcb.report(
        "stored_ymm",
        peek(thread.vmsa() + offset_of!(Vmsa, fpreg_ymm) as u64 + 15 * 16),
    );

    interrupts::pause(ghcb, 40);
    ghcb.report("timer_of_other_vmpl", interrupts::take(ghcb));
    run_vmpl(1);
}

extern "C" fn first_lower() -> ! {
    let ghcb = Ghcb::register(Thread::FirstLower);
    ghcb.report("injected_hv_count", layout::HV_COUNT.swap(0, SeqCst));
    ghcb.report("lower_pvalidate", pvalidate(READ_PAGE, SIZE_4K, false));
    ghcb.report(
        "lower_grants_own",
        rmpadjust(READ_PAGE, SIZE_4K, 2, READ, 0),
    );
    ghcb.report(
        "lower_grants_more",
        rmpadjust(Thread::FirstLower.vmsa(), SIZE_4K, 2, READ, 0),
    );
    let own = Thread::Second;
    ghcb.report(
        "lower_replaces_vmpl_0",
        create(ghcb, own, 0, ap_creation::DESTROY),
    );
    interrupts::enable(ghcb);
    interrupts::start_timer(ghcb, 0x60, 20);
    attempt!("vmovq xmm15, rax; vinsertf128 ymm15, ymm15, xmm15, 1", in("rax") PATTERN, out("xmm15") _);
    run_vmpl(0);
    ghcb.report("lower_timer", interrupts::take(ghcb));
    // A page call, so that the MSR still names the GHCB when VMPL-0 sends this VMSA to `user`.
    loop {
        ghcb.call(exit::RUN_VMPL, 0, 0, &[]);
    }
}

fn ring_3(ghcb: Ghcb) {
    let at = Thread::FirstLower.vmsa();
    let mut vmsa: Vmsa = peek(at);
    vmsa.cs = Segment {
        selector: 0x23,
        attributes: 0xAFB,
        ..vmsa.cs
    };
    vmsa.ss = Segment {
        selector: 0x1B,
        attributes: 0xCF3,
        ..vmsa.ss
    };
    (vmsa.cpl, vmsa.rip) = (3, user as *const () as u64);
    poke(at, vmsa);
    Ghcb::of(Thread::FirstLower).stage(exit::RUN_VMPL, 0, 0, &[]);
    run_vmpl(1);
    let vmsa: Vmsa = peek(at);
    ghcb.report("user_cpuid", vmsa.r12);
    ghcb.report("user_rmpadjust", vmsa.r13);
    ghcb.report(
        "user_exit",
        u64::from(vmsa.cpl) << 16 | vmsa.guest_exit_code,
    );
}

/// Takes two exceptions, and leaves by the call that is staged in its GHCB.
#[unsafe(naked)]
extern "C" fn user() -> ! {
    core::arch::naked_asm!(
        "lea r15, [rip + 2f]; cpuid",
        "2: mov r12, r14",
        "lea r15, [rip + 3f]; .byte 0xF3, 0x0F, 0x01, 0xFE",
        "3: mov r13, r14",
        "rep vmmcall",
    )
}

fn second_cpu(ghcb: Ghcb) {
    let (upper, lower) = (Thread::Second, Thread::SecondLower);
    write_vmsa(upper, second);
    write_vmsa(lower, second_lower);
    [upper, lower].into_iter().for_each(seal_vmsa);
    create(ghcb, lower, lower.vmsa(), ap_creation::CREATE_ON_INIT);
    create(ghcb, upper, upper.vmsa(), ap_creation::CREATE);
    await_progress();
    ghcb.call(exit::HV_IPI, upper.cpu() << 32 | 0x70, 0, &[]);
    ghcb.report("ipi_reply", interrupts::wait(ghcb));

    await_progress();
    // The second vCPU is at VMPL-1 now, and an interrupt for its VMPL-0 preempts that.
    ghcb.call(exit::HV_IPI, upper.cpu() << 32 | 0x72, 0, &[]);
    ghcb.report("preempting_ipi_reply", interrupts::wait(ghcb));
    await_progress();
    ghcb.report(
        "adjust_running_vmsa",
        rmpadjust(lower.vmsa(), SIZE_4K, 1, NONE, 0),
    );
    for (name, page, revoked) in [
        ("rounds_without_read", READ_PAGE, ALL),
        ("rounds_without_write", WRITTEN_PAGE, WRITE),
        ("rounds_without_execute", CODE_PAGE, EXECUTE_SUPERVISOR),
    ] {
        await_progress();
        rmpadjust(page, SIZE_4K, 1, ALL & !revoked, 0);
        attempt!("invlpgb; tlbsync", in("rax") 0, in("ecx") 0, in("edx") 0);
        PROGRESS.store(0, SeqCst);
        interrupts::pause(ghcb, 200);
        // The round that was under way may finish.
        ghcb.report(name, PROGRESS.load(SeqCst).saturating_sub(1));
        rmpadjust(page, SIZE_4K, 1, ALL, 0);
    }
    create(ghcb, lower, 0, ap_creation::DESTROY);
    ghcb.report(
        "adjust_destroyed_vmsa",
        rmpadjust(lower.vmsa(), SIZE_4K, 1, NONE, 0),
    );
}

fn await_progress() {
    while PROGRESS.swap(0, SeqCst) == 0 {
        core::hint::spin_loop();
    }
}

/// Answers each IPI with the next vector, and runs VMPL-1 in between.
extern "C" fn second() -> ! {
    let ghcb = Ghcb::register(Thread::Second);
    interrupts::enable(ghcb);
    PROGRESS.store(1, SeqCst);
    loop {
        let event = interrupts::wait(ghcb);
        ghcb.write_msr(0x830, (event & 0xFF) + 1);
        run_vmpl(1);
    }
}

extern "C" fn second_lower() -> ! {
    loop {
        attempt!(
            "mov rax, [rsi]; mov [rdi], rax; call rdx",
            in("rsi") READ_PAGE,
            in("rdi") WRITTEN_PAGE,
            in("rdx") CODE_PAGE,
            out("rax") _,
        );
        PROGRESS.fetch_add(1, SeqCst);
    }
}
