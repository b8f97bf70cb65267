//! Start-up: the assembly entry, the IDT, the other CPUs and the files that QEMU loaded.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use spin::Once;
use wallet_emulator_core::MAX_CPUS;
use wallet_emulator_core::config::{Config, IGVM_FILE, LAUNCH_FILE};
use wallet_emulator_core::host::Physical;
use x86_64::VirtAddr;
use x86_64::structures::idt::InterruptDescriptorTable;
use zerocopy::FromBytes;

use crate::pc::Pc;
use crate::signals;

/// Where `link.ld` puts the trampoline and its page tables.
const TRAMPOLINE: Range<u64> = 0x8000..0xB000;

core::arch::global_asm!(
    include_str!("boot.s"),
    start = sym crate::start,
    stack_size = const 256 * 1024,
    stacks = const MAX_CPUS + 1,
    options(att_syntax),
);

unsafe extern "C" {
    fn nmi_handler();
}

static IDT: Once<InterruptDescriptorTable> = Once::new();
static ARRIVED: AtomicUsize = AtomicUsize::new(0);

/// Makes the calling CPU the vCPU with this APIC id, and ready for kicks.
pub fn arrive(cpu: usize) {
    let idt = IDT.call_once(|| {
        let mut idt = InterruptDescriptorTable::new();
        let handler = VirtAddr::from_ptr(nmi_handler as *const ());
        // SAFETY: the handler keeps every register and returns with IRETQ.
        unsafe { idt.non_maskable_interrupt.set_handler_addr(handler) };
        idt
    });
    idt.load();
    signals::set_apic_id(cpu);
    ARRIVED.fetch_add(1, SeqCst);
}

/// Brings QEMU's other CPUs into the emulator for good: a later INIT would throw one out of it.
pub fn start_other_cpus(cpus: usize) {
    // Out of the way of the vCPUs' ids, and of those by which they are started.
    signals::set_apic_id(MAX_CPUS + 1);
    for cpu in 1..=cpus {
        signals::start_cpu(cpu, TRAMPOLINE.start);
    }
    while ARRIVED.load(SeqCst) < cpus {
        core::hint::spin_loop();
    }
    Pc.zero(TRAMPOLINE.start, TRAMPOLINE.end - TRAMPOLINE.start);
}

/// The launch file's header, the rest of it, and the IGVM file.
pub fn files() -> (Config, &'static [u8], &'static [u8]) {
    let [launch, igvm] = [LAUNCH_FILE, IGVM_FILE].map(|range| {
        // SAFETY: the range is mapped RAM that nothing writes once QEMU has loaded it.
        unsafe {
            core::slice::from_raw_parts(
                range.start as *const u8,
                (range.end - range.start) as usize,
            )
        }
    });
    let (config, rest) = Config::read_from_prefix(launch).expect("the range holds a header");
    (config, rest, &igvm[..config.igvm_size as usize])
}
