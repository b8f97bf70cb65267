//! `mmap` and the calls that change a mapping.

use core::any::Any;

use linux::{MAP_FIXED, MAP_FIXED_NOREPLACE, MREMAP_FIXED, MREMAP_MAYMOVE};
use wallet_libos_pal::{FIRST_INPUT, SPACE_END, prot};

use crate::exchange::Exchange;
use crate::file::{Body, Device};
use crate::fs::Node;
use crate::fs::path::Path;
use crate::memory::{Extent, MAX_SIZE, Memory, Sharing, pages};
use crate::prelude::*;

const PROTECTIONS: u64 = prot::READ | prot::WRITE | prot::EXECUTE;

pub fn mmap(
    t: &Thread,
    address: u64,
    length: u64,
    protection: u64,
    flags: u32,
    fd: i32,
    offset: u64,
) -> Result {
    let shared = match flags & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED | linux::MAP_SHARED_VALIDATE => true,
        _ => return Err(EINVAL),
    };
    ensure(length != 0, EINVAL)?;
    let part = pages(offset, length)?;
    let protection = protection & PROTECTIONS;
    let writes_through = shared && protection & prot::WRITE != 0;
    let fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
    let memory = t.memory();
    let mut file = None;
    if flags & linux::MAP_ANONYMOUS == 0 {
        let open = t.process.files.get(fd)?;
        ensure(
            open.can_read() && (open.can_write() || !writes_through),
            EACCES,
        )?;
        file = Some(open).filter(|open| open.downcast() != Some(&Device::Zero));
    }

    let free_range = || {
        let range = if fixed {
            pages(address, length)?
        } else {
            memory.find_free(address, length)?
        };
        ensure(Memory::is_placeable(&range), ENOMEM)?;
        let replaces = flags & MAP_FIXED_NOREPLACE == 0;
        ensure(replaces || memory.is_free(range.clone()), EEXIST).map(|()| range)
    };

    if shared {
        let holdings = &t.kernel.holdings;
        match file.as_ref().map(|file| &file.body) {
            None if fixed => {
                let range = free_range()?;
                memory.map_shared_zeros(range.clone(), protection);
                return Ok(range.start);
            }
            None => {
                let length = part.end - part.start;
                ensure(length <= MAX_SIZE, ENOMEM)?;
                return memory.map_shared(Rc::new(Extent::new(holdings, length)?), 0..length);
            }
            Some(Body::Tmp(inode)) => {
                let extent = inode
                    .content()?
                    .borrow_mut()
                    .pages(holdings, part.end)
                    .map_err(|_| ENOMEM)?;
                if !fixed {
                    return memory.map_shared(extent, part);
                }
                memory.map_placed(free_range()?, protection, extent, offset)?;
                return Ok(address);
            }
            Some(Body::Stream(stream)) if !fixed && (&**stream as &dyn Any).is::<Exchange>() => {
                let fits = part.start == 0 && part.end <= FIRST_INPUT.end - FIRST_INPUT.start;
                return ensure(fits && protection == prot::READ, EINVAL)
                    .map(|()| FIRST_INPUT.start);
            }
            // Nothing can write to the other files, so sharing them is no different.
            Some(_) => {}
        }
    }

    let range = free_range()?;
    match file {
        Some(file) => {
            Node::of(&file).view(|view| memory.map_file(range.clone(), protection, view, offset))?
        }
        None => memory.map_zeros(range.clone(), protection),
    }
    Ok(range.start)
}

pub fn munmap(t: &Thread, address: u64, length: u64) -> Result {
    ensure(length != 0, EINVAL)?;
    t.memory()
        .unmap(pages(address, length).map_err(|_| EINVAL)?)
        .map(|()| 0)
}

pub fn mprotect(t: &Thread, address: u64, length: u64, protection: u64) -> Result {
    let known = PROTECTIONS | u64::from(linux::PROT_GROWSDOWN);
    ensure(protection & !known == 0, EINVAL)?;
    t.memory()
        .protect(pages(address, length)?, protection & PROTECTIONS)
        .map(|()| 0)
}

pub fn mremap(
    t: &Thread,
    address: u64,
    old_length: u64,
    length: u64,
    flags: u32,
    wanted: u64,
) -> Result {
    let fixed = flags == MREMAP_MAYMOVE | MREMAP_FIXED;
    ensure(
        old_length != 0 && length != 0 && (flags <= MREMAP_MAYMOVE || fixed),
        EINVAL,
    )?;
    let (memory, old) = (t.memory(), pages(address, old_length)?);
    ensure(memory.is_mapped(old.clone()), EFAULT)?;
    let end = pages(address, length)?.end;
    let rest = if end > old.end {
        rest_of_file(t, old.end)?
    } else {
        None
    };
    let start = place(&memory, old.clone(), length, flags, fixed.then_some(wanted))?;
    if let Some((file, protection, offset)) = rest {
        let gained = start + (old.end - address)..start + (end - address);
        file.view(|view| memory.map_file(gained, protection, view, offset))?;
    }
    Ok(start)
}

/// The file, protection and offset with which a private mapping would go on at `end`.
fn rest_of_file(t: &Thread, end: u64) -> Result<Option<(Node, u64, u64)>> {
    let last = t.memory().mappings(end - PAGE_SIZE..end).pop();
    // A shared mapping in the space would gain private pages.
    ensure(
        last.iter()
            .all(|(_, last)| last.sharing == Sharing::Private),
        ENOMEM,
    )?;
    let Some((protection, Some(file))) = last.map(|(_, last)| (last.protection, last.file)) else {
        return Ok(None);
    };
    // A mapping does not hold its file open, so the file must still have its name.
    let node = Path::new(&file.path).find(t, 0).map_err(|_| ENOMEM)?;
    ensure(
        node.format() == linux::S_IFREG && node.id().1 == file.inode,
        ENOMEM,
    )?;
    Ok(Some((node, protection, end.wrapping_add(file.bias))))
}

/// Gives a mapping its new length and perhaps a new address, which is returned.
fn place(memory: &Memory, old: Range<u64>, length: u64, flags: u32, wanted: Option<u64>) -> Result {
    let (address, end) = (old.start, pages(old.start, length)?.end);
    let new = if let Some(wanted) = wanted {
        let new = pages(wanted, length)?;
        let apart = new.end <= old.start || old.end <= new.start;
        ensure(
            apart && address < SPACE_END && Memory::is_placeable(&new),
            EINVAL,
        )?;
        memory.unmap(new.clone())?;
        memory.resize(old.clone(), end.min(old.end))?;
        new
    } else {
        match memory.resize(old.clone(), end) {
            Err(ENOMEM) if flags == MREMAP_MAYMOVE && address < SPACE_END => {
                memory.find_free(0, length)?
            }
            resized => return resized.map(|()| address),
        }
    };
    let kept = end.min(old.end) - address;
    memory.relocate(address..address + kept, new.start);
    memory
        .resize(new.start..new.start + kept, new.end)
        .map(|()| new.start)
}

pub fn madvise(t: &Thread, address: u64, length: u64, advice: u32) -> Result {
    let range = pages(address, length).map_err(|_| EINVAL)?;
    match advice {
        linux::MADV_DONTNEED | linux::MADV_FREE => t.memory().discard(range.clone()),
        // Hints, and `MADV_DONTFORK`, which at worst costs a copy.
        linux::MADV_NORMAL..=linux::MADV_WILLNEED | linux::MADV_DONTFORK..=linux::MADV_DODUMP => {}
        // `MADV_WIPEONFORK` above all: a generator that trusted it would repeat in every trustlet.
        _ => return Err(EINVAL),
    }
    ensure(t.memory().is_mapped(range), ENOMEM).map(|()| 0)
}

/// A shared mapping is the file itself, so there is nothing to write back.
pub fn msync(t: &Thread, address: u64, length: u64) -> Result {
    ensure(t.memory().is_mapped(pages(address, length)?), ENOMEM).map(|()| 0)
}
