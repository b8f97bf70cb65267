//! Walking and changing one tree of page tables. Its root entry spans 512 GiB.

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use wallet_abi::PAGE_SIZE;

use crate::entry::{Entry, Kind};
use crate::{Fault, Filled, Frame, FrameAddress, FrameList, Protection, Ram, Words, Zeroed};

/// The level of a root entry. Entries of level 0 are pages.
pub const ROOT: u32 = 3;

/// The pages that an entry of `level` spans.
pub const fn span(level: u32) -> u64 {
    1 << (9 * level)
}

pub fn index(page: u64, level: u32) -> usize {
    (page / span(level) % 512) as usize
}

/// The entry of `table`, whose entries are of `level`, that spans `page`.
pub fn word(table: &Words, page: u64, level: u32) -> Result<&AtomicU64, Fault> {
    table.get(index(page, level)).ok_or(Fault::Denied)
}

/// The entries of a last table, from that of `page` on.
pub fn words_from(table: &Words, page: u64) -> &[AtomicU64] {
    table.get(index(page, 0)..).unwrap_or_default()
}

/// The entry for `page` as the tree's owner sees it, and the pages from there on that are alike.
pub fn find(ram: &dyn Ram, entry: Entry, level: u32, page: u64) -> (Entry, u64) {
    descend(ram, entry, 1..level + 1, page)
}

/// As [`find`], through the entries of `levels` only.
fn descend(ram: &dyn Ram, mut entry: Entry, levels: Range<u32>, page: u64) -> (Entry, u64) {
    for level in levels.rev() {
        let within = page % span(level);
        let child =
            |table| word(ram.words(table), page, level - 1).map_or(Entry::EMPTY, Entry::load);
        entry = match entry.kind() {
            Kind::Owned(table) => child(table),
            Kind::Borrowed(table) => child(table).borrowed(),
            _ => return (entry.advanced(within), span(level) - within),
        };
    }
    (entry, 1)
}

/// Visits what [`find`] gives for `count` pages from `page` on, which lie in one table.
pub fn visit(
    ram: &dyn Ram,
    root: Entry,
    (page, count): (u64, u64),
    mut visit: impl FnMut(Entry) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let (table, _) = descend(ram, root, 2..ROOT + 1, page);
    let entries = |frame| {
        let words = words_from(ram.words(frame), page).get(..count as usize);
        Ok(words.ok_or(Fault::Denied)?.iter().map(Entry::load))
    };
    match table.kind() {
        Kind::Owned(frame) => entries(frame)?.try_for_each(visit),
        Kind::Borrowed(frame) => entries(frame)?.map(Entry::borrowed).try_for_each(visit),
        _ => {
            let (first, _) = find(ram, root, ROOT, page);
            (0..count).try_for_each(|number| visit(first.advanced(number)))
        }
    }
}

/// The frames that `entry` owns, itself included.
pub fn count_owned(ram: &dyn Ram, entry: Entry, level: u32) -> u64 {
    match entry.kind() {
        Kind::Owned(table) if level > 0 => {
            let children = ram.words(table).iter().map(Entry::load);
            1 + children
                .map(|child| count_owned(ram, child, level - 1))
                .sum::<u64>()
        }
        Kind::Owned(_) => 1,
        _ => 0,
    }
}

/// How many frames a process owns, tables included, and may own.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Account {
    pub owned: u64,
    pub limit: u64,
    /// Pages copied since it was last asked.
    pub copied: u64,
    /// Not 0 if an entry that was present has changed since it was last asked.
    pub stale: u64,
}

impl Account {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }
}

/// What to do to a range of pages.
#[derive(Clone, Copy)]
pub enum Change {
    /// Free what is there, and put in this entry, which is not present.
    Replace(Entry),
    Protect(Protection),
}

/// Changes trees on one process's account. A change that fails leaves the tree whole.
pub struct Builder<'a> {
    pub ram: &'a dyn Ram,
    pub free: &'a mut FrameList,
    pub account: &'a mut Account,
}

impl<'a> Builder<'a> {
    /// Checks that the process may own `count` more frames.
    pub fn afford(&self, count: u64) -> Result<(), Fault> {
        let within = self.account.owned + count <= self.account.limit;
        within.then_some(()).ok_or(Fault::OverLimit)
    }

    /// Checks that the next `count` allocations will succeed.
    pub fn reserve(&self, count: u64) -> Result<(), Fault> {
        self.afford(count)?;
        let enough = self.free.len() >= count;
        enough.then_some(()).ok_or(Fault::NeedFrames(count))
    }

    pub fn copy<State>(&mut self, from: FrameAddress, to: Frame<State>) -> Frame<Filled> {
        self.account.copied += 1;
        to.copy_from(self.ram, from)
    }

    pub fn allocate(&mut self) -> Result<Frame<Zeroed>, Fault> {
        self.reserve(1)?;
        let frame = self.free.pop(self.ram).ok_or(Fault::NeedFrames(1))?;
        self.account.owned += 1;
        Ok(frame)
    }

    /// Notes that `entry` is about to change. A TLB holds nothing of one that is not present.
    pub fn replaces(&mut self, entry: Entry) {
        self.account.stale |= u64::from(entry.frame().is_some());
    }

    /// Frees all that `entry` owns, and empties it.
    pub fn release(&mut self, entry: &mut Entry, level: u32) {
        self.replaces(*entry);
        if let (Kind::Owned(table), 1..) = (entry.kind(), level) {
            for mut child in self.ram.words(table).iter().map(Entry::load) {
                if let Kind::Owned(_) = child.kind() {
                    self.release(&mut child, level - 1);
                }
            }
        }
        if let Some(frame) = entry.take_frame() {
            self.free.push(self.ram, frame.zero(self.ram));
            self.account.owned -= 1;
        }
    }

    /// Makes `entry` an owned table that maps what it mapped before.
    pub fn own_table(&mut self, entry: &mut Entry, level: u32) -> Result<FrameAddress, Fault> {
        if let Kind::Owned(table) = entry.kind() {
            return Ok(table);
        }
        let frame = self.allocate()?;
        let frame = frame.fill(|table| self.spread(*entry, level, table));
        let table = frame.location();
        self.replaces(*entry);
        *entry = Entry::table(self.ram, frame);
        Ok(table)
    }

    /// Makes the empty `table` map what `entry` does, which owns nothing.
    fn spread(&self, entry: Entry, level: u32, table: FrameAddress) {
        let (kind, words) = (entry.kind(), self.ram.words(table));
        if let Kind::Borrowed(original) = kind {
            for (word, original) in words.iter().zip(self.ram.words(original)) {
                Entry::load(original).borrowed().store(word);
            }
        } else if kind != Kind::Empty {
            for (word, number) in words.iter().zip(0..) {
                entry.advanced(number * span(level - 1)).store(word);
            }
        }
    }

    /// Owns the tables down to `page`, and gives the last. Each entry is stored only once what it
    /// points to is complete.
    pub fn own_last_table(
        &mut self,
        entry: &mut Entry,
        level: u32,
        page: u64,
    ) -> Result<FrameAddress, Fault> {
        let table = self.own_table(entry, level)?;
        if level == 1 {
            return Ok(table);
        }
        let word = word(self.ram.words(table), page, level - 1)?;
        let mut child = Entry::load(word);
        let result = self.own_last_table(&mut child, level - 1, page);
        child.store(word);
        result
    }

    /// As [`Self::own_last_table`], but gives its entries from that page's on.
    pub fn own_pages(
        &mut self,
        entry: &mut Entry,
        level: u32,
        page: u64,
    ) -> Result<&'a [AtomicU64], Fault> {
        let table = self.own_last_table(entry, level, page)?;
        Ok(words_from(self.ram.words(table), page))
    }

    /// Owns the tables down to `page`, and lets `change` have its entry.
    pub fn with_page<T>(
        &mut self,
        entry: &mut Entry,
        level: u32,
        page: u64,
        change: impl FnOnce(&mut Self, &mut Entry) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let table = self.own_last_table(entry, level, page)?;
        let word = word(self.ram.words(table), page, 0)?;
        let mut entry = Entry::load(word);
        let result = change(self, &mut entry);
        entry.store(word);
        result
    }

    /// Applies `change` to `pages`, which are not empty and count from the start of `entry`.
    pub fn change(
        &mut self,
        entry: &mut Entry,
        level: u32,
        pages: Range<u64>,
        change: Change,
    ) -> Result<(), Fault> {
        let whole = pages == (0..span(level));
        match (change, entry.kind()) {
            (Change::Protect(_), Kind::Empty) => {}
            (Change::Replace(new), Kind::Empty) if new.kind() == Kind::Empty => {}
            (Change::Replace(new), _) if whole => {
                self.release(entry, level);
                *entry = new;
            }
            (Change::Protect(protection), _)
                if whole && (level == 0 || entry.frame().is_none()) =>
            {
                self.replaces(*entry);
                *entry = entry.with_protection(protection);
            }
            _ => return self.change_children(entry, level, pages, change),
        }
        Ok(())
    }

    fn change_children(
        &mut self,
        entry: &mut Entry,
        level: u32,
        pages: Range<u64>,
        change: Change,
    ) -> Result<(), Fault> {
        let table = self.own_table(entry, level)?;
        let step = span(level - 1);
        for number in pages.start / step..pages.end.div_ceil(step) {
            let base = number * step;
            let (start, end) = (pages.start.max(base), pages.end.min(base + step));
            let change = match change {
                Change::Replace(new) => Change::Replace(new.advanced(start - pages.start)),
                protect => protect,
            };
            let word = word(self.ram.words(table), base, level - 1)?;
            let mut child = Entry::load(word);
            let result = self.change(&mut child, level - 1, start - base..end - base, change);
            child.store(word);
            result?;
        }
        Ok(())
    }

    /// A tree with its own copy of all that `entry` owns. Reserve [`count_owned`] frames first.
    pub fn duplicate(&mut self, entry: Entry, level: u32) -> Result<Entry, Fault> {
        let Kind::Owned(original) = entry.kind() else {
            return Ok(entry);
        };
        let frame = self.allocate()?;
        if level == 0 {
            let frame = self.copy(original, frame);
            return Ok(Entry::page(self.ram, frame, entry.protection()));
        }
        let frame = frame.blank();
        let words = self.ram.words(frame.location());
        for (word, original) in words.iter().zip(self.ram.words(original)) {
            self.duplicate(Entry::load(original), level - 1)?
                .store(word);
        }
        Ok(Entry::table(self.ram, frame))
    }
}

/// The page that holds `address`, counted from the start of its tree.
pub fn page_of(address: u64) -> u64 {
    address / PAGE_SIZE % span(ROOT)
}
