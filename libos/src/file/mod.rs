//! Open files, and the streams among them: devices, pipes, terminals, sockets and the like.

mod counter;
mod device;
mod epoll;
mod line;
mod pipe;
mod table;
mod terminal;
mod watch;

use core::any::Any;

pub use counter::{EventCounter, TimerCounter};
pub use device::{Binding, Device};
pub use epoll::Epoll;
pub use pipe::{Pipe, PipeEnd};
pub use table::{MAX_DESCRIPTORS, Table};
pub use terminal::Terminals;
pub use watch::{ProcessWatch, SignalWatch};

use crate::fs::{Inode, Metadata, Node, Timestamp};
use crate::memory::{Sink, Source};
use crate::prelude::*;

pub const READABLE: u32 = linux::POLLIN | linux::POLLRDNORM;
pub const WRITABLE: u32 = linux::POLLOUT | linux::POLLWRNORM;

/// A file without a position. No method blocks: it gives `EAGAIN` instead.
pub trait Stream: Any {
    fn read(&self, _to: &mut dyn Sink) -> Result<usize> {
        Err(EINVAL)
    }

    fn write(&self, _from: &mut dyn Source) -> Result<usize> {
        Err(EINVAL)
    }

    /// The `POLL*` conditions that hold now.
    fn events(&self) -> u32 {
        READABLE | WRITABLE
    }

    /// A number that changes whenever something happens, for edge-triggered epoll.
    fn changes(&self) -> u64 {
        0
    }

    /// The bytes that a read would give.
    fn available(&self) -> Result<usize> {
        Err(ENOTTY)
    }

    /// Does an `ioctl` that only some streams know.
    fn control(&self, _thread: &Thread, _request: u32, _argument: u64) -> Result {
        Err(ENOTTY)
    }

    /// How long a blocking read or write may wait.
    fn patience(&self, _writing: bool) -> u64 {
        NEVER
    }

    /// One of the `S_IF*`, or 0.
    fn format(&self) -> u32 {
        0
    }
}

pub enum Body {
    Constant(&'static [u8]),
    Text(Vec<u8>),
    /// A file of /proc: its text, which is made anew whenever it is read from the start.
    Report(RefCell<Vec<u8>>, Box<dyn Fn() -> Result<Vec<u8>>>),
    Tmp(Rc<Inode>),
    /// A folder, with what it held when it was last read from the start.
    Folder(RefCell<Vec<(Vec<u8>, Node)>>),
    Stream(Rc<dyn Stream>),
    /// Opened with `O_PATH`.
    Path,
}

/// An open file description, which descriptors share after `dup` or `fork`.
pub struct OpenFile {
    pub node: Option<Node>,
    pub body: Body,
    pub serial: u64,
    /// The access mode and the status flags.
    pub flags: Cell<u32>,
    pub position: Cell<u64>,
}

impl OpenFile {
    pub fn new(kernel: &Kernel, node: Option<Node>, body: Body, flags: u32) -> Rc<Self> {
        let once =
            linux::O_CLOEXEC | linux::O_CREAT | linux::O_EXCL | linux::O_TRUNC | linux::O_NOCTTY;
        Rc::new(Self {
            node,
            body,
            serial: kernel.serial(),
            flags: Cell::new(flags & !once),
            position: Cell::new(0),
        })
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    pub fn can_read(&self) -> bool {
        !self.has(linux::O_WRONLY | linux::O_PATH)
    }

    pub fn can_write(&self) -> bool {
        self.has(linux::O_ACCMODE) && !self.has(linux::O_PATH)
    }

    pub fn stream(&self) -> Option<&dyn Stream> {
        match &self.body {
            Body::Stream(stream) => Some(&**stream),
            _ => None,
        }
    }

    /// The stream, if it is a `T`.
    pub fn downcast<T: Stream>(&self) -> Option<&T> {
        (self.stream()? as &dyn Any).downcast_ref()
    }

    pub fn events(&self) -> u32 {
        self.stream().map_or(READABLE | WRITABLE, Stream::events)
    }

    /// When a read or write that starts now gives up.
    pub fn deadline(&self, kernel: &Kernel, writing: bool) -> u64 {
        match self
            .stream()
            .map_or(NEVER, |stream| stream.patience(writing))
        {
            _ if self.has(linux::O_NONBLOCK) => 0,
            NEVER => NEVER,
            patience => kernel.clock.after(patience),
        }
    }

    pub fn metadata(self: &Rc<Self>) -> Metadata {
        Node::of(self).metadata()
    }

    /// Where a transfer starts: at `offset`, or else at the position.
    fn start(&self, offset: Option<u64>) -> Result<u64> {
        let positioned = self.stream().is_none() || self.downcast::<Device>().is_some();
        ensure(positioned || offset.is_none(), ESPIPE)?;
        Ok(offset.unwrap_or(self.position.get()))
    }

    /// Reads at `offset`, or else at the position, which it then moves.
    pub fn read(&self, to: &mut dyn Sink, offset: Option<u64>) -> Result<usize> {
        ensure(self.can_read(), EBADF)?;
        let start = self.start(offset)?;
        let mut copy = |bytes: &[u8]| to.put(bytes.get(start as usize..).unwrap_or_default());
        let count = match &self.body {
            Body::Constant(bytes) => copy(bytes),
            Body::Text(bytes) => copy(bytes),
            Body::Report(text, make) => {
                if start == 0 || text.borrow().is_empty() {
                    text.replace(make()?);
                }
                copy(&text.borrow())
            }
            Body::Tmp(inode) => inode.content()?.borrow_mut().with(|bytes| copy(bytes)),
            Body::Stream(stream) => return stream.read(to),
            Body::Folder(_) | Body::Path => Err(EISDIR),
        }?;
        if offset.is_none() {
            self.position.set(start + count as u64);
        }
        Ok(count)
    }

    pub fn write(
        &self,
        kernel: &'static Kernel,
        from: &mut dyn Source,
        offset: Option<u64>,
    ) -> Result<usize> {
        ensure(self.can_write(), EBADF)?;
        let start = self.start(offset)?;
        let inode = match &self.body {
            Body::Tmp(inode) => inode,
            Body::Stream(stream) => return stream.write(from),
            _ => return Err(EBADF),
        };
        let mut content = inode.content()?.borrow_mut();
        let start = if self.has(linux::O_APPEND) {
            content.size()
        } else {
            start
        };
        let count = content.write(&kernel.holdings, start, from)?;
        inode.modified(Timestamp::now(kernel));
        if offset.is_none() {
            self.position.set(start + count as u64);
        }
        Ok(count)
    }
}

/// The union of the events whose condition holds.
pub fn events_where<const N: usize>(conditions: [(u32, bool); N]) -> u32 {
    conditions
        .iter()
        .filter(|(_, holds)| *holds)
        .fold(0, |all, (events, _)| all | events)
}
