//! Accesses that the emulator makes for the guest, through its page tables and the RMP.

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::rmp::permission;
use zerocopy::{FromBytes, IntoBytes};

use super::Vcpu;
use super::event::Event;
use crate::C_BIT;
use crate::host::Host;
use crate::memory::{Access, Denial, Memory};
use crate::nested::{self, ADDRESS_MASK};
use crate::rmp::VALIDATED;

pub const EFER_LMA: u64 = 1 << 10;
pub const CR0_PAGING: u64 = 1 << 31;
const CR0_WRITE_PROTECT: u64 = 1 << 16;
/// Bits of both a page table entry and a page fault's error code.
pub const PRESENT: u64 = 1 << 0;
pub const WRITE: u64 = 1 << 1;

/// Why an instruction did not complete.
pub enum Fault {
    /// The guest gets this exception.
    Raise(Event),
    /// The RMP stopped it. As under KVM, the guest tries again and gets no further.
    Stopped,
}

impl<H: Host> Vcpu<'_, H> {
    pub(super) fn long_mode(&self) -> bool {
        self.context.state.efer & EFER_LMA != 0
    }

    /// The guest physical address of a virtual one, with the C-bit if it is private. The access
    /// is a supervisor's. Outside long mode, only a guest without paging is supported.
    pub(super) fn translate(&mut self, address: u64, write: bool) -> Result<u64, Fault> {
        let state = &self.context.state;
        if state.cr0 & CR0_PAGING == 0 {
            return Ok(address & 0xFFFF_FFFF | C_BIT);
        }
        if !self.long_mode() {
            self.terminate(format_args!("32-bit paging is not emulated"));
        }
        if (address as i64) << 16 >> 16 != address as i64 {
            return Err(Fault::Raise(Event::GENERAL_PROTECTION));
        }
        let needed = PRESENT
            | if write && state.cr0 & CR0_WRITE_PROTECT != 0 {
                WRITE
            } else {
                0
            };
        let mut entry = state.cr3;
        let mut level = 4;
        loop {
            level -= 1;
            let slot = nested::slot(entry & ADDRESS_MASK, address, level);
            entry = self.host.read(self.reach(slot | C_BIT, permission::READ)?);
            if entry & needed != needed {
                let code = entry & PRESENT | if write { WRITE } else { 0 };
                return Err(Fault::Raise(Event::page_fault(address, code)));
            }
            if level == 0 || entry & nested::LARGE != 0 {
                let offset_mask = (PAGE_SIZE << (9 * level)) - 1;
                return Ok(entry & ADDRESS_MASK & !offset_mask | address & offset_mask);
            }
        }
    }

    /// Reads from a virtual address.
    pub(super) fn read<T: FromBytes + IntoBytes>(&mut self, address: u64) -> Result<T, Fault> {
        let mut value = T::new_zeroed();
        let bytes = value.as_mut_bytes();
        let (first, second) = bytes.split_at_mut(within_page(address, bytes.len()));
        for (offset, part) in [(0, first), (size_of::<T>() - second.len(), second)] {
            if !part.is_empty() {
                let physical = self.translate(address.wrapping_add(offset as u64), false)?;
                let host = self.reach(physical, permission::READ)?;
                (host..)
                    .zip(part)
                    .for_each(|(at, byte)| *byte = self.host.read(at));
            }
        }
        Ok(value)
    }

    /// Writes up to a page to a virtual address.
    pub(super) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (first, second) = bytes.split_at(within_page(address, bytes.len()));
        for (offset, part) in [(0, first), (first.len(), second)] {
            if !part.is_empty() {
                let physical = self.translate(address.wrapping_add(offset as u64), true)?;
                self.host
                    .write(self.reach(physical, permission::WRITE)?, part);
            }
        }
        Ok(())
    }

    /// The host address of a guest physical one, which has the C-bit if it is private.
    pub(super) fn reach(&mut self, physical: u64, needs: u8) -> Result<u64, Fault> {
        let access = self.access(physical, needs);
        self.attempt(access, |memory| memory.check(access))
    }

    pub(super) fn access(&self, physical: u64, needs: u8) -> Access {
        Access {
            address: physical & !C_BIT,
            private: physical & C_BIT != 0,
            vmpl: self.vmpl(),
            needs,
        }
    }

    /// Runs an operation on memory, and does about a denial what the processor and KVM do.
    pub(super) fn attempt<T>(
        &mut self,
        access: Access,
        operation: impl Fn(&mut Memory) -> Result<T, Denial>,
    ) -> Result<T, Fault> {
        let mut memory = self.machine.memory.lock();
        let mut result = operation(&mut memory);
        if let Err(Denial::WrongState) = result {
            // KVM takes an access with the other C-bit as a request to convert the page.
            let page = access.address & !(PAGE_SIZE - 1);
            let validated = memory
                .private(page)
                .is_ok_and(|(_, entry)| entry.is(VALIDATED));
            result = memory
                .convert(self.host, page, false, access.private)
                .and_then(|()| {
                    if validated {
                        self.log_access("erased by a shared access", access);
                    }
                    operation(&mut memory)
                });
        }
        drop(memory);
        result.map_err(|denial| match denial {
            Denial::Unbacked => Fault::Raise(Event::vc(exit::NPF)),
            Denial::NotValidated => {
                self.violation("not validated", access);
                Fault::Raise(Event::vc(exit::PAGE_NOT_VALIDATED))
            }
            Denial::Forbidden => self.violation("no permission", access),
            Denial::Misplaced | Denial::WrongState => self.violation("wrong address", access),
            Denial::Unread => self.violation("stale cache", access),
            Denial::InUse(runner) if runner != self.cpu => {
                self.stop_runner(runner);
                Fault::Stopped
            }
            Denial::InUse(_) => self.violation("VMSA in use", access),
        })
    }

    fn violation(&mut self, why: &str, access: Access) -> Fault {
        let this = (access.vmpl, access.address, self.context.state.rip);
        if self.last_violation.replace(this) != Some(this) {
            self.machine.counters.violations.add();
            self.log_access(format_args!("violation: {why}"), access);
        }
        Fault::Stopped
    }

    fn log_access(&self, what: impl core::fmt::Display, access: Access) {
        let kind = match access.needs {
            permission::NONE | permission::READ => "read",
            needs if needs & permission::WRITE != 0 => "write",
            _ => "execute",
        };
        self.host.log(format_args!(
            "{what}: cpu={} vmpl={} access={kind} address={:#x} rip={:#x}",
            self.cpu, access.vmpl, access.address, self.context.state.rip
        ));
    }
}

/// How many of `length` bytes from `address` lie in its page.
fn within_page(address: u64, length: usize) -> usize {
    length.min((PAGE_SIZE - address % PAGE_SIZE) as usize)
}
