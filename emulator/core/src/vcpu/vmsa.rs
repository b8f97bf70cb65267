//! Loading a VMSA into the processor and storing it again, and what others may do to it meanwhile.

use core::mem::offset_of;

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::vmsa::{EFER_SVME, Vmsa, features};
use zerocopy::{FromBytes, IntoBytes};

use super::Vcpu;
use crate::host::Host;
use crate::mailbox::{Mailbox, VmsaAt};
use crate::memory::Memory;
use crate::rmp::{IN_USE, VALIDATED, VMSA};
use crate::vmcb::XCR0_ALL;

/// The bytes of a VMSA that hold registers.
const USED: usize = offset_of!(Vmsa, reserved_670);
/// Nanoseconds for which a VMSA stays stopped, if its writer does not exit before.
const WRITE_TIME: u64 = 1_000_000;
pub const SUPPORTED_FEATURES: u64 = features::SNP_ACTIVE
    | features::RESTRICTED_INJECTION
    | features::DEBUG_SWAP
    | features::PREVENT_HOST_IBS
    | features::BTB_ISOLATION;

impl<H: Host> Vcpu<'_, H> {
    /// Makes `plane` the running one, or says why its VMSA cannot run.
    pub(super) fn load(&mut self, mailbox: &mut Mailbox, plane: usize) -> Result<(), &'static str> {
        if mailbox.loaded == Some(plane) {
            return Ok(());
        }
        let memory = &mut *self.machine.memory.lock();
        let page = self.runnable(memory, mailbox.planes[plane].vmsa)?;
        self.store(mailbox, memory);
        if plane != self.plane {
            self.machine.counters.vmpl_switches.add();
        }
        memory.occupy(self.host, self.cpu, page);
        if self.paused.is_some() {
            // The writer's TLB would let it write again.
            self.host.flush(1);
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
        mailbox.loaded = Some(plane);
        (self.plane, self.loaded) = (plane, Some(page));
        Ok(())
    }

    /// The checks of VMRUN (APM 2, 15.36.12): the VMSA's host page, or why it cannot run.
    fn runnable(&self, memory: &Memory, vmsa: Option<VmsaAt>) -> Result<u64, &'static str> {
        let page = match vmsa.ok_or("the VMPL has no VMSA")? {
            VmsaAt::Launch(page) => page,
            VmsaAt::Guest(address) => match memory.private(address) {
                Ok((page, entry)) if entry.is(VALIDATED | VMSA) => page,
                _ => return Err("the page is not a VMSA"),
            },
        };
        if memory.rmp().get(page).is(IN_USE) {
            Err("the VMSA is in use")
        } else if self.field::<u64>(page, offset_of!(Vmsa, efer)) & EFER_SVME == 0 {
            Err("the VMSA's EFER.SVME is clear")
        } else {
            Ok(page)
        }
    }

    pub(super) fn unload(&mut self, mailbox: &mut Mailbox) {
        self.store(mailbox, &mut self.machine.memory.lock());
    }

    /// Writes the registers back to their VMSA, unless that has been taken away.
    fn store(&mut self, mailbox: &mut Mailbox, memory: &mut Memory) {
        let evicted = core::mem::take(&mut mailbox.evicted);
        if let Some(page) = self.loaded.take().filter(|_| !evicted) {
            self.context.pack_fpu();
            self.host
                .write(page, &self.context.state.as_bytes()[..USED]);
        }
        memory.vacate(self.host, self.cpu);
        mailbox.loaded = None;
    }

    /// Has `runner` stop its VMSA, which this vCPU wants to write, until this one has exited again.
    ///
    /// On hardware the write faults, and gets through when the other vCPU happens to be in the host.
    pub(super) fn stop_runner(&mut self, runner: usize) {
        if self.stopped != Some(runner) {
            self.resume_runner();
            self.stopped = Some(runner);
            self.machine.mailboxes[runner].lock().writers += 1;
            self.host.kick(runner);
        }
        self.wake_by(Some(self.host.now() + WRITE_TIME));
    }

    /// Undoes [`Self::stop_runner`].
    pub(super) fn resume_runner(&mut self) {
        if let Some(runner) = self.stopped.take() {
            self.machine.mailboxes[runner].lock().writers -= 1;
            self.host.kick(runner);
        }
    }

    /// Reads one field of a structure in host memory.
    pub(super) fn field<T: FromBytes>(&self, structure: u64, offset: usize) -> T {
        self.host.read(structure + offset as u64)
    }
}
