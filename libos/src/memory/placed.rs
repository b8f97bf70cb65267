//! Shared mappings at an address of the program's choice.
//!
//! No page has two addresses, but only one program runs at a time. So the pages of such a mapping
//! have their *home* in an extent, where the LibOS reaches them, and are moved to the mapping for
//! as long as its program runs.

use wallet_libos_pal::SPACE_END;

use super::{Extent, Mapping, Memory, READ_WRITE};
use crate::prelude::*;

#[derive(Clone, PartialEq)]
pub enum Sharing {
    Private,
    /// Anonymous pages that no other process has yet. They stay in the space until a `fork`.
    Alone,
    Placed(Home),
}

#[derive(Clone)]
pub struct Home {
    extent: Rc<Extent>,
    /// The address in the extent, less that in the space.
    pub(super) bias: u64,
}

impl PartialEq for Home {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.extent, &other.extent) && self.bias == other.bias
    }
}

impl Home {
    /// The home of the pages from `address` on, at `offset` in `extent`.
    fn new(extent: Rc<Extent>, offset: u64, address: u64) -> Self {
        let bias = (extent.range().start + offset).wrapping_sub(address);
        Self { extent, bias }
    }

    fn of(&self, range: &Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.bias)..range.end.wrapping_add(self.bias)
    }

    fn offset(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias) - self.extent.range().start
    }
}

/// A placed mapping's addresses, protection and home.
type Placed = (Range<u64>, u64, Home);

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

impl Memory {
    /// The placed mappings, cut to `range`.
    fn placed(&self, range: Range<u64>) -> Vec<Placed> {
        if !self.may_have_placed.get() {
            return Vec::new();
        }
        let mappings = self.mappings.borrow();
        let all = mappings.within(range);
        all.filter_map(|(part, mapping)| match &mapping.sharing {
            Sharing::Placed(home) => Some((part, mapping.protection, home.clone())),
            _ => None,
        })
        .collect()
    }

    /// Whether a placed mapping, other than within `spared`, has any of these pages of an extent.
    pub(super) fn has_placed(&self, pages: &Range<u64>, spared: Range<u64>) -> bool {
        [0..spared.start, spared.end..SPACE_END]
            .into_iter()
            .flat_map(|range| self.placed(range))
            .any(|(part, _, home)| overlap(&home.of(&part), pages))
    }

    /// Maps zeros that a child will share. `range` must be placeable, here and in `map_placed`.
    pub fn map_shared_zeros(&self, range: Range<u64>, protection: u64) {
        self.space.map(range.clone(), protection, None);
        self.enter(range, protection, Sharing::Alone);
    }

    /// Maps `extent` from `offset` on, unless this memory has those pages at another address.
    pub fn map_placed(
        &self,
        range: Range<u64>,
        protection: u64,
        extent: Rc<Extent>,
        offset: u64,
    ) -> Result<()> {
        let home = Home::new(extent, offset, range.start);
        let pages = home.of(&range);
        let windows = self.windows.borrow();
        let in_window = windows.iter().any(|window| overlap(&window.range, &pages));
        ensure(
            !in_window && !self.has_placed(&pages, range.clone()),
            EINVAL,
        )?;
        self.space.unmap(range.clone());
        self.enter(range, protection, Sharing::Placed(home));
        self.may_have_placed.set(true);
        Ok(())
    }

    /// Gives a home to the shared pages that a `fork` would otherwise copy.
    pub(super) fn house_shared_zeros(&self) -> Result<()> {
        let alone = |(_, mapping): &(_, Mapping)| mapping.sharing == Sharing::Alone;
        for (part, mapping) in self.mappings(0..SPACE_END).into_iter().filter(alone) {
            let extent = Rc::new(Extent::new(self.space.holdings, part.end - part.start)?);
            self.space.protect(part.clone(), READ_WRITE);
            self.space.surrender(part.clone(), &extent, 0);
            let home = Home::new(extent, 0, part.start);
            self.enter(part, mapping.protection, Sharing::Placed(home));
            self.may_have_placed.set(true);
        }
        Ok(())
    }

    /// Runs `program` in this memory.
    #[inline]
    pub fn host<T>(&self, program: impl FnOnce() -> T) -> T {
        self.space.activate();
        let borrowed = self.may_have_placed.get().then(|| self.borrow_placed());
        let result = program();
        if let Some(placed) = borrowed {
            self.return_placed(placed);
        }
        result
    }

    #[cold]
    fn borrow_placed(&self) -> Vec<Placed> {
        let placed = self.placed(0..SPACE_END);
        self.may_have_placed.set(!placed.is_empty());
        for (part, protection, home) in &placed {
            let offset = home.offset(part.start);
            self.space.borrow(part.clone(), &home.extent, offset);
            if *protection != READ_WRITE {
                self.space.protect(part.clone(), *protection);
            }
        }
        placed
    }

    #[cold]
    fn return_placed(&self, placed: Vec<Placed>) {
        for (part, protection, home) in placed {
            if protection != READ_WRITE {
                self.space.protect(part.clone(), READ_WRITE);
            }
            let offset = home.offset(part.start);
            self.space.surrender(part, &home.extent, offset);
        }
    }

    /// The pieces of the `length` bytes at `address`: where the LibOS finds each, and its place
    /// among those bytes.
    fn pieces(&self, address: u64, length: usize) -> Vec<(u64, Range<usize>)> {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (part, _, home) in self.placed(address..address + length as u64) {
            let [start, end] = [part.start, part.end].map(|at| (at - address) as usize);
            pieces.push((address + done as u64, done..start));
            pieces.push((home.of(&part).start, start..end));
            done = end;
        }
        pieces.push((address + done as u64, done..length));
        pieces
    }

    #[cold]
    pub(super) fn read_pieces(&self, address: u64, bytes: &mut [u8]) {
        for (at, part) in self.pieces(address, bytes.len()) {
            self.space.read(at, &mut bytes[part]);
        }
    }

    #[cold]
    pub(super) fn write_pieces(&self, address: u64, bytes: &[u8]) {
        for (at, part) in self.pieces(address, bytes.len()) {
            self.space.write(at, &bytes[part]);
        }
    }

    /// Where the LibOS finds the byte at `address`. A shared byte is there for every process.
    pub fn home(&self, address: u64) -> u64 {
        let placed = self.placed(address..address.saturating_add(1)).pop();
        placed.map_or(address, |(part, _, home)| home.of(&part).start)
    }
}
