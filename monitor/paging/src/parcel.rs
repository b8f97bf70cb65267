//! Data objects in transit: pages that have left one process and not yet reached the next.
//!
//! A frame has one owner here as everywhere, so an object has one writer or one reader, never both.

use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{INPUT_STRIDE, Span};

use crate::entry::{Entry, Kind};
use crate::memory::pieces;
use crate::tree::{self, Account, Builder, ROOT, page_of};
use crate::{Access, Editor, Fault, FrameList, Memory, Pages, Protection, Ram};

/// A parcel is a tree of this level, so that one entry maps it into a process.
const LEVEL: u32 = ROOT - 1;
const _: () = assert!(tree::span(LEVEL) * PAGE_SIZE == INPUT_STRIDE);

/// Bytes in read-only pages that hold nothing else. Whoever holds it last calls [`Parcel::clear`].
pub struct Parcel {
    entry: Entry,
    account: Account,
    /// Where the bytes start in the first page.
    start: u64,
    length: u64,
}

impl Default for Parcel {
    fn default() -> Self {
        Self {
            entry: Entry::EMPTY,
            account: Account::new(u64::MAX),
            start: 0,
            length: 0,
        }
    }
}

impl Parcel {
    pub fn length(&self) -> u64 {
        self.length
    }

    /// The frames that it owns, tables included.
    pub fn owned(&self) -> u64 {
        self.account.owned
    }

    pub fn append(
        &mut self,
        ram: &dyn Ram,
        free: &mut FrameList,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        for (at, part) in pieces(self.start + self.length, bytes.len())? {
            let part = bytes.get(part).ok_or(Fault::Denied)?;
            self.extend(ram, free, part.len(), |builder, entry| {
                let write = |frame| ram.write(frame, (at % PAGE_SIZE) as usize, part);
                if let Kind::Owned(frame) = entry.kind() {
                    write(frame);
                    return Ok(entry);
                }
                let frame = builder.allocate()?.fill(write);
                Ok(Entry::page(ram, frame, Protection::READ))
            })?;
        }
        Ok(())
    }

    /// Where its next byte goes, if there is room for one.
    fn end(&self) -> Result<u64, Fault> {
        let end = self.start + self.length;
        (end < INPUT_STRIDE).then_some(end).ok_or(Fault::Denied)
    }

    /// Grows by `length` bytes within one page, whose entry `make` replaces.
    fn extend(
        &mut self,
        ram: &dyn Ram,
        free: &mut FrameList,
        length: usize,
        make: impl FnOnce(&mut Builder, Entry) -> Result<Entry, Fault>,
    ) -> Result<(), Fault> {
        let end = self.end()?;
        let account = &mut self.account;
        let mut builder = Builder { ram, free, account };
        builder.with_page(&mut self.entry, LEVEL, page_of(end), |builder, entry| {
            make(builder, *entry).map(|made| *entry = made)
        })?;
        self.length += length as u64;
        Ok(())
    }

    /// Copies out its bytes from `offset` on.
    pub fn read(&self, ram: &dyn Ram, offset: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        if offset.saturating_add(bytes.len() as u64) > self.length {
            return Err(Fault::Denied);
        }
        for (at, part) in pieces(self.start + offset, bytes.len())? {
            let part = bytes.get_mut(part).ok_or(Fault::Denied)?;
            match tree::find(ram, self.entry, LEVEL, page_of(at)).0.frame() {
                Some(frame) => ram.read(frame, (at % PAGE_SIZE) as usize, part),
                None => part.fill(0),
            }
        }
        Ok(())
    }

    /// Empties it, and frees its frames.
    pub fn clear(&mut self, ram: &dyn Ram, free: &mut FrameList) {
        let Self { entry, account, .. } = &mut core::mem::take(self);
        Builder { ram, free, account }.release(entry, LEVEL);
    }
}

/// Whether the page of `entry` can go into a parcel without a copy.
fn moves(entry: Entry) -> bool {
    matches!(entry.kind(), Kind::Owned(_) | Kind::Zeros) && entry.protection().allows(Access::Read)
}

impl Memory {
    /// Enough frames for [`Editor::hand_over`].
    pub fn frames_to_hand_over(&self, ram: &dyn Ram, span: Span) -> Result<u64, Fault> {
        let tables = span.length / (tree::span(1) * PAGE_SIZE) + 3;
        // The first and the last page may be copied in part.
        let mut frames = tables + 2;
        self.visit_readable(ram, span.address, span.length, |entry| {
            frames += u64::from(!moves(entry));
            Ok(())
        })?;
        Ok(frames)
    }
}

impl Editor<'_> {
    /// Takes the bytes of `span` into the empty `parcel`. The process loses the pages that are
    /// moved, so after a fault this cannot be repeated.
    pub fn hand_over(&mut self, span: Span, parcel: &mut Parcel) -> Result<(), Fault> {
        let ram = self.ram;
        if parcel.length != 0 {
            return Err(Fault::Denied);
        }
        parcel.start = span.address % PAGE_SIZE;
        let end = span.address.checked_add(span.length).ok_or(Fault::Denied)?;
        while parcel.length < span.length {
            let at = span.address + parcel.length;
            let length = (end - at).min(PAGE_SIZE - at % PAGE_SIZE);
            let entry = self.memory.find(ram, at, Access::Read)?;
            // A page that has other bytes beside these is copied: the reader must not see those.
            if length < PAGE_SIZE || !moves(entry) {
                let mut page = [0; PAGE_SIZE as usize];
                let bytes = page.get_mut(..length as usize).ok_or(Fault::Denied)?;
                self.memory.read(ram, at, bytes)?;
                parcel.append(ram, self.free, bytes)?;
            } else if entry.kind() == Kind::Zeros {
                let zeros = entry.with_protection(Protection::READ);
                parcel.extend(ram, self.free, length as usize, |_, _| Ok(zeros))?;
            } else {
                self.move_into(parcel, at, (end - at) / PAGE_SIZE)?;
            }
        }
        Ok(())
    }

    /// Moves the owned page at `address` to the end of `parcel`, and those that follow it while
    /// they can move: up to `most` in all, as far as one table goes on each side.
    fn move_into(&mut self, parcel: &mut Parcel, address: u64, most: u64) -> Result<(), Fault> {
        let page = page_of(parcel.end()?);
        let mut builder = Builder {
            ram: self.ram,
            free: self.free,
            account: &mut parcel.account,
        };
        let table = builder.own_last_table(&mut parcel.entry, LEVEL, page)?;
        let targets = tree::words_from(self.ram.words(table), page);
        // The tables above an owned page are owned, so this needs no frame and succeeds.
        let (mut builder, root) = self.tree(address)?;
        let sources = builder.own_pages(root, ROOT, page_of(address))?;
        builder.replaces(sources.first().map_or(Entry::EMPTY, Entry::load));
        let (mut pages, mut owned) = (0, 0);
        for (source, target) in sources.iter().zip(targets).take(most as usize) {
            let entry = Entry::load(source);
            if !moves(entry) {
                break;
            }
            entry.with_protection(Protection::READ).store(target);
            pages += 1;
            if entry.frame().is_some() {
                Entry::EMPTY.store(source);
                owned += 1;
            }
        }
        builder.account.owned -= owned;
        parcel.account.owned += owned;
        parcel.length += pages * PAGE_SIZE;
        Ok(())
    }

    /// Replaces the [`INPUT_STRIDE`] bytes at `address` by `parcel`, in constant time, and leaves
    /// that empty. Gives the place of its bytes.
    pub fn adopt(&mut self, address: u64, parcel: &mut Parcel) -> Result<Span, Fault> {
        let span = self.graft(address, parcel, |builder| {
            builder.afford(parcel.owned())?;
            builder.account.owned += parcel.owned();
            Ok(parcel.entry)
        })?;
        *parcel = Parcel::default();
        Ok(span)
    }

    /// As [`Self::adopt`], with a copy: each branch of a fan-out gets an object of its own.
    pub fn adopt_copy(&mut self, address: u64, parcel: &Parcel) -> Result<Span, Fault> {
        self.graft(address, parcel, |builder| {
            builder.reserve(parcel.owned())?;
            builder.duplicate(parcel.entry, LEVEL)
        })
    }

    fn graft(
        &mut self,
        address: u64,
        parcel: &Parcel,
        make: impl FnOnce(&mut Builder) -> Result<Entry, Fault>,
    ) -> Result<Span, Fault> {
        Pages::new(address, INPUT_STRIDE)?;
        if !address.is_multiple_of(INPUT_STRIDE) {
            return Err(Fault::Denied);
        }
        let (mut builder, root) = self.tree(address)?;
        let table = builder.own_table(root, ROOT)?;
        let word = tree::word(builder.ram.words(table), page_of(address), LEVEL)?;
        builder.release(&mut Entry::load(word), LEVEL);
        Entry::EMPTY.store(word);
        make(&mut builder)?.store(word);
        Ok(Span {
            address: address + parcel.start,
            length: parcel.length,
        })
    }
}
