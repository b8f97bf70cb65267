//! What the protocol needs of the monitor: randomness, and bodies that are not contiguous.

use alloc::vec::Vec;

/// A cryptographically secure generator. One that cannot deliver must not return.
pub trait Random {
    fn fill(&mut self, bytes: &mut [u8]);
}

/// A [`Source`] or [`Sink`] cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted;

/// Bytes of a known length that are read once, in order.
pub trait Source {
    /// How many bytes are still unread.
    fn remaining(&self) -> u64;
    /// Fills all of `buffer` with the next bytes.
    fn read(&mut self, buffer: &mut [u8]) -> Result<(), Aborted>;
}

/// A place that is written in order.
pub trait Sink {
    /// Appends all of `bytes`.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted>;
}

/// What a request brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The value of this number: 0 is the user's input, `i + 1` the output of stage `i`.
    Value(usize),
    /// What the stages on other monitors have printed. Only an intermediate has this part.
    Logs,
}

/// A place for a request's parts. They come in rising order, the logs last.
pub trait Values: Sink {
    /// The next `length` bytes that are written are `part`.
    fn begin(&mut self, part: Part, length: u64) -> Result<(), Aborted>;
}

impl Source for &[u8] {
    fn remaining(&self) -> u64 {
        self.len() as u64
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<(), Aborted> {
        buffer.copy_from_slice(self.split_off(..buffer.len()).ok_or(Aborted)?);
        Ok(())
    }
}

impl Sink for &mut [u8] {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        let room = self.split_off_mut(..bytes.len()).ok_or(Aborted)?;
        room.copy_from_slice(bytes);
        Ok(())
    }
}

impl Sink for Vec<u8> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        self.try_reserve(bytes.len()).map_err(|_| Aborted)?;
        self.extend_from_slice(bytes);
        Ok(())
    }
}
