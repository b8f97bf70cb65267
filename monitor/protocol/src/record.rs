//! Records: typed CBOR maps whose keys come in a fixed order, and their framing.

use crate::{Error, Source, limits};
use alloc::{vec, vec::Vec};
use minicbor::{Decoder, Encoder};

/// Takes a record apart. Every method gives `None` unless the very next key is the one asked for.
pub(crate) struct Reader<'a>(Decoder<'a>);

impl<'a> Reader<'a> {
    /// Parses all of `bytes` as a record of type `kind`, whose `keys` further keys `read` takes.
    pub fn parse<T>(
        bytes: &'a [u8],
        kind: &str,
        keys: u64,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let mut reader = Self(Decoder::new(bytes));
        reader.map(keys.checked_add(1)?)?;
        (reader.text("type")? == kind).then_some(())?;
        let value = read(&mut reader)?;
        (reader.0.position() == bytes.len()).then_some(value)
    }

    /// Enters a map, which must have exactly `keys` keys.
    pub fn map(&mut self, keys: u64) -> Option<()> {
        (self.0.map().ok()? == Some(keys)).then_some(())
    }

    /// Enters an array and gives its length.
    pub fn array(&mut self, key: &str) -> Option<u64> {
        self.value(key)?.array().ok()?
    }

    /// The next element of an array of text.
    pub fn element(&mut self) -> Option<&'a str> {
        self.0.str().ok()
    }

    /// The next element of an array of numbers.
    pub fn item(&mut self) -> Option<u64> {
        self.0.u64().ok()
    }

    pub fn bytes(&mut self, key: &str) -> Option<&'a [u8]> {
        self.value(key)?.bytes().ok()
    }

    pub fn fixed<const N: usize>(&mut self, key: &str) -> Option<[u8; N]> {
        self.bytes(key)?.try_into().ok()
    }

    /// A byte string that is at most `most` items of one length, joined.
    pub fn packed<const N: usize>(&mut self, key: &str, most: usize) -> Option<&'a [[u8; N]]> {
        let (items, rest) = self.bytes(key)?.as_chunks();
        (rest.is_empty() && items.len() <= most).then_some(items)
    }

    pub fn text(&mut self, key: &str) -> Option<&'a str> {
        self.value(key)?.str().ok()
    }

    pub fn number(&mut self, key: &str) -> Option<u64> {
        self.value(key)?.u64().ok()
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.value(key)?.bool().ok()
    }

    fn value(&mut self, key: &str) -> Option<&mut Decoder<'a>> {
        (self.0.str().ok()? == key).then_some(&mut self.0)
    }
}

/// Puts a record together.
pub(crate) struct Writer(Encoder<Vec<u8>>);

// Writing to a `Vec` cannot fail, so the encoder's results are dropped.
impl Writer {
    /// Starts a record of type `kind` that will have `keys` further keys.
    pub fn new(kind: &str, keys: u64) -> Self {
        // Room for most, as the heap copies and wipes a block each time that it grows.
        Self(Encoder::new(Vec::with_capacity(
            keys.min(16).saturating_mul(64) as usize,
        )))
        .map(keys.saturating_add(1))
        .text("type", kind)
    }

    pub fn map(mut self, keys: u64) -> Self {
        let _ = self.0.map(keys);
        self
    }

    pub fn array(mut self, key: &str, length: u64) -> Self {
        let _ = self.0.str(key).and_then(|encoder| encoder.array(length));
        self
    }

    /// The next element of an array of numbers.
    pub fn item(mut self, value: u64) -> Self {
        let _ = self.0.u64(value);
        self
    }

    pub fn bytes(mut self, key: &str, value: &[u8]) -> Self {
        let _ = self.0.str(key).and_then(|encoder| encoder.bytes(value));
        self
    }

    pub fn text(mut self, key: &str, value: &str) -> Self {
        let _ = self.0.str(key).and_then(|encoder| encoder.str(value));
        self
    }

    pub fn number(mut self, key: &str, value: u64) -> Self {
        let _ = self.0.str(key).and_then(|encoder| encoder.u64(value));
        self
    }

    pub fn flag(mut self, key: &str, value: bool) -> Self {
        let _ = self.0.str(key).and_then(|encoder| encoder.bool(value));
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_writer()
    }
}

/// `record` with its length in front.
pub(crate) fn frame(record: &[u8]) -> Result<Vec<u8>, Error> {
    let length = u16::try_from(record.len()).map_err(|_| Error::Internal)?;
    Ok([&length.to_be_bytes(), record].concat())
}

/// Reads a framed record.
pub(crate) fn read_frame(source: &mut impl Source, malformed: Error) -> Result<Vec<u8>, Error> {
    let length = usize::from(u16::from_be_bytes(read_fixed(source, malformed)?));
    if length > limits::HEAD || length as u64 > source.remaining() {
        return Err(malformed);
    }
    let mut record = vec![0; length];
    source.read(&mut record)?;
    Ok(record)
}

/// Reads `N` bytes.
pub(crate) fn read_fixed<const N: usize>(
    source: &mut impl Source,
    malformed: Error,
) -> Result<[u8; N], Error> {
    if source.remaining() < N as u64 {
        return Err(malformed);
    }
    let mut bytes = [0; N];
    source.read(&mut bytes)?;
    Ok(bytes)
}
