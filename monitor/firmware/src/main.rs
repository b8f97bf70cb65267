//! The monitor: Wallet's firmware at VMPL-0.
//!
//! The first vCPU sets up the guest's firmware and starts the others. Each then runs the guest and
//! serves its calls.

#![no_std]
#![no_main]

extern crate alloc;

mod monitor;
mod wallet;

use spin::Once;
use wallet_snp::ghcb::VmsaTarget;
use wallet_svsm::layout::{self, MAX_CPUS};
use wallet_svsm::{GUEST_VMPL, vmsa};
use wallet_vmpl0::panic::{self, OrEnd};
use wallet_vmpl0::{Cpu, Machine, heap, launch_pages, log};

use crate::monitor::Monitor;

static MONITOR: Once<Monitor> = Once::new();
/// Set by each vCPU when it is ready for the guest.
static READY: [Once; MAX_CPUS] = [const { Once::new() }; MAX_CPUS];

/// Entered once, on the first vCPU. A host that refuses a step ends the VM.
#[unsafe(no_mangle)]
fn firmware_main(machine: &'static Machine, cpu: Cpu) -> ! {
    let monitor = MONITOR.call_once(|| Monitor::new(machine));
    let firmware = &launch_pages::parameters().firmware;
    for region in firmware.memory {
        cpu.ghcb()
            .make_private(region.range())
            .or_end("the host gave the firmware no memory");
    }
    monitor
        .svsm
        .prepare_guest(firmware, launch_pages::secrets())
        .or_end("cannot set up the guest's firmware");

    wallet::start_cpu(monitor, cpu);
    let cpus = machine.apic_ids().len();
    for (index, ready) in READY.iter().enumerate().take(cpus).skip(1) {
        machine.start_cpu(cpu, index, other_main);
        ready.wait();
    }
    log::line(format_args!(
        "monitor {}: {cpus} vCPUs, C-bit {}, {} KiB of heap free; starting the guest at VMPL-{GUEST_VMPL}",
        env!("CARGO_PKG_VERSION"),
        machine.c_bit.trailing_zeros(),
        heap::free_bytes() >> 10,
    ));
    let guest = VmsaTarget {
        address: layout::GUEST_BOOT_VMSA,
        apic_id: machine.apic_id(cpu.index()),
        vmpl: GUEST_VMPL,
        sev_features: vmsa::GUEST_FEATURES,
    };
    cpu.ghcb()
        .register_vmsa(guest)
        .or_end("the host refused the guest's VMSA");
    panic::withhold_messages();
    monitor.run(cpu)
}

/// Entered once on each other vCPU.
extern "sysv64" fn other_main() -> ! {
    let cpu = Cpu::initialise();
    let monitor = MONITOR.wait();
    wallet::start_cpu(monitor, cpu);
    #[expect(
        clippy::indexing_slicing,
        reason = "at boot, and no vCPU past MAX_CPUS starts"
    )]
    READY[cpu.index()].call_once(|| ());
    monitor.run(cpu)
}
