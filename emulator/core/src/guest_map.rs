//! The host's choice of which host page backs each guest page.

use alloc::vec::Vec;
use core::ops::Range;

use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

/// The PC's video and ROM area. QEMU's memory there is not plain RAM.
const LEGACY_AREA: Range<u64> = 0xA_0000..0x10_0000;
/// No memory lies above this guest address.
pub const ADDRESS_LIMIT: u64 = 1 << 40;

struct Slot {
    guest: Range<u64>,
    host: u64,
}

/// Guest physical to host physical addresses.
pub struct GuestMap {
    /// The first slot that holds an address decides.
    slots: Vec<Slot>,
    spare: Range<u64>,
}

impl GuestMap {
    /// Backs `ram` by the same host addresses, and whatever is added later by `spare`.
    pub fn new(ram: &[Range<u64>], spare: Range<u64>) -> Self {
        let slots = ram.iter().map(|range| Slot {
            guest: range.clone(),
            host: range.start,
        });
        let mut map = Self {
            slots: slots.collect(),
            spare,
        };
        let host = map
            .take_spare(LARGE_PAGE_SIZE)
            .expect("there is spare memory");
        map.slots.insert(
            0,
            Slot {
                guest: LEGACY_AREA,
                host,
            },
        );
        map
    }

    /// The host address behind a guest address.
    pub fn host_address(&self, guest: u64) -> Option<u64> {
        let slot = self.slots.iter().find(|slot| slot.guest.contains(&guest))?;
        Some(slot.host + (guest - slot.guest.start))
    }

    /// The large host page behind the large guest page around `guest`, if it is one piece.
    pub fn large_host_address(&self, guest: u64) -> Option<u64> {
        let start = guest & !(LARGE_PAGE_SIZE - 1);
        let end = start.checked_add(LARGE_PAGE_SIZE)?;
        let slot = self
            .slots
            .iter()
            .find(|s| s.guest.start < end && start < s.guest.end)?;
        (slot.guest.start <= start && end <= slot.guest.end)
            .then(|| slot.host + (start - slot.guest.start))
    }

    /// Makes sure that the large page around `guest` is backed. `None` if it cannot be.
    pub fn back(&mut self, guest: u64) -> Option<u64> {
        if guest < ADDRESS_LIMIT && self.host_address(guest).is_none() {
            let start = guest & !(LARGE_PAGE_SIZE - 1);
            let host = self.take_spare(LARGE_PAGE_SIZE)?;
            match self.slots.last_mut() {
                Some(last)
                    if last.guest.end == start
                        && last.host + (start - last.guest.start) == host =>
                {
                    last.guest.end += LARGE_PAGE_SIZE;
                }
                _ => self.slots.push(Slot {
                    guest: start..start + LARGE_PAGE_SIZE,
                    host,
                }),
            }
        }
        self.host_address(guest)
    }

    /// Backs one guest page by another host page.
    pub fn redirect(&mut self, guest: u64, host: u64) {
        self.slots.insert(
            0,
            Slot {
                guest: guest..guest + PAGE_SIZE,
                host,
            },
        );
    }

    /// Unused host memory of `size` bytes, aligned to that size.
    pub fn take_spare(&mut self, size: u64) -> Option<u64> {
        let start = self.spare.start.next_multiple_of(size);
        (start + size <= self.spare.end).then(|| {
            self.spare.start = start + size;
            start
        })
    }
}
