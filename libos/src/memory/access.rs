//! Copies to and from a program's memory, which give `EFAULT` unless it has mapped that memory.

use wallet_libos_pal::{COMMON, SPACE_END, prot};

use super::{Memory, Plain};
use crate::prelude::*;

/// The most that one call reads or writes, as in Linux.
const MAX_TRANSFER: u64 = 0x7fff_f000;

impl Memory {
    pub(super) fn check(&self, address: u64, length: usize, write: bool) -> Result<()> {
        let range = address..address.checked_add(length as u64).ok_or(EFAULT)?;
        let needed = if write { prot::WRITE } else { u64::MAX };
        let allowed = if address < SPACE_END {
            self.mappings
                .borrow()
                .covers(range, |mapping| mapping.protection & needed != 0)
        } else {
            self.is_shared(range.clone()) || (!write && self.space.shows(range))
        };
        ensure(allowed, EFAULT)
    }

    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.check(address, bytes.len(), false)?;
            match self.may_have_placed.get() {
                true => self.read_pieces(address, bytes),
                false => self.space.read(address, bytes),
            }
        }
        Ok(())
    }

    pub fn write_bytes(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.check(address, bytes.len(), true)?;
            match self.may_have_placed.get() {
                true => self.write_pieces(address, bytes),
                false => self.space.write(address, bytes),
            }
        }
        Ok(())
    }

    /// The caller bounds `length`.
    pub fn read_bytes(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_into(address, &mut bytes)?;
        Ok(bytes)
    }

    /// A C string, or `too_long` if it has `limit` bytes or more.
    pub fn read_string(&self, mut address: u64, limit: usize, too_long: Errno) -> Result<Vec<u8>> {
        let mut string = Vec::new();
        loop {
            // An aligned piece never runs on into a page that the string does not reach.
            let piece = &mut [0; 256][(address % 256) as usize..];
            self.read_into(address, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            string.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
            ensure(string.len() < limit, too_long)?;
            if end.is_some() {
                return Ok(string);
            }
            address += piece.len() as u64;
        }
    }
}

impl Thread {
    pub fn read<T: Plain>(&self, address: u64) -> Result<T> {
        let mut value = T::zeroed();
        self.memory().read_into(address, value.bytes_mut())?;
        Ok(value)
    }

    /// Element `index` of the array at `address`.
    pub fn read_nth<T: Plain>(&self, address: u64, index: u64) -> Result<T> {
        self.read(address.saturating_add(index * size_of::<T>() as u64))
    }

    /// Nothing if the pointer is null.
    pub fn read_optional<T: Plain>(&self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    /// Gives 0, which is then the result of many calls.
    pub fn write<T: Plain>(&self, address: u64, value: T) -> Result {
        self.memory()
            .write_bytes(address, value.bytes())
            .map(|()| 0)
    }

    pub fn write_nth<T: Plain>(&self, address: u64, index: u64, value: T) -> Result {
        self.write(address.saturating_add(index * size_of::<T>() as u64), value)
    }

    /// Does nothing if the pointer is null.
    pub fn write_optional<T: Plain>(&self, address: u64, value: T) -> Result {
        if address == 0 {
            Ok(0)
        } else {
            self.write(address, value)
        }
    }

    pub fn read_path(&self, address: u64) -> Result<Vec<u8>> {
        self.memory()
            .read_string(address, linux::PATH_MAX as usize, ENAMETOOLONG)
    }
}

/// Where a read puts its bytes.
pub trait Sink {
    fn room(&self) -> usize;
    /// Accepts as much of `bytes` as there is room for, and tells how much.
    fn put(&mut self, bytes: &[u8]) -> Result<usize>;

    fn as_buffer(&self) -> Option<&Buffer> {
        None
    }
}

/// Where a write takes its bytes from.
pub trait Source {
    fn left(&self) -> usize;
    /// Fills as much of `bytes` as it can, and tells how much.
    fn take(&mut self, bytes: &mut [u8]) -> Result<usize>;

    /// Up to `limit` bytes, which stay to be taken.
    fn peek(&self, limit: usize) -> Result<Vec<u8>>;
    /// Drops bytes that were peeked at.
    fn skip(&mut self, count: usize);

    fn as_buffer(&self) -> Option<&Buffer> {
        None
    }

    fn take_up_to(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.left().min(limit)];
        self.take(&mut bytes)?;
        Ok(bytes)
    }
}

impl Source for &[u8] {
    fn peek(&self, limit: usize) -> Result<Vec<u8>> {
        { *self }.take_up_to(limit)
    }

    fn skip(&mut self, count: usize) {
        *self = &self[count..];
    }

    fn left(&self) -> usize {
        self.len()
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        let (head, rest) = self.split_at(self.len().min(bytes.len()));
        bytes[..head.len()].copy_from_slice(head);
        *self = rest;
        Ok(head.len())
    }
}

impl Sink for &mut [u8] {
    fn room(&self) -> usize {
        self.len()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        let count = self.len().min(bytes.len());
        let (head, rest) = core::mem::take(self).split_at_mut(count);
        head.copy_from_slice(&bytes[..count]);
        *self = rest;
        Ok(count)
    }
}

/// The unused rest of a program's buffer, which may be in several parts.
#[derive(Clone)]
pub struct Buffer {
    memory: Rc<Memory>,
    /// Addresses and lengths, last part first.
    parts: Vec<[u64; 2]>,
    left: usize,
}

impl Buffer {
    pub fn new(thread: &Thread, address: u64, length: u64) -> Result<Self> {
        Self::from_parts(thread, vec![[address, length]])
    }

    /// From an array of `struct iovec`.
    pub fn gather(thread: &Thread, array: u64, count: u64) -> Result<Self> {
        ensure(count <= linux::UIO_MAXIOV.into(), EINVAL)?;
        let parts = (0..count).rev().map(|index| thread.read_nth(array, index));
        Self::from_parts(thread, parts.collect::<Result<_>>()?)
    }

    fn from_parts(thread: &Thread, mut parts: Vec<[u64; 2]>) -> Result<Self> {
        let mut total = 0;
        for [_, length] in parts.iter_mut().rev() {
            ensure(*length <= i64::MAX as u64, EINVAL)?;
            *length = (*length).min(MAX_TRANSFER - total);
            total += *length;
        }
        Ok(Self {
            memory: thread.memory(),
            parts,
            left: total as usize,
        })
    }

    /// Fails now if taking the bytes would, so that a bad write changes nothing.
    pub fn check_readable(&self) -> Result<()> {
        let mut parts = self.parts.iter().filter(|[_, length]| *length != 0);
        parts.try_for_each(|&[address, length]| self.memory.check(address, length as usize, false))
    }

    /// Where the rest is, which must be in one part.
    pub(super) fn only_part(&self) -> Result<(&Memory, Range<u64>)> {
        let [address, length] = self.parts.last().copied().unwrap_or_default();
        ensure(length == self.left as u64, EINVAL)?;
        let end = address.checked_add(length).filter(|&end| end <= COMMON.end);
        Ok((&self.memory, address..end.ok_or(EFAULT)?))
    }

    fn advance(
        &mut self,
        wanted: usize,
        mut copy: impl FnMut(&Memory, u64, Range<usize>) -> Result<()>,
    ) -> Result<usize> {
        let mut done = 0;
        while let Some([address, length]) = self.parts.last_mut().filter(|_| done < wanted) {
            let count = (wanted - done).min(*length as usize);
            copy(&self.memory, *address, done..done + count)?;
            *address += count as u64;
            *length -= count as u64;
            if *length == 0 {
                self.parts.pop();
            }
            self.left -= count;
            done += count;
        }
        Ok(done)
    }
}

impl Sink for Buffer {
    fn as_buffer(&self) -> Option<&Buffer> {
        Some(self)
    }

    fn room(&self) -> usize {
        self.left
    }

    fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        self.advance(bytes.len(), |memory, at, part| {
            memory.write_bytes(at, &bytes[part])
        })
    }
}

impl Source for Buffer {
    fn as_buffer(&self) -> Option<&Buffer> {
        Some(self)
    }

    fn peek(&self, limit: usize) -> Result<Vec<u8>> {
        self.clone().take_up_to(limit)
    }

    fn skip(&mut self, count: usize) {
        _ = self.advance(count, |_, _, _| Ok(()));
    }

    fn left(&self) -> usize {
        self.left
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        self.advance(bytes.len(), |memory, at, part| {
            memory.read_into(at, &mut bytes[part])
        })
    }
}
