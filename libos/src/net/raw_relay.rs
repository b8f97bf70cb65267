//! /dev/wallet/relay: relay requests as they are, for the I/O trustlet and for a function's secrets.

use wallet_libos_pal::io::{Header, MAX_DATA};
use zerocopy::FromBytes;

use crate::file::Stream;
use crate::memory::{Sink, Source};
use crate::prelude::*;

/// No request or answer is longer: an I/O trustlet's has a header, a result and data.
const LONGEST: usize = size_of::<Header>() + size_of::<i64>() + MAX_DATA as usize;

/// A write is a header and its data. The next read makes that request, and gives its answer.
pub struct RawRelay {
    kernel: &'static Kernel,
    request: Cell<Vec<u8>>,
}

impl RawRelay {
    pub fn new(kernel: &'static Kernel) -> Self {
        let request = Cell::default();
        Self { kernel, request }
    }
}

impl Stream for RawRelay {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        let request = self.request.take();
        let (header, data) = Header::read_from_prefix(&request).map_err(|_| EINVAL)?;
        let answer = self
            .kernel
            .request
            .relay(header, data, to.room().min(LONGEST));
        to.put(&answer.ok_or(EACCES)?)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        let count = from.left();
        ensure(count <= LONGEST, EMSGSIZE)?;
        self.request.set(from.take_up_to(count)?);
        Ok(count)
    }
}
