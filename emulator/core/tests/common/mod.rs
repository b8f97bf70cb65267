//! Host memory in a map, for tests without a machine.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Range;

use wallet_abi::PAGE_SIZE;
use wallet_emulator_core::host::Physical;
use wallet_emulator_core::memory::Memory;
use wallet_emulator_core::options::{Opt, Options};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const MIB: u64 = 1 << 20;
pub const RAM: [Range<u64>; 2] = [0..16 * MIB, 32 * MIB..48 * MIB];

#[derive(Default)]
pub struct FakeHost {
    pages: RefCell<HashMap<u64, Vec<u8>>>,
    /// The VMPLs that have been flushed.
    pub flushed: Cell<u8>,
}

impl FakeHost {
    /// The bytes lie within one page.
    fn with<T>(&self, address: u64, length: usize, action: impl FnOnce(&mut [u8]) -> T) -> T {
        let mut pages = self.pages.borrow_mut();
        let page = pages
            .entry(address / PAGE_SIZE)
            .or_insert_with(|| vec![0; PAGE_SIZE as usize]);
        action(&mut page[(address % PAGE_SIZE) as usize..][..length])
    }
}

impl Physical for FakeHost {
    fn read<T: FromBytes>(&self, address: u64) -> T {
        self.with(address, size_of::<T>(), |bytes| {
            T::read_from_bytes(bytes).unwrap()
        })
    }

    fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) {
        self.with(address, size_of_val(value), |bytes| {
            bytes.copy_from_slice(value.as_bytes())
        });
    }

    fn zero(&self, address: u64, length: u64) {
        self.with(address, length as usize, |bytes| bytes.fill(0));
    }

    fn flush(&self, vmpls: u8) {
        self.flushed.set(self.flushed.get() | vmpls);
    }
}

pub fn options(list: &[Opt]) -> Options {
    list.iter()
        .fold(Options::default(), |all, &one| all.with(one))
}

pub fn machine(list: &[Opt]) -> (FakeHost, Memory) {
    let memory = Memory::new(&RAM, 64 * MIB..80 * MIB, 96 * MIB..128 * MIB, options(list));
    (FakeHost::default(), memory)
}
