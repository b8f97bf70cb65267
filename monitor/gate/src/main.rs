//! The gate: ring 0 of VMPL-1, one instance for each vCPU.
//!
//! It can reach every trustlet's memory and none of the monitor's. It bounces system calls back to
//! the LibOS, serves page faults and PAL calls, and ends time slices. The decisions are made in
//! `wallet-dispatch`; this crate is the machine under them.
//!
//! It has no log. Any register or address here may be a tenant's data or depend on it, so when the
//! gate ends the VM, the host gets a [`Reason`] and nothing else.

#![no_std]
#![no_main]

mod host;
mod processor;
mod tables;

use core::panic::PanicInfo;

use wallet_dispatch::{Mailbox, layout, run};
use wallet_rt as _;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_snp::{DirectMap, SharedPage};

use crate::host::Host;
use crate::processor::Processor;

/// The monitor starts the gate here, with the C-bit and three guest-physical addresses.
#[unsafe(no_mangle)]
extern "C" fn gate_main(private_bit: u64, user_table: u64, ghcb: u64, doorbell: u64) -> ! {
    // SAFETY: the monitor has mapped and filled these pages as `layout` says, for good. The shared
    // pages and the mailbox may change under us, and are atomics and a lock.
    let (ram, mailbox, cpuid, table, ghcb_page, doorbell_page) = unsafe {
        (
            DirectMap::new(layout::DIRECT_MAP, private_bit),
            &*(layout::MAILBOX as *const Mailbox),
            &*(layout::CPUID as *const _),
            &*(layout::USER_TABLE as *const _),
            &*(layout::GHCB as *const SharedPage),
            &*(layout::DOORBELL as *const _),
        )
    };
    tables::install();
    let host = Host::connect(ghcb_page, ghcb, doorbell_page, doorbell);
    let mut processor = Processor::new(&host, cpuid, table, user_table | private_bit);
    loop {
        mailbox.serve(|job| {
            host.start_slice(job.slice_ns);
            processor.load(&job.state.context);
            let stop = run(&mut processor, &ram, job);
            processor.unload(&mut job.state.context);
            host.end_slice();
            stop
        });
        host.run_monitor();
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    msr_protocol::terminate(Reason::Panic)
}
