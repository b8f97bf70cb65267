//! A process's memory: its address spaces, the common region, and the operations on them.

use core::ops::Range;
use core::sync::atomic::AtomicU64;

use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{COMMON_BASE, COMMON_END, MAX_SPACES, ZEROS};

use crate::entry::{Entry, Kind};
use crate::tree::{self, Account, Builder, Change, ROOT, page_of};
use crate::{Access, Fault, Filled, Frame, FrameAddress, FrameList, Protection, Ram, Zeroed};

/// The index of the common region's root, after those of the spaces.
const COMMON: usize = MAX_SPACES;

/// A range of ring 3's pages: aligned, not empty, and within one tree.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    address: u64,
    count: u64,
}

impl Pages {
    pub fn new(address: u64, length: u64) -> Result<Self, Fault> {
        let limit = if address < COMMON_BASE {
            COMMON_BASE
        } else {
            COMMON_END
        };
        let fits = address < limit && (1..=limit - address).contains(&length);
        if fits && (address | length).is_multiple_of(PAGE_SIZE) {
            Ok(Self {
                address,
                count: length / PAGE_SIZE,
            })
        } else {
            Err(Fault::Denied)
        }
    }

    /// The address of each page.
    pub fn addresses(self) -> impl ExactSizeIterator<Item = u64> {
        (0..self.count as usize).map(move |page| self.address + page as u64 * PAGE_SIZE)
    }

    fn within_tree(self) -> Range<u64> {
        page_of(self.address)..page_of(self.address) + self.count
    }
}

/// Where the loaded pages of a zygote's image are found. It owns none of them.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Image {
    root: Entry,
    pages: u64,
}

impl Image {
    pub(crate) fn frame(&self, ram: &dyn Ram, page: u64) -> Result<FrameAddress, Fault> {
        tree::find(ram, self.root, ROOT, page)
            .0
            .frame()
            .ok_or(Fault::NeedImagePage(page))
    }
}

/// The roots of a process's page tables. It holds no pointer, so that it can pass between the
/// monitor and the gate; whoever holds it last calls [`Editor::clear`].
#[derive(Debug)]
#[repr(C)]
pub struct Memory {
    pub(crate) roots: [Entry; MAX_SPACES + 1],
    /// A bit for each space that exists.
    pub(crate) spaces: u64,
    pub(crate) current: u64,
    most_spaces: u64,
    pub(crate) image: Image,
    account: Account,
}

impl Memory {
    /// One empty space, which may own up to `limit` frames.
    pub fn new(image: Image, limit: u64) -> Self {
        Self {
            roots: [Entry::EMPTY; MAX_SPACES + 1],
            spaces: 1,
            current: 0,
            most_spaces: MAX_SPACES as u64,
            image,
            account: Account::new(limit),
        }
    }

    /// A copy-on-write child. This memory must neither change nor be cleared while it lives.
    pub fn child(&self, limit: u64) -> Self {
        Self {
            roots: self.roots.map(Entry::borrowed),
            account: Account::new(limit),
            ..*self
        }
    }

    /// The first `pages` pages of the current space as an image, in which pages put there later
    /// appear too. One page must be there already, so that the root no longer changes.
    pub fn as_image(&self, pages: u64) -> Image {
        Image {
            root: self.root(0),
            pages,
        }
    }

    /// The frames that this memory owns, tables included.
    pub fn owned(&self) -> u64 {
        self.account.owned
    }

    pub fn set_limit(&mut self, limit: u64) {
        self.account.limit = limit;
    }

    /// Lets it and its children make a space only while they have fewer than `most`.
    pub fn limit_spaces(&mut self, most: u64) {
        self.most_spaces = most.min(MAX_SPACES as u64);
    }

    /// How many pages have been copied for it since the last call.
    pub fn take_copied(&mut self) -> u64 {
        core::mem::take(&mut self.account.copied)
    }

    /// Whether, since the last call, an entry has changed that a TLB could hold.
    pub fn take_stale(&mut self) -> bool {
        core::mem::take(&mut self.account.stale) != 0
    }

    /// Entries 0 and 1 of the top-level table under which this memory runs.
    pub fn top_level(&self) -> [u64; 2] {
        [0, COMMON_BASE].map(|address| self.root(address).bits())
    }

    /// The root of the tree that holds `address`.
    fn root(&self, address: u64) -> Entry {
        let root = self.roots.get(self.root_of(address));
        root.copied().unwrap_or(Entry::EMPTY)
    }

    fn root_of(&self, address: u64) -> usize {
        if address < COMMON_BASE {
            self.current as usize
        } else {
            COMMON
        }
    }

    pub(crate) fn find(&self, ram: &dyn Ram, address: u64, access: Access) -> Result<Entry, Fault> {
        let (entry, _) = tree::find(ram, self.root(address), ROOT, page_of(address));
        let allowed = address < COMMON_END && entry.protection().allows(access);
        if allowed {
            Ok(entry)
        } else {
            Err(Fault::Denied)
        }
    }

    /// The frame with the contents of a page that is mapped, or none for zeros.
    fn contents(&self, ram: &dyn Ram, entry: Entry) -> Result<Option<FrameAddress>, Fault> {
        match entry.kind() {
            Kind::Image(page) => self.image.frame(ram, page).map(Some),
            _ => Ok(entry.frame()),
        }
    }

    /// Checks that [`Self::read`] would succeed.
    pub fn check_readable(&self, ram: &dyn Ram, address: u64, length: u64) -> Result<(), Fault> {
        self.visit_readable(ram, address, length, |entry| {
            self.contents(ram, entry).map(drop)
        })
    }

    /// Visits the entry of each page of `length` bytes at `address`, if ring 3 may read them.
    pub(crate) fn visit_readable(
        &self,
        ram: &dyn Ram,
        address: u64,
        length: u64,
        mut visit: impl FnMut(Entry) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (mut at, end) = (address, address.checked_add(length).ok_or(Fault::Denied)?);
        while at < end {
            if at >= COMMON_END {
                return Err(Fault::Denied);
            }
            let next = end.min((at + 1).next_multiple_of(tree::span(1) * PAGE_SIZE));
            let pages = (page_of(at), next.div_ceil(PAGE_SIZE) - at / PAGE_SIZE);
            tree::visit(ram, self.root(at), pages, |entry| {
                match entry.protection().allows(Access::Read) {
                    true => visit(entry),
                    false => Err(Fault::Denied),
                }
            })?;
            at = next;
        }
        Ok(())
    }

    /// Copies out what ring 3 could read at `address`.
    pub fn read(&self, ram: &dyn Ram, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        for (address, part) in pieces(address, bytes.len())? {
            let part = bytes.get_mut(part).ok_or(Fault::Denied)?;
            match self.contents(ram, self.find(ram, address, Access::Read)?)? {
                Some(frame) => ram.read(frame, (address % PAGE_SIZE) as usize, part),
                None => part.fill(0),
            }
        }
        Ok(())
    }

    /// Makes `space` the current one.
    pub fn switch(&mut self, space: u64) -> Result<(), Fault> {
        self.check_space(space)?;
        self.current = space;
        Ok(())
    }

    fn check_space(&self, space: u64) -> Result<(), Fault> {
        let exists = space < MAX_SPACES as u64 && self.spaces >> space & 1 == 1;
        if exists { Ok(()) } else { Err(Fault::Denied) }
    }

    /// Changes this memory with frames from and to `free`.
    pub fn edit<'a>(&'a mut self, ram: &'a dyn Ram, free: &'a mut FrameList) -> Editor<'a> {
        Editor {
            memory: self,
            ram,
            free,
        }
    }
}

/// Splits `length` bytes at `address` by page: each piece's address, and its place in the whole.
pub(crate) fn pieces(
    address: u64,
    length: usize,
) -> Result<impl Iterator<Item = (u64, Range<usize>)>, Fault> {
    address.checked_add(length as u64).ok_or(Fault::Denied)?;
    let mut done = 0;
    Ok(core::iter::from_fn(move || {
        let (start, at) = (done, address + done as u64);
        done = length.min(done + (PAGE_SIZE - at % PAGE_SIZE) as usize);
        (start < length).then_some((at, start..done))
    }))
}

/// Changes a [`Memory`]. An operation that stops with a [`Fault`] may have done part of its work,
/// and does the rest when repeated.
pub struct Editor<'a> {
    pub(crate) memory: &'a mut Memory,
    pub(crate) ram: &'a dyn Ram,
    pub(crate) free: &'a mut FrameList,
}

impl Editor<'_> {
    pub(crate) fn trees(&mut self) -> (Builder<'_>, &mut [Entry]) {
        let Memory { roots, account, .. } = self.memory;
        let (ram, free) = (self.ram, &mut *self.free);
        (Builder { ram, free, account }, roots)
    }

    fn tree_number(&mut self, number: usize) -> Result<(Builder<'_>, &mut Entry), Fault> {
        let (builder, roots) = self.trees();
        Ok((builder, roots.get_mut(number).ok_or(Fault::Denied)?))
    }

    /// The tree that holds `address`.
    pub(crate) fn tree(&mut self, address: u64) -> Result<(Builder<'_>, &mut Entry), Fault> {
        self.tree_number(self.memory.root_of(address))
    }

    fn change(&mut self, pages: Pages, change: Change) -> Result<(), Fault> {
        let (mut builder, root) = self.tree(pages.address)?;
        builder.change(root, ROOT, pages.within_tree(), change)
    }

    /// Replaces the entry of one page by what `make` gives, and frees what it owned.
    fn set_page(
        &mut self,
        address: u64,
        make: impl FnOnce(&mut Builder) -> Result<Entry, Fault>,
    ) -> Result<(), Fault> {
        let (mut builder, root) = self.tree(address)?;
        builder.with_page(root, ROOT, page_of(address), |builder, entry| {
            let new = make(builder)?;
            builder.release(entry, 0);
            *entry = new;
            Ok(())
        })
    }

    /// Maps the image from byte `offset` on, or [`ZEROS`].
    pub fn map(&mut self, pages: Pages, protection: Protection, offset: u64) -> Result<(), Fault> {
        let first = offset / PAGE_SIZE;
        let image_page = if offset == ZEROS {
            None
        } else if offset.is_multiple_of(PAGE_SIZE) && first + pages.count <= self.memory.image.pages
        {
            Some(first as u32)
        } else {
            return Err(Fault::Denied);
        };
        self.change(pages, Change::Replace(Entry::lazy(protection, image_page)))
    }

    pub fn unmap(&mut self, pages: Pages) -> Result<(), Fault> {
        self.change(pages, Change::Replace(Entry::EMPTY))
    }

    pub fn protect(&mut self, pages: Pages, protection: Protection) -> Result<(), Fault> {
        self.change(pages, Change::Protect(protection))
    }

    /// Moves what is mapped in `pages` to `destination`, leaving alone what faces a hole.
    pub fn relocate(&mut self, pages: Pages, destination: u64) -> Result<(), Fault> {
        let length = pages.count * PAGE_SIZE;
        Pages::new(destination, length)?;
        if pages.address.abs_diff(destination) < length {
            return Err(Fault::Denied);
        }
        let mut done = 0;
        while done < length {
            let (from, to) = (pages.address + done, destination + done);
            let (entry, alike) = tree::find(self.ram, self.memory.root(from), ROOT, page_of(from));
            let left = (length - done) / PAGE_SIZE;
            let mut count = alike.min(left);
            if entry.frame().is_some() {
                count = self.move_entries(from, to, left)?;
            } else if entry.kind() != Kind::Empty {
                self.change(Pages { address: to, count }, Change::Replace(entry))?;
                self.unmap(Pages {
                    address: from,
                    count,
                })?;
            }
            done += count * PAGE_SIZE;
        }
        Ok(())
    }

    /// Moves up to `most` pages, as far as one table goes on each side, and says how many.
    fn move_entries(&mut self, from: u64, to: u64, most: u64) -> Result<u64, Fault> {
        let [source, target] = [from, to].map(|address| self.memory.root_of(address));
        let (mut builder, roots) = self.trees();
        let mut own = |root: usize, address| {
            let root = roots.get_mut(root).ok_or(Fault::Denied)?;
            builder.own_pages(root, ROOT, page_of(address))
        };
        // With the tables of both sides owned, no frame can be lost between them.
        let (sources, targets) = (own(source, from)?, own(target, to)?);
        let pairs = sources.iter().zip(targets).take(most as usize);
        for (source, target) in pairs.clone() {
            let moved = Entry::load(source);
            if moved.kind() != Kind::Empty {
                builder.release(&mut Entry::load(target), 0);
                builder.replaces(moved);
                moved.store(target);
                Entry::EMPTY.store(source);
            }
        }
        Ok(pairs.len() as u64)
    }

    /// Serves a page fault: after it, ring 3 can make `access` to the frame that it returns.
    pub fn touch(&mut self, address: u64, access: Access) -> Result<FrameAddress, Fault> {
        let ram = self.ram;
        let entry = self.memory.find(ram, address, access)?;
        let protection = entry.protection();
        match (entry.kind(), self.memory.contents(ram, entry)?) {
            (Kind::Owned(frame), _) => Ok(frame),
            (Kind::Borrowed(frame), _) if access != Access::Write => Ok(frame),
            (_, Some(frame)) if access != Access::Write => {
                self.set_page(address, |_| {
                    Ok(Entry::borrowed_page(ram, frame, protection))
                })?;
                Ok(frame)
            }
            (_, original) => self.fill_page(address, protection, |builder, frame| match original {
                Some(original) => builder.copy(original, frame),
                None => frame.blank(),
            }),
        }
    }

    /// After a write fault at `address`: makes as many of the zero pages after it as the process
    /// has written just before it, within one table. A buffer that is filled in order so takes few
    /// faults, and a sparse one no more memory. It changes only entries that no TLB can hold.
    pub fn touch_ahead(&mut self, address: u64) -> Result<(), Fault> {
        const MOST: usize = 16;
        let ram = self.ram;
        let (mut builder, root) = self.tree(address)?;
        let (page, at) = (page_of(address), tree::index(page_of(address), 0));
        let (before, rest) = builder
            .own_pages(root, ROOT, page - at as u64)?
            .split_at(at);
        let owned = |word: &&AtomicU64| matches!(Entry::load(word).kind(), Kind::Owned(_));
        let run = before.iter().rev().take(MOST).take_while(owned).count();
        for word in rest.iter().skip(1).take(run) {
            let entry = Entry::load(word);
            if entry.kind() != Kind::Zeros || !entry.protection().allows(Access::Write) {
                break;
            }
            Entry::page(ram, builder.allocate()?.blank(), entry.protection())
                .unwritten()
                .store(word);
        }
        Ok(())
    }

    /// After a fault that mapped a page of the image at `address`: maps the image's pages near it
    /// that are loaded, as a read of each would. It changes only entries that no TLB can hold.
    pub fn touch_around(&mut self, address: u64) -> Result<(), Fault> {
        const WINDOW: u64 = 32;
        let (ram, image) = (self.ram, self.memory.image);
        let (mut builder, root) = self.tree(address)?;
        let words = builder.own_pages(root, ROOT, page_of(address) / WINDOW * WINDOW)?;
        for word in words.iter().take(WINDOW as usize) {
            let entry = Entry::load(word);
            if let Kind::Image(page) = entry.kind()
                && let Ok(frame) = image.frame(ram, page)
            {
                Entry::borrowed_page(ram, frame, entry.protection()).store(word);
            }
        }
        Ok(())
    }

    fn fill_page(
        &mut self,
        address: u64,
        protection: Protection,
        fill: impl FnOnce(&mut Builder, Frame<Zeroed>) -> Frame<Filled>,
    ) -> Result<FrameAddress, Fault> {
        let mut made = None;
        self.set_page(address, |builder| {
            let frame = builder.allocate()?;
            let frame = fill(builder, frame);
            made = Some(frame.location());
            Ok(Entry::page(builder.ram, frame, protection))
        })?;
        made.ok_or(Fault::Denied)
    }

    /// Maps new pages that hold `bytes`, padded with zeros. No page is seen before it is full.
    pub fn put(&mut self, address: u64, bytes: &[u8], protection: Protection) -> Result<(), Fault> {
        let pages = Pages::new(address, (bytes.len() as u64).next_multiple_of(PAGE_SIZE))?;
        let ram = self.ram;
        for (address, bytes) in pages.addresses().zip(bytes.chunks(PAGE_SIZE as usize)) {
            let write = |frame| ram.write(frame, 0, bytes);
            self.fill_page(address, protection, |_, frame| frame.fill(write))?;
        }
        Ok(())
    }

    /// Copies `bytes` to where ring 3 could write them.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        for (address, part) in pieces(address, bytes.len())? {
            let frame = self.touch(address, Access::Write)?;
            let part = bytes.get(part).ok_or(Fault::Denied)?;
            self.ram.write(frame, (address % PAGE_SIZE) as usize, part);
        }
        Ok(())
    }

    /// Makes a space, empty or a copy of the current one. None if there are too many.
    pub fn create_space(&mut self, copy: bool) -> Result<Option<u64>, Fault> {
        if u64::from(self.memory.spaces.count_ones()) >= self.memory.most_spaces {
            return Ok(None);
        }
        let space = self.memory.spaces.trailing_ones() as usize;
        let original = if copy {
            self.memory.root(0)
        } else {
            Entry::EMPTY
        };
        let (mut builder, root) = self.tree_number(space)?;
        builder.reserve(tree::count_owned(builder.ram, original, ROOT))?;
        *root = builder.duplicate(original, ROOT)?;
        self.memory.spaces |= 1 << space;
        Ok(Some(space as u64))
    }

    /// Deletes a space other than the current one.
    pub fn delete_space(&mut self, space: u64) -> Result<(), Fault> {
        self.memory.check_space(space)?;
        if space == self.memory.current {
            return Err(Fault::Denied);
        }
        let (mut builder, root) = self.tree_number(space as usize)?;
        builder.release(root, ROOT);
        self.memory.spaces &= !(1 << space);
        Ok(())
    }

    /// Unmaps everything, and so frees every frame that this memory owns.
    pub fn clear(&mut self) {
        let (mut builder, roots) = self.trees();
        for root in roots {
            builder.release(root, ROOT);
        }
    }
}
