//! Which VMPL a vCPU runs, as KVM decides it: run-VMPL, AP creation, halting and preemption.
//!
//! KVM keeps a plane for each VMPL, and runs the most privileged one that is runnable. A plane stays
//! runnable while it is halted or preempted. Only its own run-VMPL request stops it.

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::ghcb::ap_creation;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

use super::Vcpu;
use super::vmsa::SUPPORTED_FEATURES;
use crate::host::Host;
use crate::mailbox::{Mailbox, VmsaAt};
use crate::options::Opt;

impl<H: Host> Vcpu<'_, H> {
    /// Loads the VMSA that is to run next. Says whether there is one.
    pub(super) fn schedule(&mut self) -> bool {
        let mailbox = &mut *self.machine.mailboxes[self.cpu].lock();
        if mailbox.writers > 0 && self.loaded.is_some() {
            self.paused = Some(self.is_after_halt());
        }
        if mailbox.evicted || mailbox.writers > 0 {
            self.unload(mailbox);
        }
        if mailbox.writers > 0 {
            return false;
        }
        if let Some(plane) = mailbox.forced_vmpl.take() {
            self.force(mailbox, plane);
        }
        // `kvm_check_plane0_events`. It holds even if the event cannot be delivered.
        if mailbox.planes[0].has_event() {
            mailbox.planes[0].runnable = true;
        }
        let plane = mailbox.select();
        let woken = core::mem::take(&mut mailbox.woken);
        let selected = &mut mailbox.planes[plane];
        let signalled = selected.has_event() || selected.forced_vector.is_some();
        selected.halted &= !(woken || signalled && selected.vmsa.is_some());
        if selected.halted {
            if !self.machine.options.has(Opt::NoHaltExit) {
                self.unload(mailbox);
            }
            return false;
        }
        let loaded = self.load(mailbox, plane);
        let was_halted = self.paused.take() == Some(true);
        match loaded {
            Ok(()) => true,
            // KVM would have left it halted, and so never have tried.
            Err(_) if was_halted => {
                mailbox.planes[plane].halted = true;
                false
            }
            Err(why) => self.host.stop(format_args!(
                "KVM cannot run the VMSA: {why}: cpu={} vmpl={plane}",
                self.cpu
            )),
        }
    }

    /// A hostile host runs `plane` out of turn. Unlike KVM, it goes on if the processor refuses.
    fn force(&mut self, mailbox: &mut Mailbox, plane: usize) {
        match self.load(mailbox, plane) {
            Ok(()) => {
                for (index, other) in mailbox.planes.iter_mut().enumerate() {
                    other.runnable = index == plane;
                    other.halted &= index != plane;
                }
            }
            Err(why) => self.host.log(format_args!(
                "not run: cpu={} vmpl={plane}: {why}",
                self.cpu
            )),
        }
    }

    /// The guest asks for another VMPL. `None` if this vCPU has never had a VMSA for it.
    pub(super) fn run_vmpl(&mut self, vmpl: usize) -> Option<()> {
        let planes = &mut self.machine.mailboxes[self.cpu].lock().planes;
        let target = planes.get_mut(vmpl).filter(|target| target.exists)?;
        (target.runnable, target.halted) = (true, false);
        planes[self.plane].runnable = false;
        Some(())
    }

    /// The running plane waits for an event, or for a new VMSA.
    pub(super) fn halt(&mut self) {
        let mailbox = &mut *self.machine.mailboxes[self.cpu].lock();
        if !mailbox.evicted {
            mailbox.planes[self.plane].halted = true;
        }
    }

    /// The AP creation event (GHCB 4.1.9). `None` if the host refuses it.
    ///
    /// KVM guards VMPL-0 alone: any VMPL may replace the VMSAs of any other.
    pub(super) fn create_ap(&mut self, info: u64, vmsa: u64, asked: Option<u64>) -> Option<()> {
        let action = info & 0xFFFF;
        let plane = (info >> ap_creation::VMPL_SHIFT & 0xFFFF) as usize;
        let cpu = (info >> ap_creation::APIC_ID_SHIFT) as usize;
        let target = self.machine.mailboxes.get(cpu)?;
        if plane >= VMPL_COUNT || plane == 0 && (cpu == self.cpu || self.plane != 0) {
            return None;
        }
        target.lock().planes[plane].exists = true;
        let vmsa = match action {
            ap_creation::DESTROY => None,
            ap_creation::CREATE | ap_creation::CREATE_ON_INIT => {
                // KVM refuses an aligned VMSA, since a large mapping of one can fault.
                let usable =
                    vmsa.is_multiple_of(PAGE_SIZE) && !vmsa.is_multiple_of(LARGE_PAGE_SIZE);
                let asked = asked.filter(|asked| usable && asked & !SUPPORTED_FEATURES == 0)?;
                if *self.machine.features.lock()[plane].get_or_insert(asked) != asked {
                    return None;
                }
                Some(VmsaAt::Guest(vmsa))
            }
            _ => return None,
        };

        let options = self.machine.options;
        let eager = action == ap_creation::CREATE_ON_INIT && options.has(Opt::EagerPlanes);
        let mut mailbox = target.lock();
        mailbox.planes[plane].vmsa = vmsa;
        mailbox.planes[plane].halted = action != ap_creation::CREATE && !eager;
        mailbox.planes[plane].runnable |= eager;
        mailbox.evicted |= mailbox.loaded == Some(plane);
        // This wakes the plane that the vCPU halted in, which need not be the one created.
        mailbox.woken |= action == ap_creation::CREATE && !options.has(Opt::NoWake);
        drop(mailbox);
        if cpu != self.cpu {
            self.host.kick(cpu);
            // The guest may free the old VMSA next. Two vCPUs that evict each other both give up.
            let evicted = |cpu: usize| self.machine.mailboxes[cpu].lock().evicted;
            while evicted(cpu) && !evicted(self.cpu) {
                core::hint::spin_loop();
            }
        }
        Some(())
    }
}
