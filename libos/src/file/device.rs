//! The devices in /dev, those included through which a bootstrap gets and answers its request.

use wallet_libos_pal::{cpu, io::Kind};

use super::{Body, Stream};
use crate::exchange::Exchange;
use crate::memory::{Sink, Source};
use crate::net;
use crate::prelude::*;
use crate::request::Request;
use crate::snapshot;

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Null,
    Zero,
    Full,
    Random,
    /// As [`Self::Random`], but in a Gramine zygote it is Gramine's own, which is not watched.
    Urandom,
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
    /// Opening it makes a [`snapshot::Control`].
    Snapshot,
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
                kernel.request.await_function(kernel)?;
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
            Self::Urandom if kernel.gramine.is_on() => Body::Stream(Rc::new(Self::Random)),
            Self::Random | Self::Urandom => Body::Stream(Rc::new(Random(kernel))),
            Self::Snapshot => Body::Stream(Rc::new(snapshot::Control(kernel))),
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

/// /dev/random and /dev/urandom.
struct Random(&'static Kernel);

impl Stream for Random {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let reader = self.0.scheduler.current();
        self.0.snapshot.watch.draw(&reader, to.room() as u64, 0);
        Device::Random.read(to)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        Device::Random.write(from)
    }
}

struct Context(&'static Request);

impl Stream for Context {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let context = if self.0.is_serving() {
            self.0.context.get()
        } else {
            Default::default()
        };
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
