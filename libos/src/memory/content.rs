//! The bytes of a writable file: on the heap while small, in an extent once large or shared.

use super::access::Source;
use super::raw::{Extent, Holdings};
use crate::prelude::*;

/// The longest file or shared mapping.
pub const MAX_SIZE: u64 = 16 << 30;
const MAX_ON_HEAP: u64 = 128 << 10;
/// An extent cannot move while it is mapped, so it starts with room to grow.
const MIN_CAPACITY: u64 = 64 << 20;

pub enum Content {
    Heap(Vec<u8>),
    Pages { extent: Rc<Extent>, size: u64 },
}

impl Default for Content {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Content {
    pub fn size(&self) -> u64 {
        match self {
            Self::Heap(bytes) => bytes.len() as u64,
            Self::Pages { size, .. } => *size,
        }
    }

    pub fn with<T>(&mut self, action: impl FnOnce(&mut [u8]) -> T) -> T {
        match self {
            Self::Heap(bytes) => action(bytes),
            Self::Pages { extent, size } => extent.with_mut(0..*size, action),
        }
    }

    pub fn resize(&mut self, holdings: &'static Holdings, new_size: u64) -> Result<()> {
        if new_size > MAX_ON_HEAP || matches!(self, Self::Pages { .. }) {
            self.pages(holdings, new_size)?;
        }
        match self {
            Self::Heap(bytes) => bytes.resize(new_size as usize, 0),
            Self::Pages { extent, size } => {
                if new_size < *size {
                    extent.zero_from(new_size);
                }
                *size = new_size;
            }
        }
        Ok(())
    }

    pub fn write(
        &mut self,
        holdings: &'static Holdings,
        at: u64,
        from: &mut dyn Source,
    ) -> Result<usize> {
        if from.left() == 0 {
            return Ok(0);
        }
        let end = at.checked_add(from.left() as u64).ok_or(EFBIG)?;
        if end > self.size() {
            self.resize(holdings, end)?;
        }
        self.with(|bytes| from.take(&mut bytes[at as usize..end as usize]))
    }

    /// Moves the content to an extent of at least `needed` bytes, unless it is in one.
    pub fn pages(&mut self, holdings: &'static Holdings, needed: u64) -> Result<Rc<Extent>> {
        ensure(needed <= MAX_SIZE, EFBIG)?;
        if let Self::Pages { extent, .. } = self {
            if needed <= extent.capacity() {
                return Ok(extent.clone());
            }
            ensure(Rc::strong_count(extent) == 1, ENOSPC)?;
        }
        let capacity = (4 * needed)
            .next_power_of_two()
            .clamp(MIN_CAPACITY, MAX_SIZE);
        let larger = Rc::new(Extent::new(holdings, capacity).map_err(|_| ENOSPC)?);
        let size = self.size();
        match self {
            Self::Heap(bytes) => larger.with_mut(0..size, |pages| pages.copy_from_slice(bytes)),
            Self::Pages { extent, .. } => extent.move_into(&larger),
        }
        *self = Self::Pages {
            extent: larger.clone(),
            size,
        };
        Ok(larger)
    }
}
