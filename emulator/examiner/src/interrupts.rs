//! The timer and the #HV doorbell.

use core::sync::atomic::Ordering::SeqCst;

use wallet_abi::snp::doorbell::{action, pending};
use wallet_abi::snp::ghcb::exit;

use crate::cpu::{peek, poke};
use crate::ghcb::Ghcb;
use crate::layout::{HV_COUNT, IMAGE, SHARED};

const END_OF_INTERRUPT: u32 = 0x80B;
const SELF_IPI: u32 = 0x83F;
const CURRENT_COUNT: u32 = 0x839;

/// Registers the doorbell and enables the APIC.
pub fn enable(ghcb: Ghcb) {
    ghcb.call(exit::HV_DOORBELL_PAGE, action::SET, ghcb.doorbell(), &[]);
    ghcb.write_msr(0x80F, 0x1FF);
}

pub fn start_timer(ghcb: Ghcb, vector: u64, milliseconds: u64) {
    for (msr, value) in [
        (0x832, vector),
        (0x83E, 0b1011),
        (0x838, milliseconds * 1_000_000),
    ] {
        ghcb.write_msr(msr, value);
    }
}

/// The doorbell's pending event, which is cleared.
pub fn take(ghcb: Ghcb) -> u64 {
    let event: u16 = peek(SHARED + ghcb.doorbell());
    if event != 0 {
        poke(SHARED + ghcb.doorbell(), 0u16);
    }
    event.into()
}

/// Waits for an interrupt without any exit, and ends it.
pub fn wait(ghcb: Ghcb) -> u64 {
    let event = core::iter::repeat_with(|| take(ghcb)).find(|&event| event != 0);
    ghcb.write_msr(END_OF_INTERRUPT, 0);
    event.unwrap_or(0)
}

pub fn pause(ghcb: Ghcb, milliseconds: u64) {
    const MASKED: u64 = 1 << 16;
    start_timer(ghcb, MASKED, milliseconds);
    while ghcb.read_msr(CURRENT_COUNT) != 0 {}
}

pub fn examine(ghcb: Ghcb) {
    ghcb.report(
        "private_doorbell",
        ghcb.call(exit::HV_DOORBELL_PAGE, action::SET, IMAGE, &[]),
    );
    enable(ghcb);
    start_timer(ghcb, 0x40, 5);
    ghcb.report("timer", wait(ghcb));
    ghcb.report("timer_hv_count", HV_COUNT.swap(0, SeqCst));

    ghcb.write_msr(SELF_IPI, 0x51);
    ghcb.report("self_ipi", take(ghcb));
    ghcb.write_msr(SELF_IPI, 0x52);
    ghcb.report("before_eoi", take(ghcb));
    poke(SHARED + ghcb.doorbell(), pending::NO_FURTHER_SIGNAL);
    ghcb.write_msr(END_OF_INTERRUPT, 0);
    ghcb.report("after_eoi", wait(ghcb));
    ghcb.report("no_further_signal_hv_count", HV_COUNT.swap(0, SeqCst));
}
