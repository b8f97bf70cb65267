//! The devices in /dev, those included through which a bootstrap gets and answers its request.

use wallet_libos_pal::{cpu, io::Kind};

use super::{Body, Stream};
use crate::exchange::Exchange;
use crate::memory::{Sink, Source};
use crate::net;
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
    /// Opening it makes an [`Exchange`].
    Request,
    /// Each read gives the request's id and its caller's name.
    Context,
    /// Opening it makes a [`net::RawRelay`].
    Relay,
    /// The app's storage keys, if the function's policy grants storage.
    StorageKey,
    /// Keys of the function's sealed state.
    StateKey(Binding),
    /// Opening it makes a [`Citations`].
    Cite,
    /// Opening it makes an [`Alias`].
    Reseed,
}

/// What the keys of sealed state follow, as [`Kind::StateKey`] numbers it.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    Code = 0,
    Name = 1,
    EarlierCode = 2,
}

impl Device {
    pub fn open(self, kernel: &'static Kernel) -> Result<Body> {
        Ok(match self {
            Self::Function => {
                kernel.request.await_function(&kernel.clock)?;
                Body::Constant(&[])
            }
            Self::Request => Body::Stream(Rc::new(Exchange::open(kernel)?)),
            Self::Context => Body::Stream(Rc::new(Context(kernel.request))),
            Self::Relay => Body::Stream(Rc::new(net::RawRelay::new(kernel))),
            Self::StorageKey => Body::Text(net::key(kernel, Kind::StorageKey, 0)?),
            Self::StateKey(binding) => {
                Body::Text(net::key(kernel, Kind::StateKey, binding as u64)?)
            }
            Self::Cite => Body::Stream(Rc::new(Citations(kernel))),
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

struct Context(&'static Request);

impl Stream for Context {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let context = self.0.context.get();
        let name = context.caller.split(|&byte| byte == 0).next();
        Ok(to.put(&context.request)? + to.put(name.unwrap_or_default())?)
    }
}

/// Each write is one entry for the receipt's list of the stored objects that were read.
struct Citations(&'static Kernel);

impl Stream for Citations {
    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        const LENGTH: usize = 48;
        ensure(from.left() == LENGTH, EINVAL)?;
        net::cite(self.0, &from.take_up_to(LENGTH)?)?;
        Ok(LENGTH)
    }
}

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
