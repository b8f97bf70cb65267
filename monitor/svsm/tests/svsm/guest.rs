//! A guest that has just been started on a [`Machine`], and the calls that it can make.

use std::mem::offset_of;
use std::ops::Range;

use wallet_abi::snp::ghcb::exit;
use wallet_abi::snp::secrets::SecretsPage;
use wallet_abi::snp::svsm::{PageListHeader, core_call, pvalidate_entry, result};
use wallet_abi::snp::vmsa::Vmsa;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_svsm::layout::GUEST_BOOT_VMSA;
use wallet_svsm::parameters::{Firmware, Region};
use wallet_svsm::{Error, Svsm, vmsa};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::machine::{Machine, small_pages};

pub const SECRETS: u64 = 0x1000;
pub const CPUID: u64 = 0x2000;
pub const CALLING_AREA: u64 = 0x3000;
pub const LIST: u64 = 0x4000;
pub const IMAGE: u64 = 0x8000;
/// Memory that starts out not validated. The host backs the last of these with small pages.
pub const ARENA: Range<u64> = LARGE_PAGE_SIZE..4 * LARGE_PAGE_SIZE;
pub const BACKED_SMALL: u64 = ARENA.end - LARGE_PAGE_SIZE;
/// The APIC id of the second vCPU.
pub const OTHER_APIC_ID: u64 = 5;

pub const VALIDATE: u64 = pvalidate_entry::VALIDATE;
pub const RESCIND: u64 = 0;
pub const LARGE: u64 = 1;

pub struct Guest<'a> {
    pub machine: &'a Machine,
    pub svsm: Svsm<&'a Machine>,
}

pub fn firmware() -> Firmware {
    let mut firmware = Firmware {
        image: Region {
            start: IMAGE,
            end: IMAGE + PAGE_SIZE,
        },
        secrets_page: SECRETS,
        cpuid_page: CPUID,
        calling_area: CALLING_AREA,
        ..Firmware::new_zeroed()
    };
    firmware.memory[0] = Region {
        start: SECRETS,
        end: LIST + PAGE_SIZE,
    };
    firmware
}

impl<'a> Guest<'a> {
    pub fn start(machine: &'a Machine) -> Self {
        Self::start_with(machine, &firmware()).unwrap()
    }

    pub fn start_with(machine: &'a Machine, firmware: &Firmware) -> Result<Self, Error> {
        Self::start_sized(machine, firmware, ARENA.end, &[0, OTHER_APIC_ID as u32])
    }

    pub fn start_sized(
        machine: &'a Machine,
        firmware: &Firmware,
        limit: u64,
        apic_ids: &[u32],
    ) -> Result<Self, Error> {
        for start in (0..ARENA.end).step_by(LARGE_PAGE_SIZE as usize) {
            machine.back(start, start != BACKED_SMALL);
        }
        for launched in small_pages(firmware.image.range()).chain([CPUID, GUEST_BOOT_VMSA]) {
            machine.assign(launched, None);
            machine.frame(launched).validated = true;
        }
        let guest = Self {
            machine,
            svsm: Svsm::new(machine, limit, apic_ids),
        };
        guest.poke(firmware.image.start, b"OVMF");
        guest.poke(CPUID, &7u32);
        guest.poke(GUEST_BOOT_VMSA, &vmsa::reset());
        let secrets = SecretsPage {
            vmpck: [[1; 32], [2; 32], [3; 32], [4; 32]],
            ..FromZeros::new_zeroed()
        };
        guest.svsm.prepare_guest(firmware, &secrets).map(|()| guest)
    }

    pub fn poke<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) {
        let mut frame = self.machine.frame(address);
        value
            .write_to_prefix(&mut frame.bytes_mut()[(address % PAGE_SIZE) as usize..])
            .ok()
            .unwrap();
    }

    pub fn peek<T: FromBytes>(&self, address: u64) -> T {
        let mut frame = self.machine.frame(address);
        T::read_from_prefix(&frame.bytes_mut()[(address % PAGE_SIZE) as usize..])
            .ok()
            .unwrap()
            .0
    }

    /// Leaves a VMSA and a calling area as a call does, without entering the SVSM.
    pub fn raise(&self, vmsa: u64, calling_area: u64, [rax, rcx, rdx, r8]: [u64; 4]) {
        self.poke(
            vmsa,
            &Vmsa {
                rax,
                rcx,
                rdx,
                r8,
                guest_exit_code: exit::VMGEXIT,
                ..vmsa::reset()
            },
        );
        self.poke(calling_area, &1u8);
    }

    /// Enters the SVSM on the first vCPU, and returns RAX.
    pub fn enter(&self) -> u64 {
        self.svsm.serve(0, |_| Err(Error::UnsupportedProtocol));
        self.peek(GUEST_BOOT_VMSA + offset_of!(Vmsa, rax) as u64)
    }

    pub fn call(&self, number: u32, rcx: u64, rdx: u64, r8: u64) -> u64 {
        self.raise(GUEST_BOOT_VMSA, CALLING_AREA, [number.into(), rcx, rdx, r8]);
        self.enter()
    }

    pub fn pvalidate(&self, entries: &[u64]) -> u64 {
        self.poke(
            LIST,
            &PageListHeader {
                count: entries.len() as u16,
                next: 0,
                reserved: 0,
            },
        );
        self.poke(LIST + 8, entries);
        self.call(core_call::PVALIDATE, LIST, 0, 0)
    }

    /// Validates what it can of 2 MiB as Linux would: whole, or else page by page.
    pub fn accept(&self, start: u64) {
        if self.pvalidate(&[start | LARGE | VALIDATE]) != result::SUCCESS {
            let flags = VALIDATE | pvalidate_entry::IGNORE_UNCHANGED;
            let entries: Vec<_> = small_pages(start..start + LARGE_PAGE_SIZE)
                .map(|page| page | flags)
                .collect();
            for half in entries.chunks(256) {
                self.pvalidate(half);
            }
        }
    }

    pub fn create_vcpu(&self, vmsa: u64, calling_area: u64) -> u64 {
        self.call(core_call::CREATE_VCPU, vmsa, calling_area, OTHER_APIC_ID)
    }
}
