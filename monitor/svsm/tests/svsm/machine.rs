//! A model of SEV-SNP memory, with a host that can remap pages between any two instructions.
//!
//! It panics as soon as the SVSM does something unsafe. Its TLBs are the worst case: they keep
//! every permission until they are flushed.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::Range;

use fastrand::Rng;
use wallet_abi::snp::rmp::permission::{NONE, WRITE};
use wallet_abi::snp::vmsa::Vmsa;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_snp::guarded::{Failure, PageSize, Rights};
use wallet_svsm::{Hardware, Page};

const VMPL_OFFSET: usize = offset_of!(Vmsa, vmpl);

/// A page of the host's memory, with its RMP entry.
#[derive(Clone, Default)]
pub struct Frame {
    pub address: u64,
    pub validated: bool,
    pub large: bool,
    pub vmsa: bool,
    pub permissions: [u8; 4],
    /// What some TLB may still allow.
    pub cached: [u8; 4],
    /// It holds a tenant's data.
    pub secret: bool,
    /// Empty for a page of zeros.
    pub bytes: Vec<u8>,
}

impl Frame {
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes.resize(PAGE_SIZE as usize, 0);
        &mut self.bytes
    }

    pub fn is_zero(&self) -> bool {
        !self.secret && self.bytes.iter().all(|&byte| byte == 0)
    }

    fn check(&self) {
        let (trustlet, guest) = (self.cached[1], self.cached[2] | self.cached[3]);
        assert!(
            !self.secret || guest == NONE,
            "the guest can reach a secret"
        );
        assert!(
            trustlet == NONE || guest == NONE,
            "the guest and VMPL-1 share a page"
        );
        if self.vmsa {
            assert_eq!(self.bytes[VMPL_OFFSET], 2, "a VMSA names another VMPL");
            assert_eq!((trustlet | guest) & WRITE, 0, "a VMSA is writable");
        }
    }
}

#[derive(Default)]
pub struct Machine {
    frames: RefCell<Vec<Frame>>,
    /// The nested page tables, and the frames that have ever been at each address.
    mapping: RefCell<HashMap<u64, (usize, Vec<usize>)>>,
    /// The host interferes with these addresses, before one instruction in `odds`.
    hostile: RefCell<Option<(Range<u64>, u32, Rng)>>,
    /// Another vCPU sets a page's VMPL field to 0 right after the SVSM has read it.
    pub racing_guest: Cell<bool>,
}

impl Machine {
    /// Backs 2 MiB with private memory that is not validated.
    pub fn back(&self, start: u64, large: bool) {
        for address in small_pages(start..start + LARGE_PAGE_SIZE) {
            self.assign(address, None);
            self.frame(address).large = large;
        }
    }

    pub fn turn_hostile(&self, range: Range<u64>, odds: u32, rng: Rng) {
        *self.hostile.borrow_mut() = Some((range, odds, rng));
    }

    pub fn frame(&self, address: u64) -> RefMut<'_, Frame> {
        let index = self.mapping.borrow()[&(address - address % PAGE_SIZE)].0;
        RefMut::map(self.frames.borrow_mut(), |frames| &mut frames[index])
    }

    /// Calls `action` on each validated frame of `range`, whether the host maps it now or not.
    pub fn each_copy(&self, range: Range<u64>, mut action: impl FnMut(&mut Frame)) {
        let (mapping, mut frames) = (self.mapping.borrow(), self.frames.borrow_mut());
        for address in small_pages(range) {
            for &index in &mapping[&address].1 {
                let frame = &mut frames[index];
                if frame.validated && frame.address == address {
                    action(frame);
                    frame.check();
                }
            }
        }
    }

    /// RMPUPDATE: puts a new frame at `address`, or the one at `from` with its contents.
    pub fn assign(&self, address: u64, from: Option<u64>) {
        for address in from.into_iter().chain([address]) {
            self.smash(address);
        }
        let (mut mapping, mut frames) = (self.mapping.borrow_mut(), self.frames.borrow_mut());
        let index = from.map_or(frames.len(), |from| mapping[&from].0);
        if index == frames.len() {
            frames.push(Frame::default());
        }
        let Frame { secret, bytes, .. } = std::mem::take(&mut frames[index]);
        frames[index] = Frame {
            address,
            secret,
            bytes,
            ..Frame::default()
        };
        let (current, history) = mapping.entry(address).or_default();
        *current = index;
        if !history.contains(&index) {
            history.push(index);
        }
    }

    /// Maps the frame that was at `address` first.
    pub fn swap_back(&self, address: u64) {
        let mut mapping = self.mapping.borrow_mut();
        let (current, history) = mapping.get_mut(&address).unwrap();
        *current = history[0];
    }

    /// PSMASH.
    fn smash(&self, address: u64) {
        if self.mapping.borrow().contains_key(&address) && self.frame(address).large {
            let start = address - address % LARGE_PAGE_SIZE;
            for address in small_pages(start..start + LARGE_PAGE_SIZE) {
                self.frame(address).large = false;
            }
        }
    }

    fn interfere(&self, address: u64) {
        let address = address - address % PAGE_SIZE;
        let mut hostile = self.hostile.borrow_mut();
        let Some((range, odds, rng)) = hostile.as_mut() else {
            return;
        };
        if !range.contains(&address) || rng.u32(..*odds) != 0 {
            return;
        }
        match rng.u8(..4) {
            0 => self.assign(address, None),
            1 => self.assign(
                address,
                Some(rng.u64(range.clone()) / PAGE_SIZE * PAGE_SIZE),
            ),
            2 => self.swap_back(address),
            _ => self.smash(address),
        }
    }

    /// The frame at `address`, if the RMP lets VMPL-0 use it.
    fn access(&self, address: u64) -> Result<RefMut<'_, Frame>, Failure> {
        let frame = self.frame(address);
        let valid = frame.validated && frame.address == address - address % PAGE_SIZE;
        valid.then_some(frame).ok_or(Failure::Fault)
    }

    /// The checks that PVALIDATE and RMPADJUST share.
    fn find_entry(&self, page: Page) -> Result<(), Failure> {
        self.interfere(page.address());
        if self.frame(page.address()).address != page.address() {
            return Err(Failure::Fault);
        }
        match page.size() {
            PageSize::Small => self.smash(page.address()),
            PageSize::Large if self.frame(page.address()).large => {}
            PageSize::Large => return Err(Failure::SIZE_MISMATCH),
        }
        Ok(())
    }
}

impl Hardware for &Machine {
    fn pvalidate(&self, page: Page, validate: bool) -> Result<(), Failure> {
        self.find_entry(page)?;
        if self.frame(page.address()).validated == validate {
            return Err(Failure::Unchanged);
        }
        if validate {
            self.each_copy(page.range(), |_| panic!("an address was validated twice"));
        }
        for address in small_pages(page.range()) {
            let mut frame = self.frame(address);
            assert_eq!(frame.permissions, [NONE; 4], "rights outlive a validation");
            frame.validated = validate;
        }
        Ok(())
    }

    fn rmpadjust(&self, page: Page, rights: Rights) -> Result<(), Failure> {
        self.find_entry(page)?;
        for address in small_pages(page.range()) {
            let (mut frame, vmpl) = (self.access(address)?, usize::from(rights.vmpl));
            assert!(
                vmpl != 1 || rights.permissions == NONE || frame.is_zero(),
                "not zeroed"
            );
            // The worst guest passes its rights on for as long as it has them.
            frame.permissions[vmpl] = rights.permissions;
            frame.permissions[3] |= frame.permissions[2];
            frame.cached = [0, 1, 2, 3].map(|vmpl| frame.cached[vmpl] | frame.permissions[vmpl]);
            frame.vmsa = rights.vmsa;
            frame.check();
        }
        Ok(())
    }

    fn zero(&self, page: Page) -> Result<(), Failure> {
        self.interfere(page.range().end - 1);
        small_pages(page.range()).try_for_each(|address| {
            let mut frame = self.access(address)?;
            assert_eq!(
                frame.cached, [NONE; 4],
                "another VMPL can write a page being zeroed"
            );
            (frame.secret, frame.bytes) = (false, Vec::new());
            Ok(())
        })
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Failure> {
        self.interfere(address);
        (address..).zip(bytes).try_for_each(|(address, byte)| {
            let (mut frame, offset) = (self.access(address)?, (address % PAGE_SIZE) as usize);
            assert!(!frame.secret, "the SVSM read a secret for the guest");
            *byte = frame.bytes_mut()[offset];
            if self.racing_guest.get() && offset == VMPL_OFFSET && frame.cached[2] & WRITE != 0 {
                frame.bytes_mut()[offset] = 0;
            }
            Ok(())
        })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Failure> {
        self.interfere(address);
        (address..).zip(bytes).try_for_each(|(address, &byte)| {
            let mut frame = self.access(address)?;
            assert_eq!(
                frame.cached[1], NONE,
                "the SVSM wrote to the pool for the guest"
            );
            frame.bytes_mut()[(address % PAGE_SIZE) as usize] = byte;
            frame.check();
            Ok(())
        })
    }

    fn flush_tlbs(&self) {
        for frame in self.frames.borrow_mut().iter_mut() {
            frame.cached = frame.permissions;
        }
    }
}

pub fn small_pages(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(PAGE_SIZE as usize)
}
