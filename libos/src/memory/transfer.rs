//! Moves the pages of a data object into and out of a program's buffer.
//!
//! Only whole pages can move. The bytes before the first and after the last are copied.

use wallet_libos_pal::Input;

use super::{Buffer, Extent, Memory, READ_WRITE};
use crate::prelude::*;

impl Memory {
    /// The whole pages in `range` if they are plain writable memory, or else an empty range.
    fn movable(&self, range: Range<u64>) -> Range<u64> {
        let pages = range.start.next_multiple_of(PAGE_SIZE)..range.end - range.end % PAGE_SIZE;
        let plain = self.mappings.borrow().covers(pages.clone(), |mapping| {
            mapping.protection == READ_WRITE && mapping.file.is_none() && !mapping.is_placed()
        });
        if plain && !pages.is_empty() {
            pages
        } else {
            range.end..range.end
        }
    }
}

impl Buffer {
    /// Puts the bytes of `input` from `start` on where their offset in the page stays the same,
    /// for which the buffer has a page to spare. Gives the offset of their end.
    pub fn move_in(&self, input: Input, start: usize) -> Result<usize> {
        let (memory, room) = self.only_part()?;
        memory.check(room.start, (room.end - room.start) as usize, true)?;
        let data = &input.bytes()[start..];
        let first = room.start + (data.as_ptr() as u64).wrapping_sub(room.start) % PAGE_SIZE;
        let end = first + data.len() as u64;
        let pages = memory.movable(first..end);
        let head = (pages.start - first) as usize;
        memory.write_bytes(first, &data[..head])?;
        memory.write_bytes(pages.end, &data[(pages.end - first) as usize..])?;
        if !pages.is_empty() {
            memory.space.adopt(input, start + head, pages);
        }
        Ok((end - room.start) as usize)
    }

    /// Puts the bytes in the second page of `extent` on, and gives their offset there. Pages of
    /// zeros replace those that moved, so nothing that still points at them can fault.
    pub fn move_out(&self, extent: &Extent) -> Result<u64> {
        let (memory, data) = self.only_part()?;
        self.check_readable()?;
        let start = PAGE_SIZE + data.start % PAGE_SIZE;
        let offset = |address| start + (address - data.start);
        let pages = memory.movable(data.clone());
        for part in [data.start..pages.start, pages.end..data.end] {
            extent.with_mut(offset(part.start)..offset(part.end), |bytes| {
                memory.read_into(part.start, bytes)
            })?;
        }
        if !pages.is_empty() {
            let to = offset(pages.start);
            memory.space.surrender(pages.clone(), extent, to);
            memory.space.map(pages, READ_WRITE, None);
        }
        Ok(start)
    }
}
