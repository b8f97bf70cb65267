//! The devices in /dev, those included through which a bootstrap gets and answers its request.

use wallet_libos_pal::cpu;

use super::{Body, Stream};
use crate::memory::{Content, Sink, Source};
use crate::prelude::*;
use crate::request::Request;

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Null,
    Zero,
    Full,
    Random,
    /// Standard output and standard error.
    Log,
    /// Opening it seals the zygote.
    Function,
    /// Opening it seals the function snapshot. It holds the input.
    Request,
    Result,
    Error,
    /// The app's storage key, if the function's policy grants storage.
    StorageKey,
    /// Opening it makes an [`Alias`].
    Reseed,
}

impl Device {
    pub fn open(self, kernel: &'static Kernel) -> Result<Body> {
        let outcome = |failed| Outcome {
            kernel,
            failed,
            content: RefCell::default(),
        };
        Ok(match self {
            Self::Function => {
                kernel.request.await_function(&kernel.clock)?;
                Body::Constant(&[])
            }
            Self::Request => Body::Constant(kernel.request.await_input(&kernel.clock)?),
            Self::Result => Body::Stream(Rc::new(outcome(false))),
            Self::Error => Body::Stream(Rc::new(outcome(true))),
            Self::StorageKey => Body::Text(crate::net::storage_key(kernel)?),
            Self::Log => Body::Stream(Rc::new(Log(kernel.request))),
            _ => Body::Stream(Rc::new(self)),
        })
    }
}

impl Stream for Device {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let mut piece = [0; 512];
        let mut done = 0;
        while *self != Self::Null && to.room() != 0 {
            let piece = &mut piece[..to.room().min(512)];
            if *self == Self::Random {
                cpu::fill_random(piece);
            }
            done += to.put(piece)?;
        }
        Ok(done)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        ensure(*self != Self::Full, ENOSPC)?;
        Ok(from.left())
    }
}

/// While this is open, `getpid` gives the thread that opened it an id that was never used.
///
/// OpenSSL reseeds when it sees a new process id. A copy of a snapshot keeps its id, and Node.js
/// has no other way to make OpenSSL reseed.
pub struct Alias(pub u32);

impl Alias {
    pub fn open(thread: &Thread) -> Result<Body> {
        let alias = Rc::new(Self(thread.kernel.task_id()?));
        thread.alias.replace(Rc::downgrade(&alias));
        Ok(Body::Stream(alias))
    }
}

impl Stream for Alias {}

struct Log(&'static Request);

impl Stream for Log {
    fn read(&self, _: &mut dyn Sink) -> Result<usize> {
        Ok(0)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let count = from.left();
        self.0
            .log(&from.take_up_to(wallet_libos_pal::MAX_LOG as usize)?);
        Ok(count)
    }
}

/// The result, or the cause of failure, as written so far.
pub struct Outcome {
    kernel: &'static Kernel,
    failed: bool,
    content: RefCell<Content>,
}

impl Outcome {
    /// Only `close` calls this, so a process that dies halfway through sends no partial result.
    pub fn finish(&self) {
        let request = self.kernel.request;
        self.content
            .borrow_mut()
            .with(|bytes| request.finish(if self.failed { Err(bytes) } else { Ok(bytes) }))
    }
}

impl Stream for Outcome {
    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let mut content = self.content.borrow_mut();
        let end = content.size();
        content.write(&self.kernel.platform, end, from)
    }
}
