//! /dev/wallet/request: a bootstrap reads each request's inputs from it, and writes the answer.
//!
//! docs/libos.md describes the exchange. A small request takes one `read` and one `writev`, and
//! the pages of a data object are moved, or read where they lie, not copied.

use minicbor::data::Tag;
use minicbor::{Decoder, Encoder};
use wallet_libos_pal::{FIRST_INPUT, Input, MAX_PUBLIC, Verdict};

use crate::file::Stream;
use crate::memory::{Extent, Sink, Source};
use crate::prelude::*;

/// RFC 8746's array of bytes, which marks a data object.
const OBJECT: Tag = Tag::new(64);
/// Room for the header and for all that one `write` can hold.
const OUTBOX_SIZE: u64 = 4 << 30;
/// An input of this length stops counting as memory once it has been copied.
const LARGE_INPUT: usize = 1 << 20;

/// What an input is, and where in it the bytes start that the bootstrap gets.
fn classify(item: &[u8]) -> (u8, usize) {
    let mut decoder = Decoder::new(item);
    let kind = if decoder.probe().tag().is_ok_and(|tag| tag == OBJECT) {
        _ = decoder.tag();
        b'o'
    } else {
        b'b'
    };
    match decoder.bytes() {
        Ok(data) if decoder.position() == item.len() => (kind, item.len() - data.len()),
        _ => (b'c', 0),
    }
}

/// An input's place in the list.
fn entry(kind: u8, length: usize) -> [u8; 9] {
    let mut entry = [kind; 9];
    entry[1..].copy_from_slice(&(length as u64).to_le_bytes());
    entry
}

/// What goes before `length` bytes to make them a CBOR item of that kind.
fn header(kind: u8, length: usize) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::new());
    // Writing to a vector cannot fail.
    if kind == b'o' {
        _ = encoder.tag(OBJECT);
    }
    if matches!(kind, b'o' | b'b') {
        _ = encoder.bytes_len(length as u64);
    }
    encoder.into_writer()
}

/// The start of `cause` is for the caller, up to a NUL. Without one in reach, none of it is.
fn failure(cause: &[u8]) -> Verdict {
    let mut start = cause.iter().take(MAX_PUBLIC as usize);
    let public = start.position(|&byte| byte == 0).map_or(0, |end| end + 1);
    Verdict::Failure { public }
}

pub struct Exchange {
    kernel: &'static Kernel,
    /// The inputs that were listed and not yet read, but for a lone object: the platform shows that.
    unread: RefCell<VecDeque<Input>>,
    /// An answer of a page or more lies here, since the platform may take its pages.
    outbox: Extent,
    /// The part of the outbox that is in use.
    filled: RefCell<Option<Range<u64>>>,
    /// The letter of the next write, if that has come ahead of it.
    announced: Cell<Option<u8>>,
}

impl Exchange {
    pub fn open(kernel: &'static Kernel) -> Result<Self> {
        Ok(Self {
            kernel,
            unread: RefCell::default(),
            outbox: Extent::new(&kernel.holdings, OUTBOX_SIZE)?,
            filled: RefCell::default(),
            announced: Cell::default(),
        })
    }

    /// Waits for a request. Gives its one small input whole, or else lists its inputs.
    fn begin(&self, to: &mut dyn Sink) -> Result<usize> {
        let mut inputs = self.kernel.request.take_inputs(self.kernel)?;
        if self.kernel.request.context.get().trial != 0 {
            return to.put(b"t");
        }
        if let [input] = &inputs[..] {
            let (item, (kind, start)) = (input.bytes(), classify(input.bytes()));
            if kind == b'o' {
                let offset = (item[start..].as_ptr() as u64 - FIRST_INPUT.start) as u16;
                let count =
                    to.put(&entry(kind, item.len() - start))? + to.put(&offset.to_le_bytes())?;
                self.kernel.holdings.show(inputs.pop());
                return Ok(count);
            } else if item.len() < to.room() {
                return Ok(to.put(&[0])? + to.put(item)?);
            }
        }
        let mut list = Vec::new();
        for input in &inputs {
            let (kind, start) = classify(input.bytes());
            list.extend(entry(kind, input.bytes().len() - start));
        }
        self.unread.replace(inputs.into());
        to.put(&list)
    }

    /// Puts what is left of `from` in the outbox, as an item of that kind.
    fn fill(&self, kind: u8, from: &mut dyn Source) -> Result<()> {
        let (length, header) = (from.left() as u64, header(kind, from.left()));
        let start = match from.as_buffer() {
            Some(buffer) if kind == b'o' => buffer.move_out(&self.outbox)?,
            _ => {
                let part = PAGE_SIZE..PAGE_SIZE + length;
                self.outbox.with_mut(part, |bytes| from.take(bytes))?;
                PAGE_SIZE
            }
        };
        let first = start - header.len() as u64;
        self.outbox
            .with_mut(first..start, |bytes| bytes.copy_from_slice(&header));
        self.filled.replace(Some(first..start + length));
        Ok(())
    }

    fn empty_outbox(&self) {
        if self.filled.take().is_some() {
            self.outbox.zero_from(0);
        }
    }

    /// Returns after a rehearsal, or with the next request if the function keeps its state.
    fn finish(&self, failed: bool, output: &[u8]) -> Result<()> {
        self.unread.take();
        self.kernel.holdings.show(None);
        let verdict = if failed {
            failure(output)
        } else {
            Verdict::Result
        };
        self.kernel
            .request
            .finish(verdict, output, &self.kernel.clock)?;
        self.kernel.network.relay.reset();
        Ok(())
    }

    fn finish_from_outbox(&self, failed: bool) -> Result<()> {
        let part = self.filled.borrow().clone().ok_or(EINVAL)?;
        self.outbox
            .with_mut(part, |output| self.finish(failed, output))
    }

    fn answer(&self, kind: u8, from: &mut dyn Source) -> Result<()> {
        let (failed, mut output) = (kind == b'e', header(kind, from.left()));
        let (start, length) = (output.len(), output.len() + from.left());
        if length < PAGE_SIZE as usize {
            output.resize(length, 0);
            from.take(&mut output[start..])?;
            return self.finish(failed, &output);
        }
        self.empty_outbox();
        self.fill(kind, from)?;
        self.finish_from_outbox(failed)
    }
}

impl Stream for Exchange {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let listed = self.unread.borrow_mut().pop_front();
        let Some(input) = listed.or_else(|| self.kernel.holdings.show(None)) else {
            return self.begin(to);
        };
        let start = classify(input.bytes()).1;
        let spare = to.room().saturating_sub(input.bytes().len() - start);
        match to.as_buffer() {
            Some(buffer) if spare >= PAGE_SIZE as usize => buffer.move_in(input, start),
            _ => {
                let count = to.put(&input.bytes()[start..]);
                if input.bytes().len() >= LARGE_INPUT {
                    self.kernel.holdings.discard(input);
                }
                count
            }
        }
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let (count, mut verb) = (from.left(), [0]);
        match self.announced.take() {
            Some(letter) => verb[0] = letter,
            None => _ = from.take(&mut verb)?,
        }
        match verb[0] {
            b'+' => {
                from.take(&mut verb)?;
                self.announced.set(Some(verb[0]));
                return Ok(count);
            }
            b'w' => return self.kernel.request.rehearse().map(|()| count),
            b'o' if self.filled.borrow().is_some() => return Err(EEXIST),
            b'o' => return self.fill(b'o', from).map(|()| count),
            b'f' => self.finish_from_outbox(false)?,
            b'i' => self.finish(
                false,
                self.kernel.holdings.show(None).ok_or(EINVAL)?.bytes(),
            )?,
            kind @ (b'c' | b'b' | b'e') => self.answer(kind, from)?,
            _ => return Err(EINVAL),
        }
        self.empty_outbox();
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_has_the_shortest_header_and_is_known_by_it() {
        for (length, size) in [(0, 3), (23, 3), (24, 4), (256, 5), (65_536, 7)] {
            let item = [header(b'o', length), vec![7; length]].concat();
            assert_eq!(classify(&item), (b'o', size));
            assert_eq!(classify(&item[2..]), (b'b', size - 2));
        }
    }

    #[test]
    fn only_a_start_that_ends_within_the_limit_is_public() {
        let most = MAX_PUBLIC as usize;
        for (before, public) in [(0, 1), (5, 6), (most - 1, most), (most, 0)] {
            let cause = [&vec![b'x'; before][..], b"\0private\0"].concat();
            assert!(failure(&cause) == Verdict::Failure { public });
        }
        assert!(failure(b"private") == Verdict::Failure { public: 0 });
    }

    #[test]
    fn anything_else_is_left_to_the_bootstrap() {
        let items: [&[u8]; 5] = [b"", b"\xd8\x40\x01", b"\xd8\x41\x40", b"\x42a", b"\x41ab"];
        assert!(items.iter().all(|item| classify(item) == (b'c', 0)));
    }
}
