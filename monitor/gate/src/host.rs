//! What the gate asks of the host: a timer, and the way back to the monitor.
//!
//! The host may refuse or lie. That can only end a time slice early or never, and the host can
//! withhold the vCPU anyway, so refusals are ignored once the gate runs.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use wallet_abi::snp::doorbell::pending;
use wallet_snp::ghcb::Ghcb;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_snp::{Refused, SharedPage};

// The x2APIC's registers (AMD64 APM volume 2, 16.11).
const APIC_BASE: u32 = 0x1B;
const X2APIC_ENABLED: u64 = 3 << 10;
const END_OF_INTERRUPT: u32 = 0x80B;
const SPURIOUS_VECTOR: u32 = 0x80F;
const SOFTWARE_ENABLED: u64 = 0x1FF;
const TIMER_VECTOR: u32 = 0x832;
const ONE_SHOT: u64 = 0x20;
/// KVM's APIC counts nanoseconds.
const TIMER_COUNT: u32 = 0x838;
const TIMER_DIVIDER: u32 = 0x83E;
const DIVIDE_BY_ONE: u64 = 0b1011;

/// The doorbell's first word holds the pending event, and above it this byte.
const NO_EOI_REQUIRED: u32 = 0xFF << 16;
const MONITOR_VMPL: u8 = 0;

pub struct Host {
    ghcb: Ghcb<'static>,
    doorbell: &'static AtomicU32,
}

impl Host {
    /// Takes each page and its guest-physical address.
    pub fn connect(
        ghcb: &'static SharedPage,
        ghcb_address: u64,
        doorbell: &'static AtomicU32,
        doorbell_address: u64,
    ) -> Self {
        let ghcb = Ghcb::new(ghcb, ghcb_address);
        let connect = || -> Result<(), Refused> {
            ghcb.register()?;
            ghcb.register_doorbell(doorbell_address)?;
            ghcb.write_msr(APIC_BASE, ghcb.read_msr(APIC_BASE)? | X2APIC_ENABLED)?;
            ghcb.write_msr(SPURIOUS_VECTOR, SOFTWARE_ENABLED)?;
            ghcb.write_msr(TIMER_DIVIDER, DIVIDE_BY_ONE)?;
            ghcb.write_msr(TIMER_VECTOR, ONE_SHOT)
        };
        if connect().is_err() {
            msr_protocol::terminate(Reason::Refused);
        }
        Self { ghcb, doorbell }
    }

    pub fn start_slice(&self, nanoseconds: u32) {
        let _ = self.ghcb.write_msr(TIMER_COUNT, nanoseconds.into());
        // Ring 3 can execute VMGEXIT, and the host then acts on whatever the GHCB holds. Let that
        // be neither the request above, which would renew the slice, nor one that ends the VM.
        self.ghcb.stage_run_vmpl(MONITOR_VMPL);
    }

    /// Whether the host has raised an event since the last slice ended.
    pub fn signalled(&self) -> bool {
        self.doorbell.load(Relaxed) & !NO_EOI_REQUIRED != 0
    }

    /// Leaves no interrupt to come while VMPL-1 cannot run.
    pub fn end_slice(&self) {
        if !self.signalled() {
            let _ = self.ghcb.write_msr(TIMER_COUNT, 0);
        }
        let event = self.doorbell.swap(0, Relaxed);
        if event & u32::from(pending::VECTOR_MASK) != 0 && event & NO_EOI_REQUIRED == 0 {
            let _ = self.ghcb.write_msr(END_OF_INTERRUPT, 0);
        }
    }

    pub fn run_monitor(&self) {
        let _ = self.ghcb.run_vmpl(MONITOR_VMPL);
    }
}
