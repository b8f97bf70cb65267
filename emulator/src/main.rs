//! An AMD-V hypervisor that presents SEV-SNP to its guest. This crate is the part that touches
//! QEMU's machine; `wallet-emulator-core` has the logic.

#![no_std]
#![no_main]

extern crate alloc;

mod boot;
mod console;
mod heap;
mod pc;
mod signals;
mod svm;

use alloc::boxed::Box;

use spin::Once;
use wallet_emulator_core::machine::Machine;
use wallet_emulator_core::vcpu::Vcpu;
use wallet_emulator_core::vmcb::Context;
use wallet_rt as _;
use zerocopy::FromZeros;

use crate::pc::Pc;

static MACHINE: Once<Machine<Pc>> = Once::new();
/// All CPUs have left the trampoline, which lies in the guest's memory.
static STARTED: Once = Once::new();

/// Where each CPU arrives, in long mode and with interrupts held off by GIF.
extern "C" fn start(number: usize) -> ! {
    let Some(cpu) = number.checked_sub(1) else {
        park()
    };
    boot::arrive(cpu);
    svm::enable();
    if cpu == 0 {
        STARTED.wait();
        let (config, rest, igvm) = boot::files();
        MACHINE.call_once(|| Machine::launch(Pc, config, rest, igvm));
        (1..config.cpus as usize).for_each(signals::kick);
    }
    while !MACHINE.is_completed() {
        signals::sleep();
    }
    Vcpu::new(
        MACHINE.wait(),
        cpu,
        Box::leak(Box::new(Context::new_zeroed())),
    )
    .run()
}

/// QEMU's first CPU starts the others and runs no vCPU. Whenever any CPU loads an x87 state, QEMU
/// rewrites the first one's hidden flags without a lock, which could undo a VMRUN or an exit there.
fn park() -> ! {
    console::init();
    signals::init();
    boot::start_other_cpus(boot::files().0.cpus as usize);
    STARTED.call_once(|| ());
    loop {
        x86_64::instructions::hlt();
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    console::stop(format_args!("the emulator failed: {info}"))
}
