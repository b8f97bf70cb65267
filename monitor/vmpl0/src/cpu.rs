//! The vCPU that the code is running on.

use core::marker::PhantomData;

use wallet_snp::ghcb::Ghcb;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_svsm::layout::{STACK_AREA, STACKS};

use crate::exceptions;
use crate::memory::Shared;
use crate::panic::OrEnd;

/// The current vCPU. It cannot be sent to another.
#[derive(Clone, Copy)]
pub struct Cpu {
    index: usize,
    not_send: PhantomData<*const ()>,
}

impl Cpu {
    /// The first thing that a vCPU does, unless it is the one that boots.
    pub fn initialise() -> Self {
        let cpu = Self::current();
        cpu.register_ghcb();
        cpu.accept_events();
        cpu
    }

    /// Tells the vCPU by its stack, which the host cannot influence as it can an APIC id.
    pub(crate) fn current() -> Self {
        let on_the_stack = 0u8;
        let index = (&raw const on_the_stack as u64 - STACKS) / STACK_AREA;
        Self {
            index: index as usize,
            not_send: PhantomData,
        }
    }

    /// Counts from 0, which is the vCPU that boots.
    pub fn index(self) -> usize {
        self.index
    }

    pub fn ghcb(self) -> Ghcb<'static> {
        let shared = Shared::ghcb(self);
        Ghcb::new(shared.page, shared.address)
    }

    /// Asks the host to run this vCPU at `vmpl`. It may come back early, or without having done so.
    pub fn run_vmpl(self, vmpl: u8) {
        // KVM runs VMPL-0 for as long as it has an event that it cannot put in the doorbell. No
        // event means anything here, and one that gets no EOI only holds back others.
        Shared::doorbell(self).page.store(0, 0);
        let _ = self.ghcb().run_vmpl(vmpl);
    }

    /// Installs the handlers of exceptions, and gives the host somewhere to put its events.
    pub(crate) fn accept_events(self) {
        exceptions::initialise(self);
        let doorbell = Shared::doorbell(self).address;
        msr_protocol::share_page(doorbell)
            .and_then(|()| self.ghcb().register_doorbell(doorbell))
            .or_end("the host refused a doorbell");
    }

    /// Without a GHCB a vCPU cannot even say why it stops.
    pub(crate) fn register_ghcb(self) {
        let shared = msr_protocol::share_page(Shared::ghcb(self).address);
        if shared.and_then(|()| self.ghcb().register()).is_err() {
            msr_protocol::terminate(Reason::Refused);
        }
    }
}
