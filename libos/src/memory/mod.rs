//! A process's memory: the mappings in its space, and windows on shared extents.
//!
//! No page has two addresses, so a shared mapping is the address of the file's own extent, and is
//! always readable and writable. `placed` has the dearer kind, whose address the program chooses.

mod access;
mod content;
mod placed;
mod ranges;
mod raw;
mod transfer;

pub use access::{Buffer, Sink, Source};
pub use content::{Content, MAX_SIZE};
pub use placed::Sharing;
pub use ranges::RangeMap;
pub use raw::{Extent, HEAP, Holdings, Plain};
use wallet_libos_pal::{SPACE_END, prot};

use crate::prelude::*;

pub const READ_WRITE: u64 = prot::READ | prot::WRITE;
/// The first thread's stack.
pub const STACK: Range<u64> = SPACE_END - PAGE_SIZE - (8 << 20)..SPACE_END - PAGE_SIZE;
/// Where mappings go unless the program places them. The gap guards the stack.
const AUTOMATIC: Range<u64> = 0x1_0000..STACK.start - (1 << 20);

#[derive(Clone, PartialEq)]
pub struct Mapping {
    pub protection: u64,
    pub file: Option<MappedFile>,
    pub sharing: Sharing,
}

impl Mapping {
    /// Whether its pages are in the space only while the program runs.
    fn is_placed(&self) -> bool {
        matches!(self.sharing, Sharing::Placed(_))
    }
}

/// Offsets are kept less the address, so that splitting a mapping changes nothing.
#[derive(Clone, PartialEq)]
pub struct MappedFile {
    pub path: Rc<[u8]>,
    pub inode: u64,
    pub bias: u64,
    /// The same for the offset in the image, unless the pages were copied from the file.
    image_bias: Option<u64>,
}

/// A file to be mapped privately.
pub struct FileView<'a> {
    pub path: Rc<[u8]>,
    pub inode: u64,
    pub bytes: &'a [u8],
    /// Where it is in the image, if it has pages of its own there.
    pub image_offset: Option<u64>,
}

/// One shared mapping. Those of the same file overlap, so each is counted by itself.
#[derive(Clone)]
struct Window {
    range: Range<u64>,
    extent: Rc<Extent>,
}

pub struct Memory {
    space: raw::Space,
    mappings: RefCell<RangeMap<Mapping>>,
    windows: RefCell<Vec<Window>>,
    /// Spares nearly every program the search for placed mappings.
    may_have_placed: Cell<bool>,
    /// Where the program's heap starts, and its break.
    heap: Cell<(u64, u64)>,
}

/// The pages that hold `length` bytes from the page boundary `start`.
pub fn pages(start: u64, length: u64) -> Result<Range<u64>> {
    ensure(start.is_multiple_of(PAGE_SIZE), EINVAL)?;
    let end = start
        .checked_add(length)
        .and_then(|end| end.checked_next_multiple_of(PAGE_SIZE));
    Ok(start..end.ok_or(ENOMEM)?)
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Memory {
    pub fn empty(holdings: &'static Holdings) -> Result<Self> {
        Ok(Self {
            space: raw::Space::empty(holdings)?,
            mappings: RefCell::new(RangeMap::new()),
            windows: RefCell::default(),
            may_have_placed: Cell::default(),
            heap: Cell::default(),
        })
    }

    pub fn fork(&self) -> Result<Self> {
        self.house_shared_zeros()?;
        Ok(Self {
            space: self.space.duplicate()?,
            mappings: self.mappings.clone(),
            windows: self.windows.clone(),
            may_have_placed: self.may_have_placed.clone(),
            heap: self.heap.clone(),
        })
    }

    /// The mappings in the space, cut to `range`.
    pub fn mappings(&self, range: Range<u64>) -> Vec<(Range<u64>, Mapping)> {
        let mappings = self.mappings.borrow();
        mappings
            .within(range)
            .map(|(part, mapping)| (part, mapping.clone()))
            .collect()
    }

    /// Whether a program may place a mapping there.
    pub fn is_placeable(range: &Range<u64>) -> bool {
        contains(&(AUTOMATIC.start..SPACE_END), range)
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        Self::is_placeable(&range) && self.mappings.borrow().is_free(range)
    }

    fn is_shared(&self, range: Range<u64>) -> bool {
        self.windows
            .borrow()
            .iter()
            .any(|window| contains(&window.range, &range))
    }

    pub fn is_mapped(&self, range: Range<u64>) -> bool {
        self.mappings.borrow().covers(range.clone(), |_| true) || self.is_shared(range)
    }

    /// Free pages for `length` bytes: at `hint` if possible.
    pub fn find_free(&self, hint: u64, length: u64) -> Result<Range<u64>> {
        match pages(hint - hint % PAGE_SIZE, length) {
            Ok(range) if self.is_free(range.clone()) => Ok(range),
            _ => self
                .mappings
                .borrow()
                .find_free(AUTOMATIC, pages(0, length)?.end)
                .ok_or(ENOMEM),
        }
    }

    /// `range` must be placeable, here and in `map_file`.
    pub fn map_zeros(&self, range: Range<u64>, protection: u64) {
        self.space.map(range.clone(), protection, None);
        self.enter(range, protection, Sharing::Private);
    }

    fn enter(&self, range: Range<u64>, protection: u64, sharing: Sharing) {
        let mapping = Mapping {
            protection,
            file: None,
            sharing,
        };
        self.mappings.borrow_mut().insert(range, mapping);
    }

    /// Pages past the end of the file are zeros.
    pub fn map_file(&self, range: Range<u64>, protection: u64, file: &FileView, offset: u64) {
        let bytes = file.bytes.get(offset as usize..).unwrap_or_default();
        let bytes = &bytes[..bytes.len().min((range.end - range.start) as usize)];
        let filled = range.start..range.start + (bytes.len() as u64).next_multiple_of(PAGE_SIZE);
        self.map_zeros(filled.end..range.end, protection);
        let bias = offset.wrapping_sub(range.start);
        if let Some(start) = file.image_offset {
            self.space
                .map(filled.clone(), protection, Some(start.wrapping_add(offset)));
        } else {
            self.space.map(filled.clone(), READ_WRITE, None);
            self.space.write(filled.start, bytes);
            self.space.protect(filled.clone(), protection);
        }
        let file = Some(MappedFile {
            path: file.path.clone(),
            inode: file.inode,
            bias,
            image_bias: file.image_offset.map(|start| start.wrapping_add(bias)),
        });
        let mapping = Mapping {
            protection,
            file,
            sharing: Sharing::Private,
        };
        self.mappings.borrow_mut().insert(filled, mapping);
    }

    /// Opens a window on `part` of an extent, and gives its address.
    pub fn map_shared(&self, extent: Rc<Extent>, part: Range<u64>) -> Result {
        let base = extent.range().start;
        let range = base + part.start..base + part.end;
        ensure(!self.has_placed(&range, 0..0), EINVAL)?;
        self.windows.borrow_mut().push(Window { range, extent });
        Ok(base + part.start)
    }

    pub fn unmap(&self, range: Range<u64>) -> Result<()> {
        if range.start >= SPACE_END {
            self.close_window(range);
            return Ok(());
        }
        ensure(range.end <= SPACE_END, EINVAL)?;
        self.space.unmap(range.clone());
        self.mappings.borrow_mut().remove(range);
        Ok(())
    }

    /// Takes `range` out of the tightest window that holds it.
    fn close_window(&self, range: Range<u64>) -> Option<Rc<Extent>> {
        let mut windows = self.windows.borrow_mut();
        let holding = windows
            .iter()
            .enumerate()
            .filter(|(_, w)| contains(&w.range, &range));
        let (index, _) = holding.min_by_key(|(_, w)| w.range.end - w.range.start)?;
        let Window {
            range: whole,
            extent,
        } = windows.swap_remove(index);
        let rest = [whole.start..range.start, range.end..whole.end];
        for range in rest.into_iter().filter(|range| !range.is_empty()) {
            windows.push(Window {
                range,
                extent: extent.clone(),
            });
        }
        Some(extent)
    }

    pub fn protect(&self, range: Range<u64>, protection: u64) -> Result<()> {
        ensure(self.is_mapped(range.clone()), ENOMEM)?;
        for (part, mapping) in self.mappings(range) {
            if mapping.protection != protection {
                if !mapping.is_placed() {
                    self.space.protect(part.clone(), protection);
                }
                self.mappings.borrow_mut().insert(
                    part,
                    Mapping {
                        protection,
                        ..mapping
                    },
                );
            }
        }
        Ok(())
    }

    /// Gives back the pages of `range`, which then read as when they were mapped. Pages that are
    /// shared or were copied from a file are kept.
    pub fn discard(&self, range: Range<u64>) {
        for (
            part,
            Mapping {
                protection,
                file,
                sharing,
            },
        ) in self.mappings(range)
        {
            let offset = match file.map(|file| file.image_bias) {
                _ if sharing != Sharing::Private => continue,
                Some(None) => continue,
                Some(Some(bias)) => Some(part.start.wrapping_add(bias)),
                None => None,
            };
            self.space.map(part, protection, offset);
        }
    }

    /// Resizes a mapping where it is. What it gains is zeros, unless it is shared.
    pub fn resize(&self, old: Range<u64>, new_end: u64) -> Result<()> {
        if new_end <= old.end {
            return self.unmap(new_end..old.end);
        }
        if old.start >= SPACE_END {
            let extent = self.close_window(old.clone()).ok_or(EFAULT)?;
            let fits = new_end <= extent.range().end && !self.has_placed(&(old.end..new_end), 0..0);
            let range = if fits { old.start..new_end } else { old };
            self.windows.borrow_mut().push(Window { range, extent });
            return ensure(fits, ENOMEM);
        }
        ensure(self.is_free(old.end..new_end), ENOMEM)?;
        let protection = self
            .mappings
            .borrow()
            .get(old.end - 1)
            .ok_or(EFAULT)?
            .1
            .protection;
        self.map_zeros(old.end..new_end, protection);
        Ok(())
    }

    /// Moves mappings of the space to free pages.
    pub fn relocate(&self, old: Range<u64>, to: u64) {
        self.space.relocate(old.clone(), to);
        let shift = to.wrapping_sub(old.start);
        for (part, mut mapping) in self.mappings(old) {
            if let Some(file) = &mut mapping.file {
                file.bias = file.bias.wrapping_sub(shift);
                file.image_bias = file.image_bias.map(|bias| bias.wrapping_sub(shift));
            }
            if let Sharing::Placed(home) = &mut mapping.sharing {
                home.bias = home.bias.wrapping_sub(shift);
            }
            let mut mappings = self.mappings.borrow_mut();
            mappings.remove(part.clone());
            mappings.insert(
                part.start.wrapping_add(shift)..part.end.wrapping_add(shift),
                mapping,
            );
        }
    }

    pub fn start_heap(&self, address: u64) {
        self.heap.set((address, address));
    }

    /// Moves the break if it can, and tells where it is.
    pub fn set_break(&self, wanted: u64) -> u64 {
        let (start, current) = self.heap.get();
        if !(start..SPACE_END).contains(&wanted) {
            return current;
        }
        let [old, new] = [current, wanted].map(|end| end.next_multiple_of(PAGE_SIZE));
        if new > old && self.is_free(old..new) {
            self.map_zeros(old..new, READ_WRITE);
        } else if new > old || self.unmap(new..old).is_err() {
            return current;
        }
        self.heap.set((start, wanted));
        wanted
    }
}
