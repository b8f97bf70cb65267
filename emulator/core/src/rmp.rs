//! The reverse map table: who owns each host page, and what each VMPL may do with it
//! (APM 2, 15.36.3).

use alloc::vec;
use alloc::vec::Vec;

use wallet_abi::snp::rmp::permission;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use zerocopy::{FromBytes, IntoBytes, transmute};

const PAGES_PER_LARGE: usize = (LARGE_PAGE_SIZE / PAGE_SIZE) as usize;

/// The page belongs to the guest. Without this it is shared.
pub const ASSIGNED: u8 = 1 << 0;
pub const VALIDATED: u8 = 1 << 1;
pub const VMSA: u8 = 1 << 2;
/// The entry stands for a whole large page.
pub const LARGE: u8 = 1 << 3;
/// The page is a VMSA that a vCPU is running.
pub const IN_USE: u8 = 1 << 4;
/// The page has not been read since it was validated, so the cache may hold stale lines of it.
pub const UNREAD: u8 = 1 << 5;

/// The state of a host page. The default is a shared page.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Entry {
    guest_page: u32,
    flags: u8,
    /// Of VMPL-1 to VMPL-3.
    permissions: [u8; 3],
}

impl Entry {
    /// A page as RMPUPDATE gives it to the guest: not validated, and for VMPL-0 alone.
    pub fn assigned(guest_address: u64) -> Self {
        let guest_page = u32::try_from(guest_address / PAGE_SIZE).expect("the address is backed");
        Self {
            guest_page,
            flags: ASSIGNED,
            permissions: [permission::NONE; 3],
        }
    }

    /// The only guest address at which the page can be used.
    pub fn guest_address(self) -> u64 {
        u64::from(self.guest_page) * PAGE_SIZE
    }

    /// Whether all of `flags` are set.
    pub fn is(self, flags: u8) -> bool {
        self.flags & flags == flags
    }

    pub fn with(mut self, flag: u8, set: bool) -> Self {
        self.flags = if set {
            self.flags | flag
        } else {
            self.flags & !flag
        };
        self
    }

    pub fn permissions(self, vmpl: usize) -> u8 {
        vmpl.checked_sub(1)
            .map_or(permission::ALL, |index| self.permissions[index])
    }

    /// `vmpl` is not 0, whose permissions are fixed.
    pub fn with_permissions(mut self, vmpl: usize, permissions: u8) -> Self {
        self.permissions[vmpl - 1] = permissions;
        self
    }
}

/// One entry for each small host page. The first entry of a large page can speak for all 512.
pub struct Rmp {
    /// Plain words, because a zeroed vector of them costs nothing until it is used.
    words: Vec<u64>,
}

impl Rmp {
    /// A table for host addresses below `limit`, all shared.
    pub fn new(limit: u64) -> Self {
        Self {
            words: vec![0; (limit.next_multiple_of(LARGE_PAGE_SIZE) / PAGE_SIZE) as usize],
        }
    }

    /// The state of the small page at `host`, also when it is part of a large one.
    pub fn get(&self, host: u64) -> Entry {
        let index = (host / PAGE_SIZE) as usize;
        let within = index % PAGES_PER_LARGE;
        let first: Entry = transmute!(self.words[index - within]);
        if first.is(LARGE) {
            Entry {
                guest_page: first.guest_page + within as u32,
                ..first
            }
        } else {
            transmute!(self.words[index])
        }
    }

    /// Sets a large page if the entry says so. Else sets a small one, and splits a large page
    /// around it as a host does with PSMASH.
    pub fn set(&mut self, host: u64, entry: Entry) {
        if !entry.is(LARGE) {
            self.split(host);
        }
        self.words[(host / PAGE_SIZE) as usize] = transmute!(entry);
    }

    /// Whether the whole large page at `host` is shared.
    pub fn all_shared(&self, host: u64) -> bool {
        let first = (host / PAGE_SIZE) as usize;
        self.words[first..first + PAGES_PER_LARGE]
            .iter()
            .all(|&word| word == 0)
    }

    /// Turns a large page around `host` into small pages in the same state.
    pub fn split(&mut self, host: u64) {
        if self.get(host).is(LARGE) {
            let start = host & !(LARGE_PAGE_SIZE - 1);
            // Backwards, since the first entry speaks for the others until it is replaced.
            for page in (0..PAGES_PER_LARGE as u64)
                .rev()
                .map(|n| start + n * PAGE_SIZE)
            {
                let entry = self.get(page).with(LARGE, false);
                self.words[(page / PAGE_SIZE) as usize] = transmute!(entry);
            }
        }
    }

    /// Every page that belongs to the guest.
    pub fn assigned(&self) -> impl Iterator<Item = Entry> {
        let pages = 0..self.words.len() as u64;
        pages
            .map(|page| self.get(page * PAGE_SIZE))
            .filter(|entry| entry.is(ASSIGNED))
    }
}
