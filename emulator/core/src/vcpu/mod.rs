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
pub(crate) mod trip;
mod vmsa;

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::vmsa::features;

use crate::control::Channel;
use crate::host::Host;
use crate::machine::Machine;
use crate::vmcb::Context;

/// What the host keeps for one VMPL of one vCPU, besides its plane in the mailbox.
#[derive(Clone, Copy, Default)]
struct Link {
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
    links: [Link; VMPL_COUNT],
    /// The plane that runs, or that ran last.
    plane: usize,
    /// The host page of the VMSA that `context` holds.
    loaded: Option<u64>,
    /// Another vCPU has stopped the VMSA to write it. True if it was halted in guest mode then.
    paused: Option<bool>,
    /// The vCPU that this one has stopped, to write its VMSA.
    stopped: Option<usize>,
    /// An INVLPGB waits for its TLBSYNC.
    invalidating: bool,
    /// A kick came, so a timer may have run out.
    kicked: bool,
    /// When the host's alarm goes off.
    alarm: Option<u64>,
    /// The VMPL, address and RIP last logged. A stopped access is retried without end.
    last_violation: Option<(usize, u64, u64)>,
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
            links: [Link {
                ghcb_msr: ghcb::SEV_INFO,
                ..Link::default()
            }; VMPL_COUNT],
            plane: 0,
            loaded: None,
            paused: None,
            stopped: None,
            invalidating: false,
            kicked: true,
            alarm: None,
            last_violation: None,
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
                self.plant_trips();
                self.host.enter(self.cpu, self.vmpl(), self.context);
                self.serve_exit();
            } else {
                self.host.sleep();
                self.kicked = true;
            }
            // After a nested fault the write is yet to come.
            if self.context.control.exit_code != wallet_abi::snp::ghcb::exit::NPF {
                self.resume_runner();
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
