//! One vCPU: the loop that picks a VMSA, runs it and serves its exits.

mod access;
mod event;
mod exit;
mod ghcb;
mod guest_request;
mod instruction;
mod interrupt;
mod io;
mod page_state;
mod schedule;

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::vmsa::features;

use crate::control::Channel;
use crate::host::Host;
use crate::machine::Machine;
use crate::vmcb::Context;

/// What the host keeps for one VMPL of one vCPU, besides its mailbox. KVM calls it a plane.
#[derive(Clone, Copy, Default)]
struct Plane {
    ghcb_msr: u64,
    registered_ghcb: Option<u64>,
    doorbell: Option<u64>,
}

pub struct Vcpu<'a, H> {
    machine: &'a Machine<H>,
    host: &'a H,
    /// Also the APIC id.
    cpu: usize,
    context: &'a mut Context,
    planes: [Plane; VMPL_COUNT],
    /// The plane that runs, or that waits for a VMSA.
    plane: usize,
    /// The host page of the VMSA that `context` holds.
    loaded: Option<u64>,
    halted: bool,
    /// A kick came, so a timer may have run out.
    kicked: bool,
    /// When the host's alarm goes off.
    alarm: Option<u64>,
    /// The VMPL, address and RIP last logged. A stopped access is retried without end.
    last_violation: Option<(usize, u64, u64)>,
    /// The VMPL whose refusal to run was last logged.
    last_refused: Option<usize>,
    channel: Option<Channel>,
}

impl<'a, H: Host> Vcpu<'a, H> {
    /// `context` is zeroed, and its address is its host physical address.
    pub fn new(machine: &'a Machine<H>, cpu: usize, context: &'a mut Context) -> Self {
        Self {
            machine,
            host: &machine.host,
            cpu,
            context,
            planes: [Plane {
                ghcb_msr: ghcb::SEV_INFO,
                ..Plane::default()
            }; VMPL_COUNT],
            plane: 0,
            loaded: None,
            halted: false,
            kicked: true,
            alarm: None,
            last_violation: None,
            last_refused: None,
            channel: (cpu == 0).then(Channel::default),
        }
    }

    pub fn run(mut self) -> ! {
        loop {
            if core::mem::take(&mut self.kicked) {
                self.advance_time();
            }
            if self.schedule() {
                self.signal_doorbell();
            }
            if self.loaded.is_some() && !self.halted {
                self.host.enter(self.cpu, self.vmpl(), self.context);
                self.serve_exit();
            } else {
                self.host.sleep();
                self.kicked = true;
            }
        }
    }

    /// The privilege of the loaded VMSA. It is the VMSA's own word that counts, not the host's.
    fn vmpl(&self) -> usize {
        self.context.state.vmpl.into()
    }

    fn restricted(&self) -> bool {
        self.context.state.sev_features & features::RESTRICTED_INJECTION != 0
    }

    /// Ends the machine because of something that the guest did.
    fn terminate(&self, why: core::fmt::Arguments) -> ! {
        let (vmpl, rip) = (self.vmpl(), self.context.state.rip);
        self.host.stop(format_args!(
            "{why}: cpu={} vmpl={vmpl} rip={rip:#x}",
            self.cpu
        ))
    }
}
