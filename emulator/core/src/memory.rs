//! The guest's memory: the checks on each access, the instructions and host actions that change
//! the RMP, and keeping the nested page tables true to it.

use alloc::vec::Vec;
use core::ops::Range;

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::rmp::{self as result, adjust, permission};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

use crate::guest_map::GuestMap;
use crate::host::Physical;
use crate::nested::{self, ADDRESS_MASK, NO_EXECUTE, Nested, READABLE, WRITABLE};
use crate::options::{Opt, Options};
use crate::rmp::{ASSIGNED, Entry, IN_USE, LARGE, Rmp, UNREAD, VALIDATED, VMSA};
use crate::{C_BIT, MAX_CPUS};

/// Why an access does not go through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// No memory is at the address.
    Unbacked,
    /// A private access to a shared page, or the reverse.
    WrongState,
    /// The host page was given to the guest for another address.
    Misplaced,
    NotValidated,
    /// The VMPL lacks the permission.
    Forbidden,
    /// The page is a VMSA that this vCPU is running.
    InUse(usize),
    /// The page is written before it has been read: see [`Opt::StaleCache`].
    Unread,
}

/// An access by the guest.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The guest physical address, without the C-bit.
    pub address: u64,
    pub private: bool,
    pub vmpl: usize,
    /// The [`permission`] bits that it takes.
    pub needs: u8,
}

pub struct Memory {
    pub map: GuestMap,
    rmp: Rmp,
    nested: Nested,
    /// The host page of the VMSA that each vCPU is running.
    running: [Option<u64>; MAX_CPUS],
    options: Options,
    /// The VMPLs whose TLBs may hold what the guest has revoked.
    unflushed: u8,
    /// Under [`Opt::StaleTlb`], the address and size of each page whose nested entries are old.
    kept: Vec<(u64, u64)>,
}

impl Memory {
    /// All of `ram` starts shared. `spare` and `tables` are zeroed host memory.
    pub fn new(
        ram: &[Range<u64>],
        spare: Range<u64>,
        tables: Range<u64>,
        options: Options,
    ) -> Self {
        let limit = ram.iter().map(|range| range.end).fold(spare.end, u64::max);
        Self {
            map: GuestMap::new(ram, spare),
            rmp: Rmp::new(limit),
            nested: Nested::new(tables),
            running: [None; MAX_CPUS],
            options,
            unflushed: 0,
            kept: Vec::new(),
        }
    }

    pub fn rmp(&self) -> &Rmp {
        &self.rmp
    }

    /// The host address of the nested page tables of `vmpl`.
    pub fn nested_root(&self, vmpl: usize) -> u64 {
        self.nested.root(vmpl)
    }

    /// Zeroed pages that no guest can reach.
    pub fn allocate(&mut self, pages: u64) -> u64 {
        self.nested.allocate(pages)
    }

    /// The host address that an access reaches (APM 2, 15.36.10).
    pub fn check(&self, access: Access) -> Result<u64, Denial> {
        if !access.private {
            return self.shared(access.address);
        }
        let (host, entry) = self.private(access.address)?;
        if !entry.is(VALIDATED) {
            Err(Denial::NotValidated)
        } else if entry.permissions(access.vmpl) & access.needs != access.needs {
            Err(Denial::Forbidden)
        } else if access.needs & permission::WRITE == 0 {
            Ok(host)
        } else if entry.is(UNREAD) {
            Err(Denial::Unread)
        } else if self.is_locked(entry) {
            Err(self.in_use(host & !(PAGE_SIZE - 1)))
        } else {
            Ok(host)
        }
    }

    fn is_locked(&self, entry: Entry) -> bool {
        entry.is(IN_USE) && !self.options.has(Opt::WriteRunningVmsa)
    }

    fn in_use(&self, page: u64) -> Denial {
        let runner = self.running.iter().position(|&vmsa| vmsa == Some(page));
        Denial::InUse(runner.expect("a VMSA in use has a vCPU"))
    }

    /// `cpu` starts to run the VMSA in this host page.
    pub fn occupy(&mut self, host: &impl Physical, cpu: usize, page: u64) {
        self.running[cpu] = Some(page);
        self.mark_in_use(host, page, true);
    }

    /// `cpu` no longer runs a VMSA.
    pub fn vacate(&mut self, host: &impl Physical, cpu: usize) {
        if let Some(page) = self.running[cpu].take() {
            self.mark_in_use(host, page, false);
        }
    }

    /// Only VMPL-0's nested entry follows at once, and no TLB, since this is part of each switch.
    fn mark_in_use(&mut self, host: &impl Physical, page: u64, in_use: bool) {
        let entry = self.rmp.get(page).with(IN_USE, in_use);
        self.rmp.set(page, entry.with(LARGE, false));
        if entry.is(ASSIGNED) {
            self.refresh_alias(host, 0, entry.guest_address() | C_BIT, PAGE_SIZE);
        }
    }

    /// The host address behind a shared guest address. These are all that the host can use.
    pub fn shared(&self, address: u64) -> Result<u64, Denial> {
        let host = self.map.host_address(address).ok_or(Denial::Unbacked)?;
        if self.rmp.get(host).is(ASSIGNED) {
            Err(Denial::WrongState)
        } else {
            Ok(host)
        }
    }

    /// The host address and state of a private guest address.
    pub fn private(&self, address: u64) -> Result<(u64, Entry), Denial> {
        let host = self.map.host_address(address).ok_or(Denial::Unbacked)?;
        let entry = self.rmp.get(host);
        if !entry.is(ASSIGNED) {
            Err(Denial::WrongState)
        } else if entry.guest_address() != address & !(PAGE_SIZE - 1) {
            Err(Denial::Misplaced)
        } else {
            Ok((host, entry))
        }
    }

    /// PVALIDATE: its result code, and whether the page was in that state already (APM 3).
    pub fn pvalidate(
        &mut self,
        host: &impl Physical,
        address: u64,
        large: bool,
        validate: bool,
    ) -> Result<(u32, bool), Denial> {
        let (page, entry) = self.private(address)?;
        if let Some(failure) = self.size_failure(address, entry, large) {
            return Ok((failure, false));
        }
        let unchanged = entry.is(VALIDATED) == validate;
        let mut entry = entry.with(LARGE, large).with(VALIDATED, validate);
        if !unchanged {
            entry = entry.with(UNREAD, validate && self.options.has(Opt::StaleCache));
        }
        self.update_for_guest(host, address, page, entry);
        Ok((result::SUCCESS, unchanged))
    }

    /// RMPADJUST, executed at `vmpl`: its result code (APM 3).
    pub fn rmpadjust(
        &mut self,
        host: &impl Physical,
        vmpl: usize,
        address: u64,
        large: bool,
        attributes: u64,
    ) -> Result<u32, Denial> {
        let target = usize::from(attributes as u8);
        let permissions = (attributes >> adjust::PERMISSION_SHIFT) as u8;
        let vmsa = attributes & adjust::VMSA != 0;
        let lacks = |bit: u8| permissions & bit == 0;
        let illegal = permissions > permission::ALL
            || permissions != permission::NONE && lacks(permission::READ)
            || !lacks(permission::EXECUTE_SUPERVISOR) && lacks(permission::EXECUTE_USER);
        if attributes >= adjust::VMSA << 1 || target >= VMPL_COUNT || illegal {
            return Ok(result::FAIL_INPUT);
        }
        let (page, entry) = self.private(address)?;
        if !entry.is(VALIDATED) {
            let lenient = self.options.has(Opt::AdjustUnvalidated);
            return lenient
                .then_some(result::SUCCESS)
                .ok_or(Denial::NotValidated);
        }
        if let Some(failure) = self.size_failure(address, entry, large) {
            return Ok(failure);
        }
        if target <= vmpl || permissions & !entry.permissions(vmpl) != 0 {
            return Ok(result::FAIL_PERMISSION);
        }
        if entry.is(IN_USE) {
            return Ok(result::FAIL_INUSE);
        }
        let mut entry = entry
            .with(LARGE, large)
            .with_permissions(target, permissions);
        if vmpl == 0 {
            entry = entry.with(VMSA, vmsa);
        }
        self.update_for_guest(host, address, page, entry);
        Ok(result::SUCCESS)
    }

    /// Why an instruction cannot work on a page of this size. A small operation on a large page
    /// does not fail: it exits, and the host splits the page.
    fn size_failure(&self, address: u64, entry: Entry, large: bool) -> Option<u32> {
        if large && !address.is_multiple_of(LARGE_PAGE_SIZE) {
            Some(result::FAIL_INPUT)
        } else if large != entry.is(LARGE) && (large || self.options.has(Opt::NoSplit)) {
            Some(result::FAIL_SIZEMISMATCH)
        } else {
            None
        }
    }

    /// INVLPGB and TLBSYNC at `vmpl`: no vCPU keeps a revoked permission, or a translation of that
    /// VMPL's. Other VMPLs' page tables are their own, and waking them for each flush is slow.
    pub fn flush(&mut self, host: &impl Physical, vmpl: usize) {
        while let Some((address, size)) = self.kept.pop() {
            self.unflushed |= self.refresh(host, address, size);
        }
        host.flush(core::mem::take(&mut self.unflushed) | 1 << vmpl);
    }

    /// The host makes a page private or shared. A page in that state already stays as it is.
    pub fn convert(
        &mut self,
        host: &impl Physical,
        address: u64,
        large: bool,
        private: bool,
    ) -> Result<(), Denial> {
        if large {
            match self.map.large_host_address(address) {
                Some(page) if private && self.rmp.all_shared(page) => {
                    self.rmp
                        .set(page, Entry::assigned(address).with(LARGE, true));
                    // KVM makes a large entry only of a large folio, and guest_memfd has none.
                    if !self.options.has(Opt::LargePages) {
                        self.rmp.split(page);
                    }
                    self.refresh_now(host, address, LARGE_PAGE_SIZE);
                }
                Some(page) if private && self.rmp.get(page).is(LARGE) => {}
                _ => {
                    for small in (address..address + LARGE_PAGE_SIZE).step_by(PAGE_SIZE as usize) {
                        self.convert(host, small, false, private)?;
                    }
                }
            }
            return Ok(());
        }
        let page = self.map.host_address(address).ok_or(Denial::Unbacked)?;
        if self.rmp.get(page).is(ASSIGNED) == private {
            return Ok(());
        }
        if private {
            self.update(host, address, page, Entry::assigned(address));
        } else if self.rmp.get(page).is(IN_USE) {
            return Err(self.in_use(page));
        } else {
            // Nothing is encrypted here, so the contents go while nobody can reach them.
            let owner = self.rmp.get(page).guest_address();
            self.update(host, owner, page, Entry::assigned(owner));
            host.zero(page, PAGE_SIZE);
            self.update(host, address, page, Entry::default());
        }
        Ok(())
    }

    /// SNP_LAUNCH_UPDATE: the page becomes private and validated.
    pub fn launch(&mut self, host: &impl Physical, address: u64, page: u64, vmsa: bool) {
        let entry = Entry::assigned(address).with(VALIDATED, true);
        self.update(host, address, page, entry.with(VMSA, vmsa));
    }

    /// A hostile host backs the guest page at `address` by the host page `page`.
    pub fn redirect(&mut self, host: &impl Physical, address: u64, page: u64) {
        self.map.redirect(address, page);
        self.refresh_now(host, address, PAGE_SIZE);
    }

    /// Lets an access that passed [`Self::check`] through the nested tables from now on. `alias`
    /// is the address as the guest put it, where a private access may lack the C-bit.
    pub fn admit(&mut self, host: &impl Physical, access: Access, alias: u64) {
        let Access {
            address,
            private,
            vmpl,
            needs,
        } = access;
        if let Ok((page, entry)) = self.private(address & !(PAGE_SIZE - 1))
            && entry.is(UNREAD)
        {
            self.rmp.set(page, entry.with(UNREAD | LARGE, false));
        }
        let mut leaf = self.leaf(address & !(PAGE_SIZE - 1), private, vmpl);
        if private && needs & (permission::EXECUTE_USER | permission::EXECUTE_SUPERVISOR) != 0 {
            leaf &= !NO_EXECUTE;
        }
        let directory_slot = self.nested.find_or_make(host, vmpl, alias);
        let directory: u64 = host.read(directory_slot);
        let has_table = directory != 0 && directory & nested::LARGE == 0;
        let uniform = |&page: &u64| {
            if private {
                self.rmp.get(page).is(LARGE)
            } else {
                self.rmp.all_shared(page)
            }
        };
        if !has_table
            && private == (alias & C_BIT != 0)
            && let Some(page) = self.map.large_host_address(address).filter(uniform)
        {
            host.write(
                directory_slot,
                &(leaf & !ADDRESS_MASK | page | nested::LARGE),
            );
        } else {
            self.set_leaf(host, vmpl, alias, leaf);
        }
    }

    /// Lets `vmpl` reach a device's page without exits.
    pub fn admit_device(&mut self, host: &impl Physical, vmpl: usize, address: u64) {
        let leaf = address & ADDRESS_MASK | READABLE | WRITABLE | NO_EXECUTE;
        self.set_leaf(host, vmpl, address, leaf);
    }

    /// Writes a last-level entry. A new table is filled at once, to save a fault for each page.
    fn set_leaf(&mut self, host: &impl Physical, vmpl: usize, alias: u64, leaf: u64) {
        let directory_slot = self.nested.find_or_make(host, vmpl, alias);
        let mut directory: u64 = host.read(directory_slot);
        if directory == 0 || directory & nested::LARGE != 0 {
            let table = self.nested.allocate(1);
            let start = alias & !C_BIT & !(LARGE_PAGE_SIZE - 1);
            for address in (start..start + LARGE_PAGE_SIZE).step_by(PAGE_SIZE as usize) {
                let leaf = self.leaf(address, alias & C_BIT != 0, vmpl);
                host.write(nested::slot(table, address, 0), &leaf);
            }
            directory = table | READABLE | WRITABLE;
            host.write(directory_slot, &directory);
        }
        host.write(nested::slot(directory & ADDRESS_MASK, alias, 0), &leaf);
    }

    /// The nested entry that the RMP allows for a page, or 0.
    fn leaf(&self, address: u64, private: bool, vmpl: usize) -> u64 {
        let Ok(page) = self.check(Access {
            address,
            private,
            vmpl,
            needs: permission::READ,
        }) else {
            return 0;
        };
        if !private {
            return page | READABLE | WRITABLE | NO_EXECUTE;
        }
        let entry = self.rmp.get(page);
        if entry.is(UNREAD) {
            return 0;
        }
        let may = |bits: u8| entry.permissions(vmpl) & bits == bits;
        let write = may(permission::WRITE) && !self.is_locked(entry);
        // Nested paging has one bit for both kinds of execution, so a page with only one of them
        // stays closed until `admit` has seen who fetches.
        let execute = may(permission::EXECUTE_USER | permission::EXECUTE_SUPERVISOR);
        page | READABLE | if write { WRITABLE } else { 0 } | if execute { 0 } else { NO_EXECUTE }
    }

    /// A change by the host, whose RMPUPDATE flushes every TLB. The entry is a small one.
    fn update(&mut self, host: &impl Physical, address: u64, page: u64, entry: Entry) {
        self.rmp.set(page, entry);
        self.refresh_now(host, address, PAGE_SIZE);
    }

    /// A change by the guest. Other vCPUs may keep what it revokes until it flushes.
    fn update_for_guest(&mut self, host: &impl Physical, address: u64, page: u64, entry: Entry) {
        self.rmp.set(page, entry);
        let size = if entry.is(LARGE) {
            LARGE_PAGE_SIZE
        } else {
            PAGE_SIZE
        };
        if !self.options.has(Opt::StaleTlb) {
            self.unflushed |= self.refresh(host, address, size);
        } else if !self.options.has(Opt::NoFlush) {
            self.kept.push((address, size));
        }
    }

    fn refresh_now(&mut self, host: &impl Physical, start: u64, size: u64) {
        // What the guest has revoked is gone from the nested tables, but not yet from the TLBs.
        let stale = self.refresh(host, start, size) | core::mem::take(&mut self.unflushed);
        if stale != 0 {
            host.flush(stale);
        }
    }

    /// Brings the nested entries for one small or large page up to date. Returns the VMPLs that
    /// have lost something.
    fn refresh(&self, host: &impl Physical, start: u64, size: u64) -> u8 {
        let mut stale = 0;
        for vmpl in 0..VMPL_COUNT {
            for c_bit in [0, C_BIT] {
                stale |= u8::from(self.refresh_alias(host, vmpl, start | c_bit, size)) << vmpl;
            }
        }
        stale
    }

    fn refresh_alias(&self, host: &impl Physical, vmpl: usize, alias: u64, size: u64) -> bool {
        let Some(directory_slot) = self.nested.find(host, vmpl, alias) else {
            return false;
        };
        let (start, private) = (alias & !C_BIT, alias & C_BIT != 0);
        let directory: u64 = host.read(directory_slot);
        let mut stale = false;
        if directory & nested::LARGE != 0 {
            let old = (directory & !nested::LARGE) + start % LARGE_PAGE_SIZE;
            stale = old != self.leaf(start, private, vmpl);
            if stale {
                host.write(directory_slot, &0u64);
            }
        } else if directory != 0 {
            for address in (start..start + size).step_by(PAGE_SIZE as usize) {
                let slot = nested::slot(directory & ADDRESS_MASK, address, 0);
                let new = self.leaf(address, private, vmpl);
                stale |= nested::revokes(host.read(slot), new);
                host.write(slot, &new);
            }
        }
        stale
    }
}
