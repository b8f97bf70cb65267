//! The guest's buffers. They can only be copied, once and in order, since the guest can change
//! them, and their page lists, from another vCPU at any time.

use alloc::vec;
use alloc::vec::Vec;

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Buffer, MAX_BUFFER, Status};
use wallet_protocol::{Aborted, Sink, Source};
use zerocopy::IntoBytes;

use crate::answer::Halt;
use crate::{Denied, Platform};

pub struct GuestBuffer<'a> {
    platform: &'a dyn Platform,
    buffer: Buffer,
    done: u64,
    /// How many of the bytes written are a record of the journal.
    pub record: u32,
}

impl<'a> GuestBuffer<'a> {
    pub fn new(platform: &'a dyn Platform, buffer: Buffer) -> Result<Self, Halt> {
        let well_formed = buffer.offset < PAGE_SIZE && buffer.pages.is_multiple_of(8);
        if buffer.length > MAX_BUFFER {
            Err(Halt::invalid("a buffer is longer than 1 GiB"))
        } else if buffer.length != 0 && !well_formed {
            Err(Halt::invalid(
                "a buffer's offset or page list is misaligned",
            ))
        } else {
            Ok(Self {
                platform,
                buffer,
                done: 0,
                record: 0,
            })
        }
    }

    /// The bytes read or written so far.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// All the rest of a message, which may have `most` bytes.
    pub fn read_message(&mut self, most: u64) -> Result<Vec<u8>, Halt> {
        if self.remaining() > most {
            return Err(Halt::refused("message refused: it is too long"));
        }
        let mut message = vec![0; self.remaining() as usize];
        self.read(&mut message)?;
        Ok(message)
    }

    pub fn write_answer(&mut self, answer: &[u8]) -> Result<(), Halt> {
        if answer.len() as u64 > self.remaining() {
            return Err(Halt::invalid("the output buffer is too short"));
        }
        Ok(self.write(answer)?)
    }

    /// Pauses a request until the guest brings room for `length` bytes.
    pub fn require_room(&self, length: u64) -> Result<(), Halt> {
        let fits = length <= self.remaining();
        fits.then_some(())
            .ok_or(Halt::paused(Status::NeedBuffer, length))
    }

    /// Passes up to `length` bytes within one page: their address, and how many they are.
    fn advance(&mut self, length: usize) -> Result<(u64, usize), Denied> {
        let at = self.buffer.offset + self.done;
        let slot = self
            .buffer
            .pages
            .checked_add(at / PAGE_SIZE * 8)
            .ok_or(Denied)?;
        let mut page = 0_u64;
        self.platform.read_guest(slot, page.as_mut_bytes())?;
        if length as u64 > self.remaining() || !page.is_multiple_of(PAGE_SIZE) {
            return Err(Denied);
        }
        let length = length.min((PAGE_SIZE - at % PAGE_SIZE) as usize);
        self.done += length as u64;
        Ok((page + at % PAGE_SIZE, length))
    }
}

impl Source for GuestBuffer<'_> {
    fn remaining(&self) -> u64 {
        self.buffer.length - self.done
    }

    fn read(&mut self, mut bytes: &mut [u8]) -> Result<(), Aborted> {
        while !bytes.is_empty() {
            let (address, length) = self.advance(bytes.len()).map_err(|Denied| Aborted)?;
            let part;
            (part, bytes) = bytes.split_at_mut(length);
            self.platform
                .read_guest(address, part)
                .map_err(|Denied| Aborted)?;
        }
        Ok(())
    }
}

impl Sink for GuestBuffer<'_> {
    fn write(&mut self, mut bytes: &[u8]) -> Result<(), Aborted> {
        while !bytes.is_empty() {
            let (address, length) = self.advance(bytes.len()).map_err(|Denied| Aborted)?;
            let part;
            (part, bytes) = bytes.split_at(length);
            self.platform
                .write_guest(address, part)
                .map_err(|Denied| Aborted)?;
        }
        Ok(())
    }
}

/// One source after another.
#[derive(Clone)]
pub struct Joined<A, B>(pub A, pub B);

impl<A: Source, B: Source> Source for Joined<A, B> {
    fn remaining(&self) -> u64 {
        self.0.remaining() + self.1.remaining()
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Aborted> {
        let (first, second) = bytes.split_at_mut(bytes.len().min(self.0.remaining() as usize));
        self.0.read(first)?;
        self.1.read(second)
    }
}

pub fn copy(from: &mut impl Source, length: u64, to: &mut impl Sink) -> Result<(), Aborted> {
    let mut bytes = vec![0; length.min(16 << 10) as usize];
    let step = bytes.len().max(1);
    for done in (0..length as usize).step_by(step) {
        bytes.truncate(length as usize - done);
        from.read(&mut bytes)?;
        to.write(&bytes)?;
    }
    Ok(())
}
