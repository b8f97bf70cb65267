//! Free frames: on lists, or still together as the guest donated them.

use core::sync::atomic::Ordering::Relaxed;

use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};

use crate::{Frame, FrameAddress, Ram, Zeroed};

/// The ownership of a large page that holds only zeros. It cannot be both broken up and kept:
///
/// ```
/// # use wallet_paging::{Block, FrameList, Ram};
/// fn break_up(ram: &dyn Ram, list: &mut FrameList, block: Block) {
///     list.push_block(ram, block);
/// }
/// ```
///
/// ```compile_fail,E0382
/// # use wallet_paging::{Block, FrameList, Ram};
/// fn break_up(ram: &dyn Ram, list: &mut FrameList, block: Block) -> Block {
///     list.push_block(ram, block);
///     block
/// }
/// ```
#[must_use = "a block that is dropped is lost to the pool"]
pub struct Block(u64);

impl Block {
    pub const FRAMES: u64 = LARGE_PAGE_SIZE / PAGE_SIZE;

    /// Takes the caller's word that it has just made the large page at `address`, which is below
    /// [`crate::FRAME_LIMIT`], its own and zeroed it.
    pub fn conjure_donated(address: u64) -> Self {
        Self(address)
    }

    pub fn address(&self) -> u64 {
        self.0
    }

    /// Takes off `lists` the blocks whose frames are all there, in time linear in the lists.
    /// `counts` is scratch space, and only the first `counts.len()` blocks of memory are found.
    pub fn gather(
        ram: &dyn Ram,
        lists: &mut [FrameList],
        counts: &mut [u16],
        mut found: impl FnMut(Self),
    ) {
        const WHOLE: u16 = Block::FRAMES as u16;
        let block_of = |address: u64| (address / LARGE_PAGE_SIZE) as usize;
        counts.fill(0);
        for address in lists.iter().flat_map(|list| list.addresses(ram)) {
            if let Some(count) = counts.get_mut(block_of(address)) {
                *count += 1;
            }
        }
        if !counts.contains(&WHOLE) {
            return;
        }
        for list in lists {
            let mut old = core::mem::take(list);
            while let Some(frame) = old.pop(ram) {
                match counts.get_mut(block_of(frame.address())) {
                    // Its frames are counted again, so that it is found when the last is off.
                    Some(count @ WHOLE..) => {
                        *count += 1;
                        if *count == 2 * WHOLE {
                            found(Self(frame.address() & !(LARGE_PAGE_SIZE - 1)));
                        }
                    }
                    _ => list.push(ram, frame),
                }
            }
        }
    }
}

/// Free frames, linked through their first word and otherwise zero, so that no process can be
/// handed another's data.
#[derive(Debug, Default)]
#[repr(C)]
pub struct FrameList {
    head: u64,
    tail: u64,
    length: u64,
}

impl FrameList {
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn push(&mut self, ram: &dyn Ram, frame: Frame<Zeroed>) {
        let frame = frame.into_address();
        ram.words(frame)[0].store(self.head, Relaxed);
        if self.length == 0 {
            self.tail = frame.address();
        }
        self.head = frame.address();
        self.length += 1;
    }

    pub fn push_block(&mut self, ram: &dyn Ram, block: Block) {
        for address in (block.0..block.0 + LARGE_PAGE_SIZE).step_by(PAGE_SIZE as usize) {
            self.push(ram, Frame::conjure(FrameAddress::containing(address)));
        }
    }

    pub fn pop(&mut self, ram: &dyn Ram) -> Option<Frame<Zeroed>> {
        self.length = self.length.checked_sub(1)?;
        let frame = FrameAddress::containing(self.head);
        let link = &ram.words(frame)[0];
        self.head = link.load(Relaxed);
        link.store(0, Relaxed);
        Some(Frame::conjure(frame))
    }

    /// Of its frames, which stay on it.
    fn addresses(&self, ram: &dyn Ram) -> impl Iterator<Item = u64> {
        let mut next = self.head;
        (0..self.length).map(move |_| {
            let frame = FrameAddress::containing(next);
            next = ram.words(frame)[0].load(Relaxed);
            frame.address()
        })
    }

    /// Adds all of `other`, in constant time.
    pub fn append(&mut self, ram: &dyn Ram, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            ram.words(FrameAddress::containing(self.tail))[0].store(other.head, Relaxed);
            self.tail = other.tail;
            self.length += other.length;
        }
    }

    /// Takes up to `count` frames.
    pub fn split_off(&mut self, ram: &dyn Ram, count: u64) -> Self {
        let mut taken = Self::default();
        while taken.length < count
            && let Some(frame) = self.pop(ram)
        {
            taken.push(ram, frame);
        }
        taken
    }
}
