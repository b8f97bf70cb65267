//! A guest that tries out the parts of SEV-SNP that the monitor never reaches, and prints one
//! `name value` line for each finding. `tests/vm/test_emulator_abi.py` holds the right answers.

#![no_std]
#![no_main]

mod cpu;
mod ghcb;
mod interrupts;
mod layout;
mod memory;
mod protocol;
mod vmpls;

use wallet_abi::snp::msr_protocol::TERMINATION_REQUEST;
use wallet_rt as _;

use crate::ghcb::Ghcb;
use crate::layout::Thread;

extern "C" fn main() -> ! {
    layout::prepare(Thread::First);
    let ghcb = Ghcb::register(Thread::First);
    protocol::examine(ghcb);
    memory::examine(ghcb);
    interrupts::examine(ghcb);
    vmpls::examine(ghcb);
    memory::await_remap(ghcb);
    terminate(0)
}

fn terminate(reason: u64) -> ! {
    loop {
        ghcb::msr_call(reason << 16 | TERMINATION_REQUEST);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    terminate(0xFF)
}
