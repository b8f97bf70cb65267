//! Which VMSA a vCPU runs: loading and storing VMSAs, run-VMPL and AP creation.

use core::mem::offset_of;

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::ghcb::ap_creation;
use wallet_abi::snp::vmsa::{EFER_SVME, Vmsa, features};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use zerocopy::{FromBytes, IntoBytes};

use super::Vcpu;
use crate::host::Host;
use crate::machine::{Mailbox, VmsaAt};
use crate::memory::Memory;
use crate::rmp::{VALIDATED, VMSA};
use crate::vmcb::XCR0_ALL;

/// The bytes of a VMSA that hold registers.
const USED: usize = offset_of!(Vmsa, reserved_670);
const SUPPORTED_FEATURES: u64 = features::SNP_ACTIVE
    | features::RESTRICTED_INJECTION
    | features::DEBUG_SWAP
    | features::PREVENT_HOST_IBS
    | features::BTB_ISOLATION;

impl<H: Host> Vcpu<'_, H> {
    /// Follows what other vCPUs have asked for. Says whether a VMSA is loaded.
    pub(super) fn schedule(&mut self) -> bool {
        let mailbox = &mut *self.machine.mailboxes[self.cpu].lock();
        if mailbox.evicted {
            self.unload(mailbox);
        } else if self.loaded.is_some_and(|page| !self.has_svme(page)) {
            // Another vCPU has deleted this VMSA, and may give its page to a third.
            mailbox.vmsas[self.plane] = None;
            self.unload(mailbox);
        }
        if let Some(plane) = mailbox.forced_vmpl.take() {
            self.last_refused = None;
            self.switch(mailbox, plane);
        }
        if (self.loaded.is_none() || self.halted)
            && let Some(plane) = mailbox.start.take()
        {
            self.switch(mailbox, plane);
        }
        self.loaded.is_some() || self.switch(mailbox, self.plane)
    }

    /// The guest asks for another VMPL. If a less privileged one has no VMSA yet, the vCPU waits
    /// for its creation. Says whether the request was accepted.
    pub(super) fn run_vmpl(&mut self, vmpl: u64) -> bool {
        let plane = vmpl as usize;
        let mailbox = &mut *self.machine.mailboxes[self.cpu].lock();
        match mailbox.vmsas.get(plane) {
            Some(None) if plane > self.plane => {
                self.unload(mailbox);
                self.plane = plane;
                true
            }
            Some(_) => self.switch(mailbox, plane),
            None => false,
        }
    }

    /// Waits until no other vCPU holds a VMSA whose EFER.SVME has been cleared.
    ///
    /// A processor lets that write through only once the VMSA has stopped, and KVM stops one that
    /// halts, whereas ours halt in guest mode. OVMF 2025.02 depends on it: when its APs start out of
    /// order, it destroys one AP and deletes another's VMSA (tianocore/edk2 pull request 10873).
    pub(super) fn await_deleted_vmsas(&self) {
        for cpu in (0..self.machine.mailboxes.len()).filter(|&cpu| cpu != self.cpu) {
            let deleted = || {
                let running = self.machine.memory.lock().running[cpu];
                running.is_some_and(|page| !self.has_svme(page))
            };
            if deleted() {
                self.host.kick(cpu);
            }
            // Two vCPUs that delete each other both give up.
            while deleted() && self.loaded.is_some_and(|page| self.has_svme(page)) {
                core::hint::spin_loop();
            }
        }
    }

    /// The guest parks this vCPU until another gives it a new VMSA.
    pub(super) fn hold_in_reset(&mut self) {
        let mailbox = &mut *self.machine.mailboxes[self.cpu].lock();
        if !mailbox.evicted {
            mailbox.vmsas[self.plane] = None;
        }
        self.unload(mailbox);
    }

    /// The AP creation event (GHCB 4.1.9). `None` if the host refuses it.
    pub(super) fn create_ap(&mut self, info: u64, vmsa: u64, asked: Option<u64>) -> Option<()> {
        let action = info & 0xFFFF;
        let plane = (info >> ap_creation::VMPL_SHIFT & 0xFFFF) as usize;
        let cpu = (info >> ap_creation::APIC_ID_SHIFT) as usize;
        let target = self.machine.mailboxes.get(cpu)?;
        if !(self.plane..VMPL_COUNT).contains(&plane) {
            return None;
        }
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

        let mut mailbox = target.lock();
        mailbox.vmsas[plane] = vmsa;
        mailbox.evicted |= mailbox.loaded == Some(plane);
        if cpu != self.cpu {
            if action == ap_creation::CREATE {
                mailbox.start = Some(plane);
            }
            drop(mailbox);
            self.host.kick(cpu);
            // The guest may free the old VMSA next. Two vCPUs that evict each other both give up.
            let evicted = |cpu: usize| self.machine.mailboxes[cpu].lock().evicted;
            while evicted(cpu) && !evicted(self.cpu) {
                core::hint::spin_loop();
            }
        }
        Some(())
    }

    /// Makes `plane` the running one if its VMSA can run, and says whether it could.
    fn switch(&mut self, mailbox: &mut Mailbox, plane: usize) -> bool {
        let Some(vmsa) = mailbox.vmsas[plane] else {
            return false;
        };
        if mailbox.loaded == Some(plane) {
            self.halted = false;
            return true;
        }
        let memory = &mut *self.machine.memory.lock();
        let page = match self.runnable(memory, vmsa) {
            Ok(page) => page,
            Err(why) => {
                if self.last_refused.replace(plane) != Some(plane) {
                    self.host.log(format_args!(
                        "not run: cpu={} vmpl={plane}: {why}",
                        self.cpu
                    ));
                }
                return false;
            }
        };
        self.store(mailbox);
        if plane != self.plane {
            self.machine.counters.vmpl_switches.add();
        }
        self.context.state.as_mut_bytes()[..USED]
            .copy_from_slice(&self.host.read::<[u8; USED]>(page));
        let state = &self.context.state;
        if usize::from(state.vmpl) >= VMPL_COUNT
            || state.sev_features & features::SNP_ACTIVE == 0
            || state.sev_features & !SUPPORTED_FEATURES != 0
            || ![0b1, 0b11, XCR0_ALL].contains(&state.xcr0)
        {
            self.terminate(format_args!(
                "the VMSA's VMPL, SEV features or XCR0 are invalid"
            ));
        }
        self.machine
            .intercepts
            .apply(&mut self.context.control, state.sev_features);
        self.context.control.nested_cr3 = memory.nested_root(self.vmpl());
        self.context.unpack_fpu();
        memory.running[self.cpu] = Some(page);
        mailbox.loaded = Some(plane);
        mailbox.start.take_if(|start| *start == plane);
        (self.plane, self.loaded) = (plane, Some(page));
        true
    }

    /// The checks of VMRUN (APM 2, 15.36.12): the VMSA's host page, or why it cannot run.
    fn runnable(&self, memory: &Memory, vmsa: VmsaAt) -> Result<u64, &'static str> {
        let page = match vmsa {
            VmsaAt::Launch(page) => page,
            VmsaAt::Guest(address) => match memory.private(address) {
                Ok((page, entry)) if entry.is(VALIDATED | VMSA) => page,
                _ => return Err("the page is not a VMSA"),
            },
        };
        if memory.running.contains(&Some(page)) {
            Err("the VMSA is in use")
        } else if !self.has_svme(page) {
            Err("the VMSA's EFER.SVME is clear")
        } else {
            Ok(page)
        }
    }

    fn unload(&mut self, mailbox: &mut Mailbox) {
        let mut memory = self.machine.memory.lock();
        self.store(mailbox);
        memory.running[self.cpu] = None;
    }

    /// Writes the registers back to their VMSA, unless that has been taken away.
    fn store(&mut self, mailbox: &mut Mailbox) {
        let evicted = core::mem::take(&mut mailbox.evicted);
        if let Some(page) = self.loaded.take().filter(|_| !evicted) {
            if !self.has_svme(page) {
                self.context.state.efer &= !EFER_SVME;
            }
            self.context.pack_fpu();
            self.host
                .write(page, &self.context.state.as_bytes()[..USED]);
        }
        mailbox.loaded = None;
        self.halted = false;
    }

    fn has_svme(&self, page: u64) -> bool {
        self.field::<u64>(page, offset_of!(Vmsa, efer)) & EFER_SVME != 0
    }

    /// Reads one field of a structure in host memory.
    pub(super) fn field<T: FromBytes>(&self, structure: u64, offset: usize) -> T {
        self.host.read(structure + offset as u64)
    }
}
