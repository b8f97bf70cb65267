//! The descriptor tables, and the handler of exceptions.
//!
//! Under restricted injection the host can raise only #HV, so every other exception is genuine.

use alloc::boxed::Box;

use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::{VECTOR_HV, VECTOR_VC};
use wallet_snp::msr_protocol::Reason;
use wallet_snp::{cpuid, guarded};
use wallet_svsm::layout::Stack;
use x86_64::VirtAddr;
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::Entry;
use x86_64::structures::tss::TaskStateSegment;

use crate::cpu::Cpu;
use crate::{launch_pages, panic};

const VECTOR_PAGE_FAULT: u8 = 14;
/// The vectors for which the processor pushes an error code (APM 2, 8.2).
const WITH_ERROR_CODE: u32 = 1 << 8 | 0b1_1111 << 10 | 1 << 17 | 1 << 21 | 1 << 29 | 1 << 30;
const CPUID_LENGTH: u64 = 2;

core::arch::global_asm!(
    include_str!("exceptions.s"),
    VECTOR_HV = const VECTOR_HV,
    WITH_ERROR_CODE = const WITH_ERROR_CODE,
    handle = sym handle,
);

unsafe extern "C" {
    static firmware_vectors: [[u8; 16]; 32];
}

/// The start of what the entry code and the processor have pushed.
#[repr(C)]
struct Frame {
    scratch: [u64; 6],
    rdx: u64,
    rcx: u64,
    rbx: u64,
    rax: u64,
    vector: u64,
    error_code: u64,
    rip: u64,
}

/// Loads this vCPU's tables. Until then an exception is a triple fault.
pub fn initialise(cpu: Cpu) {
    let mut tss = TaskStateSegment::new();
    let end = |stack: Stack| VirtAddr::new(stack.range(cpu.index()).end);
    tss.interrupt_stack_table[0] = end(Stack::Exception);
    tss.interrupt_stack_table[1] = end(Stack::Hv);
    // The first two selectors are those that the VMSA starts with.
    let gdt = Box::leak(Box::new(GlobalDescriptorTable::new()));
    gdt.append(Descriptor::kernel_code_segment());
    gdt.append(Descriptor::kernel_data_segment());
    let tss = gdt.append(Descriptor::tss_segment(Box::leak(Box::new(tss))));
    gdt.load();

    let idt = Box::leak(Box::new([Entry::<()>::missing(); 32]));
    for (vector, entry) in (0..).zip(idt.iter_mut()) {
        let address = VirtAddr::from_ptr(&raw const firmware_vectors) + 16 * u64::from(vector);
        // SAFETY: the address is this vector's entry. #HV has a stack to itself. An exception in
        // the handler of another overwrites its stack, but then neither returns: the handler
        // runs no CPUID and no guarded operation.
        unsafe {
            entry
                .set_handler_addr(address)
                .set_stack_index((vector == VECTOR_HV).into())
        };
    }
    let pointer = DescriptorTablePointer {
        limit: size_of_val(idt) as u16 - 1,
        base: VirtAddr::from_ptr(idt),
    };
    // SAFETY: both tables are complete and live for ever.
    unsafe {
        load_tss(tss);
        lidt(&pointer);
    }
}

extern "sysv64" fn handle(frame: &mut Frame) {
    match (
        frame.vector as u8,
        frame.error_code,
        guarded::recover(frame.rip),
    ) {
        (VECTOR_PAGE_FAULT | VECTOR_VC, _, Some(resume)) => frame.rip = resume,
        // Libraries use CPUID to look for AES-NI and AVX.
        (VECTOR_VC, exit::CPUID, None) => {
            let answer = cpuid::lookup(
                launch_pages::cpuid(),
                frame.rax as u32,
                frame.rcx as u32,
                Some(wallet_svsm::vmsa::XCR0_LONG_MODE),
            );
            [frame.rax, frame.rbx, frame.rcx, frame.rdx] = answer.map(u64::from);
            frame.rip += CPUID_LENGTH;
        }
        (vector, code, _) => panic::end(
            Reason::of_exception(vector, code),
            format_args!("exception {vector}, error code {code:#x}"),
        ),
    }
}
