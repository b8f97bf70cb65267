//! The descriptor tables and `syscall` registers, which lead every trap into `switch.s`.

use spin::Once;
use wallet_dispatch::layout::{KERNEL_CODE, KERNEL_DATA};
use x86_64::instructions::tables::{lidt, load_tss};
use x86_64::registers::model_specific::{LStar, SFMask, Star};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::idt::{Entry, HandlerFunc};
use x86_64::structures::tss::TaskStateSegment;
use x86_64::{PrivilegeLevel, VirtAddr};

pub const USER_DATA: u16 = 0x18 | 3;
pub const USER_CODE: u16 = 0x20 | 3;

const EXCEPTIONS: usize = 32;
const DEBUG: usize = 1;
const BREAKPOINT: usize = 3;
pub const HYPERVISOR_INJECTION: usize = 28;
/// Bytes between the entry points in `gate_vectors`, and in each of `gate_trap_stacks`.
pub const VECTOR_SIZE: usize = 16;
pub const TRAP_STACK_SIZE: usize = 128;

unsafe extern "C" {
    static gate_vectors: u8;
    static gate_injection: u8;
    static gate_syscall: u8;
    static gate_trap_stacks: u8;
}

static TSS: Once<TaskStateSegment> = Once::new();
static GDT: Once<GlobalDescriptorTable> = Once::new();
static IDT: Once<[Entry<HandlerFunc>; EXCEPTIONS]> = Once::new();

/// #HV and #DB can arrive while another trap is being entered, so each has a stack of its own.
fn trap_stack(vector: usize) -> u16 {
    match vector {
        HYPERVISOR_INJECTION => 1,
        DEBUG => 2,
        _ => 0,
    }
}

pub fn install() {
    // No I/O bitmap, so ring 3 has no ports.
    let tss = TSS.call_once(|| {
        let stacks = VirtAddr::from_ptr(&raw const gate_trap_stacks);
        let mut tss = TaskStateSegment::new();
        let end = |number: usize| stacks + (number * TRAP_STACK_SIZE) as u64;
        tss.interrupt_stack_table[0] = end(1);
        tss.interrupt_stack_table[1] = end(2);
        tss.interrupt_stack_table[2] = end(3);
        tss
    });
    // No 32-bit code segment, so ring 3 cannot leave 64-bit mode.
    let mut gdt = GlobalDescriptorTable::new();
    let selectors = [
        Descriptor::kernel_code_segment(),
        Descriptor::kernel_data_segment(),
        Descriptor::user_data_segment(),
        Descriptor::user_code_segment(),
    ]
    .map(|descriptor| gdt.append(descriptor).0);
    assert!(selectors == [KERNEL_CODE, KERNEL_DATA, USER_DATA, USER_CODE]);
    let task = gdt.append(Descriptor::tss_segment(tss));
    GDT.call_once(|| gdt).load();

    let idt = IDT.call_once(|| {
        core::array::from_fn(|vector| {
            let start = match vector {
                HYPERVISOR_INJECTION => VirtAddr::from_ptr(&raw const gate_injection),
                _ => VirtAddr::from_ptr(&raw const gate_vectors) + (vector * VECTOR_SIZE) as u64,
            };
            let mut entry = Entry::missing();
            // SAFETY: `switch.s` has this vector's entry point there, made for this stack.
            let options = unsafe {
                entry
                    .set_handler_addr(start)
                    .set_stack_index(trap_stack(vector))
            };
            if vector == BREAKPOINT {
                options.set_privilege_level(PrivilegeLevel::Ring3);
            }
            entry
        })
    });
    let limit = size_of_val(idt) as u16 - 1;
    let syscall = VirtAddr::from_ptr(&raw const gate_syscall);
    // SAFETY: the tables are static and complete. `sysret` adds 8 and 16 to the first selector,
    // and `syscall` 0 and 8 to the second, which the assertion above has checked.
    unsafe {
        load_tss(task);
        lidt(&DescriptorTablePointer {
            limit,
            base: VirtAddr::from_ptr(idt),
        });
        Star::write_raw(USER_DATA - 8, KERNEL_CODE);
    }
    LStar::write(syscall);
    SFMask::write(RFlags::all());
}
