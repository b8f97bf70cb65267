//! Rolling a child back to its parent while it keeps the frames that its next run will want.
//!
//! Each entry ends up as the parent's, or as one that a fault would have made from the parent's.
//! The CPU's dirty bit only chooses between the two, so nothing that ring 3 wrote outlives this,
//! whatever that bit says.

use core::sync::atomic::AtomicU64;

use crate::entry::{Entry, Kind};
use crate::tree::{Builder, ROOT, span};
use crate::{Access, Editor, FrameAddress, Image, Memory};

impl Editor<'_> {
    /// Makes this memory read as a new child of `parent` would. It goes on owning up to `keep`
    /// frames: fresh copies of the pages that it wrote to since it was last restored, and tables.
    pub fn restore(&mut self, parent: &Memory, mut keep: u64) {
        (self.memory.spaces, self.memory.current) = (parent.spaces, parent.current);
        let (builder, roots) = self.trees();
        let mut restorer = Restorer {
            builder,
            image: parent.image,
            keep: &mut keep,
        };
        for (root, original) in roots.iter_mut().zip(&parent.roots) {
            *root = restorer.restore(*root, original.borrowed(), ROOT);
        }
    }
}

struct Restorer<'a> {
    builder: Builder<'a>,
    image: Image,
    /// How many more frames may be kept.
    keep: &'a mut u64,
}

impl Restorer<'_> {
    /// What takes the place of `entry`, where a new child would have `original`.
    fn restore(&mut self, mut entry: Entry, original: Entry, level: u32) -> Entry {
        let kept = match entry.kind() {
            Kind::Owned(frame) if *self.keep > 0 && original.kind() != Kind::Empty => {
                *self.keep -= 1;
                let kept = match level {
                    0 => self.page(&mut entry, original),
                    _ => self.table(frame, original, level).then_some(entry),
                };
                *self.keep += u64::from(kept.is_none());
                kept
            }
            Kind::Borrowed(_) if level == 0 => self.loaded(original),
            _ => None,
        };
        kept.unwrap_or_else(|| {
            self.builder.release(&mut entry, level);
            original
        })
    }

    /// What a write to `original` would make of it, in the frame that it takes from `entry`.
    fn page(&mut self, entry: &mut Entry, original: Entry) -> Option<Entry> {
        let protection = original.protection();
        (entry.is_written() && protection.allows(Access::Write)).then_some(())?;
        let frame = match original.kind() {
            Kind::Zeros => entry.take_frame()?.zero(self.builder.ram).blank(),
            _ => {
                let contents = self.loaded(original).unwrap_or(original).frame()?;
                self.builder.copy(contents, entry.take_frame()?)
            }
        };
        Some(Entry::page(self.builder.ram, frame, protection).unwritten())
    }

    /// What a read of `original` would make of it, if it is a page of the image that is loaded.
    fn loaded(&self, original: Entry) -> Option<Entry> {
        let Kind::Image(page) = original.kind() else {
            return None;
        };
        let frame = self.image.frame(self.builder.ram, page).ok()?;
        Some(Entry::borrowed_page(
            self.builder.ram,
            frame,
            original.protection(),
        ))
    }

    /// Restores each entry of `table`, and says whether any of them is worth keeping it for.
    fn table(&mut self, table: FrameAddress, original: Entry, level: u32) -> bool {
        let ram = self.builder.ram;
        let mut worth_keeping = false;
        let mut visit = |word: &AtomicU64, original: Entry| {
            let entry = Entry::load(word);
            if entry != original {
                let restored = self.restore(entry, original, level - 1);
                restored.store(word);
                worth_keeping |= restored != original;
            }
        };
        let words = ram.words(table).iter();
        match original.frame() {
            Some(originals) => words
                .zip(ram.words(originals))
                .for_each(|(word, original)| visit(word, Entry::load(original).borrowed())),
            None => words
                .zip(0..)
                .for_each(|(word, at)| visit(word, original.advanced(at * span(level - 1)))),
        }
        worth_keeping
    }
}
