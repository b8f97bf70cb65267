//! The vCPU that the code is running on.

use core::marker::PhantomData;

use wallet_snp::ghcb::Ghcb;
use wallet_snp::msr_protocol::{self, Reason};
use wallet_svsm::layout::{STACK_AREA, STACKS};

use crate::memory::Shared;

/// The current vCPU. It cannot be sent to another.
#[derive(Clone, Copy)]
pub struct Cpu {
    index: usize,
    not_send: PhantomData<*const ()>,
}

impl Cpu {
    /// Tells the vCPU by its stack, which the host cannot influence as it can an APIC id.
    pub fn current() -> Self {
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

    /// The first thing that a vCPU does. Without a GHCB it cannot even say why it stops.
    pub fn register_ghcb(self) {
        let shared = msr_protocol::share_page(Shared::ghcb(self).address);
        if shared.and_then(|()| self.ghcb().register()).is_err() {
            msr_protocol::terminate(Reason::Refused);
        }
    }
}
