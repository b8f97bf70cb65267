//! Pipes, named or not.

use super::{READABLE, Stream, WRITABLE};
use crate::memory::{Sink, Source};
use crate::prelude::*;

/// A write of up to this many bytes is never split.
const ATOMIC: usize = linux::PIPE_BUF as usize;

pub struct Pipe {
    bytes: RefCell<VecDeque<u8>>,
    pub capacity: Cell<usize>,
    pub readers: Ends,
    pub writers: Ends,
    changes: Cell<u64>,
}

#[derive(Default)]
pub struct Ends {
    pub open: Cell<u64>,
    /// How many there have ever been, by which `open` sees one that came and went.
    pub opened: Cell<u64>,
}

impl Pipe {
    pub fn new() -> Rc<Self> {
        Rc::new(Self {
            bytes: RefCell::default(),
            capacity: Cell::new(64 << 10),
            readers: Ends::default(),
            writers: Ends::default(),
            changes: Cell::new(0),
        })
    }

    /// `mode` is `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn open(self: &Rc<Self>, mode: u32) -> Rc<PipeEnd> {
        let end = PipeEnd {
            pipe: self.clone(),
            reads: mode != linux::O_WRONLY,
            writes: mode != linux::O_RDONLY,
        };
        for ends in end.roles() {
            ends.open.update(|count| count + 1);
            ends.opened.update(|count| count + 1);
        }
        Rc::new(end)
    }

    fn room(&self) -> usize {
        self.capacity
            .get()
            .saturating_sub(self.bytes.borrow().len())
    }

    fn changed(&self) {
        self.changes.update(|changes| changes + 1);
    }
}

pub struct PipeEnd {
    pub pipe: Rc<Pipe>,
    reads: bool,
    writes: bool,
}

impl PipeEnd {
    /// How much a write would take now, if anything.
    pub fn room(&self) -> Result<usize> {
        ensure(self.pipe.readers.open.get() != 0, EPIPE)?;
        ensure(self.pipe.room() != 0, EAGAIN).map(|()| self.pipe.room())
    }

    /// Up to `limit` bytes, which stay to be read.
    pub fn peek(&self, limit: usize) -> Result<Vec<u8>> {
        self.check_readable(limit)?;
        Ok(self
            .pipe
            .bytes
            .borrow()
            .iter()
            .take(limit)
            .copied()
            .collect())
    }

    /// Drops bytes that were peeked at.
    pub fn skip(&self, count: usize) {
        self.pipe.bytes.borrow_mut().drain(..count);
        self.pipe.changed();
    }

    fn check_readable(&self, wanted: usize) -> Result<()> {
        let ended = self.pipe.writers.open.get() == 0;
        ensure(
            !self.pipe.bytes.borrow().is_empty() || wanted == 0 || ended,
            EAGAIN,
        )
    }

    fn roles(&self) -> impl Iterator<Item = &Ends> {
        let reader = self.reads.then_some(&self.pipe.readers);
        reader
            .into_iter()
            .chain(self.writes.then_some(&self.pipe.writers))
    }
}

impl Drop for PipeEnd {
    fn drop(&mut self) {
        self.roles()
            .for_each(|ends| ends.open.update(|count| count - 1));
        if self.pipe.readers.open.get() + self.pipe.writers.open.get() == 0 {
            self.pipe.bytes.take();
        }
        self.pipe.changed();
    }
}

impl Stream for PipeEnd {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        self.check_readable(to.room())?;
        let mut bytes = self.pipe.bytes.borrow_mut();
        let (front, back) = bytes.as_slices();
        let count = to.put(front)? + to.put(back)?;
        bytes.drain(..count);
        self.pipe.changed();
        Ok(count)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        ensure(self.pipe.readers.open.get() != 0 || from.left() == 0, EPIPE)?;
        ensure(self.pipe.room() >= from.left().min(ATOMIC), EAGAIN)?;
        let bytes = from.take_up_to(self.pipe.room())?;
        self.pipe.bytes.borrow_mut().extend(&bytes);
        self.pipe.changed();
        Ok(bytes.len())
    }

    fn events(&self) -> u32 {
        let Pipe {
            readers,
            writers,
            bytes,
            ..
        } = &*self.pipe;
        super::events_where([
            (READABLE, self.reads && !bytes.borrow().is_empty()),
            (
                linux::POLLHUP,
                writers.open.get() == 0 && writers.opened.get() != 0,
            ),
            (WRITABLE, self.writes && self.pipe.room() >= ATOMIC),
            (linux::POLLERR, readers.open.get() == 0),
        ])
    }

    fn changes(&self) -> u64 {
        self.pipe.changes.get()
    }

    fn available(&self) -> Result<usize> {
        Ok(self.pipe.bytes.borrow().len())
    }

    fn format(&self) -> u32 {
        linux::S_IFIFO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_write_is_whole_or_waits() {
        let pipe = Pipe::new();
        let (reader, writer) = (pipe.open(linux::O_RDONLY), pipe.open(linux::O_WRONLY));
        assert_eq!(writer.write(&mut &[1; 70_000][..]), Ok(65_536));
        assert_eq!(reader.read(&mut &mut [0; 10][..]), Ok(10));
        assert_eq!(writer.write(&mut &[2; 11][..]), Err(EAGAIN));
        assert_eq!(writer.write(&mut &[2; 10][..]), Ok(10));
        drop(reader);
        assert_eq!(writer.write(&mut &[3][..]), Err(EPIPE));
    }

    #[test]
    fn the_end_comes_after_the_data() {
        let pipe = Pipe::new();
        let (reader, writer) = (pipe.open(linux::O_RDONLY), pipe.open(linux::O_WRONLY));
        assert_eq!(reader.read(&mut &mut [0; 4][..]), Err(EAGAIN));
        writer.write(&mut &b"ab"[..]).unwrap();
        drop(writer);
        assert_eq!(reader.events(), READABLE | linux::POLLHUP);
        assert_eq!(reader.read(&mut &mut [0; 4][..]), Ok(2));
        assert_eq!(reader.read(&mut &mut [0; 4][..]), Ok(0));
    }
}
