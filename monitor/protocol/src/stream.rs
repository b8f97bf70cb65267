//! Bodies of any size, as AES-256-GCM chunks that cannot be reordered, dropped or cut short.

use crate::{Digest, Error, Sink, Source, crypto::Secret};
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use alloc::{vec, vec::Vec};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use sha2::{Digest as _, Sha384};
use zeroize::Zeroizing;

const CHUNK: u64 = 64 << 10;
const TAG: u64 = 16;
const SEALED_CHUNK: u64 = CHUNK + TAG;

/// The length of the stream that holds `plain` bytes.
pub(crate) fn sealed_length(plain: u64) -> u64 {
    plain.saturating_add(plain.div_ceil(CHUNK).max(1).saturating_mul(TAG))
}

/// The inverse of [`sealed_length`], for lengths that a stream can have.
pub(crate) fn plain_length(sealed: u64) -> Option<u64> {
    let plain = sealed.checked_sub(sealed.div_ceil(SEALED_CHUNK).checked_mul(TAG)?)?;
    (sealed_length(plain) == sealed).then_some(plain)
}

static BYTES_HASHED: AtomicU64 = AtomicU64::new(0);

/// How many bytes of bodies have been hashed so far. Their lengths are no secret.
pub fn bytes_hashed() -> u64 {
    BYTES_HASHED.load(Relaxed)
}

/// Hashes what passes, if there is a use for the digest.
pub(crate) struct Tally(Option<Sha384>);

impl Tally {
    /// A tally that starts with `salt`.
    pub fn new(salt: &[u8]) -> Self {
        Self(Some(Sha384::new_with_prefix(salt)))
    }

    /// A tally that costs nothing, and whose digest is all zeros.
    pub fn none() -> Self {
        Self(None)
    }

    pub fn add(&mut self, bytes: &[u8]) {
        if let Some(hash) = &mut self.0 {
            hash.update(bytes);
            BYTES_HASHED.fetch_add(bytes.len() as u64, Relaxed);
        }
    }

    pub fn finish(self) -> Digest {
        self.0.map_or([0; 48], |hash| hash.finalize().into())
    }
}

/// One stream's key, its position, and room for a chunk in the monitor's own memory.
struct Chunks {
    cipher: Aes256Gcm,
    buffer: Zeroizing<Vec<u8>>,
    index: u64,
    /// Plaintext bytes from the start of the current chunk to the end.
    left: u64,
}

impl Chunks {
    fn new(key: &Secret, length: u64) -> Self {
        let buffer = Zeroizing::new(vec![0; length.min(CHUNK) as usize]);
        Self {
            cipher: Aes256Gcm::new((&**key).into()),
            buffer,
            index: 0,
            left: length,
        }
    }

    fn is_last(&self) -> bool {
        self.left <= CHUNK
    }

    fn nonce(&self) -> [u8; 12] {
        let [a, b, c, d, e, f, g, h] = self.index.to_be_bytes();
        [0, 0, 0, a, b, c, d, e, f, g, h, self.is_last().into()]
    }

    // These two stay out of their generic callers, so that the cipher is compiled in this crate,
    // with its profile.
    #[inline(never)]
    fn encrypt(&mut self) -> Result<[u8; TAG as usize], aes_gcm::Error> {
        let (nonce, chunk) = (self.nonce().into(), self.buffer.as_mut_slice().into());
        Ok(self
            .cipher
            .encrypt_inout_detached(&nonce, &[], chunk)?
            .into())
    }

    #[inline(never)]
    fn decrypt(&mut self, tag: [u8; TAG as usize]) -> Result<(), aes_gcm::Error> {
        let (nonce, chunk) = (self.nonce().into(), self.buffer.as_mut_slice().into());
        self.cipher
            .decrypt_inout_detached(&nonce, &[], chunk, &tag.into())
    }

    /// Moves on from a chunk that is not the last.
    fn advance(&mut self) {
        self.index = self.index.saturating_add(1);
        self.left = self.left.saturating_sub(CHUNK);
        self.buffer.truncate(self.left.min(CHUNK) as usize);
    }
}

/// Opens a stream piece by piece. Every piece is authentic, and so is the whole once none remains.
pub(crate) struct Opener<'a, S> {
    chunks: Chunks,
    /// How much of the current chunk has been taken.
    taken: usize,
    source: &'a mut S,
    malformed: Error,
    damaged: Error,
}

impl<'a, S: Source> Opener<'a, S> {
    /// Takes the rest of `source` for a stream, and checks its first chunk.
    pub fn new(
        key: &Secret,
        source: &'a mut S,
        malformed: Error,
        damaged: Error,
    ) -> Result<Self, Error> {
        let length = plain_length(source.remaining()).ok_or(malformed)?;
        let mut opener = Self {
            chunks: Chunks::new(key, length),
            taken: 0,
            source,
            malformed,
            damaged,
        };
        opener.load()?;
        Ok(opener)
    }

    pub fn remaining(&self) -> u64 {
        self.chunks.left.saturating_sub(self.taken as u64)
    }

    /// Writes the next `length` bytes to `sink`.
    pub fn copy(
        &mut self,
        mut length: u64,
        sink: &mut impl Sink,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        if length > self.remaining() {
            return Err(self.malformed);
        }
        while length > 0 {
            if self.taken == self.chunks.buffer.len() {
                self.chunks.advance();
                self.load()?;
            }
            let rest = self
                .chunks
                .buffer
                .get(self.taken..)
                .ok_or(Error::Internal)?;
            let piece = rest.get(..length as usize).unwrap_or(rest);
            tally.add(piece);
            sink.write(piece)?;
            self.taken = self.taken.saturating_add(piece.len());
            length = length.saturating_sub(piece.len() as u64);
        }
        Ok(())
    }

    pub fn fill(&mut self, mut buffer: &mut [u8]) -> Result<(), Error> {
        self.copy(buffer.len() as u64, &mut buffer, &mut Tally::none())
    }

    /// Reads a framed record of at most `most` bytes.
    pub fn frame(&mut self, most: usize) -> Result<Vec<u8>, Error> {
        let mut length = [0; 2];
        self.fill(&mut length)?;
        let length = usize::from(u16::from_be_bytes(length));
        if length > most {
            return Err(self.malformed);
        }
        let mut record = vec![0; length];
        self.fill(&mut record)?;
        Ok(record)
    }

    fn load(&mut self) -> Result<(), Error> {
        let mut tag = [0; TAG as usize];
        self.source.read(&mut self.chunks.buffer)?;
        self.source.read(&mut tag)?;
        self.taken = 0;
        self.chunks.decrypt(tag).map_err(|_| self.damaged)
    }
}

/// Opens the rest of `source` into `sink`, which gets only authentic chunks. The whole is authentic
/// only if this succeeds.
pub(crate) fn open(
    key: &Secret,
    source: &mut impl Source,
    sink: &mut impl Sink,
    mut tally: Tally,
    damaged: Error,
) -> Result<Digest, Error> {
    let mut opener = Opener::new(key, source, damaged, damaged)?;
    opener.copy(opener.remaining(), sink, &mut tally)?;
    Ok(tally.finish())
}

/// Seals a stream of a known length, piece by piece.
pub(crate) struct Sealer<'a, S> {
    chunks: Chunks,
    /// How much of the current chunk has been appended.
    filled: usize,
    sink: &'a mut S,
}

impl<'a, S: Sink> Sealer<'a, S> {
    pub fn new(key: &Secret, length: u64, sink: &'a mut S) -> Self {
        Self {
            chunks: Chunks::new(key, length),
            filled: 0,
            sink,
        }
    }

    /// Appends `length` bytes of `source`. `tally` gets the very copy that is sealed.
    pub fn append(
        &mut self,
        source: &mut impl Source,
        mut length: u64,
        tally: &mut Tally,
    ) -> Result<(), Error> {
        while length > 0 {
            if self.filled == self.chunks.buffer.len() {
                if self.chunks.is_last() {
                    return Err(Error::Internal);
                }
                self.emit()?;
                self.chunks.advance();
                self.filled = 0;
            }
            let room = self
                .chunks
                .buffer
                .get_mut(self.filled..)
                .ok_or(Error::Internal)?;
            let taken = length.min(room.len() as u64);
            let piece = room.get_mut(..taken as usize).ok_or(Error::Internal)?;
            source.read(piece)?;
            tally.add(piece);
            self.filled = self.filled.saturating_add(piece.len());
            length = length.saturating_sub(taken);
        }
        Ok(())
    }

    pub fn append_bytes(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        let length = bytes.remaining();
        self.append(&mut bytes, length, &mut Tally::none())
    }

    /// Seals the last chunk, once all of the announced length has been appended.
    pub fn finish(mut self) -> Result<(), Error> {
        if self.filled as u64 != self.chunks.left {
            return Err(Error::Internal);
        }
        self.emit()
    }

    fn emit(&mut self) -> Result<(), Error> {
        let tag = self.chunks.encrypt().map_err(|_| Error::Internal)?;
        self.sink.write(&self.chunks.buffer)?;
        Ok(self.sink.write(&tag)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seal(plain: &[u8]) -> Vec<u8> {
        let mut sealed = Vec::new();
        let mut sealer = Sealer::new(&Secret::default(), plain.len() as u64, &mut sealed);
        plain
            .chunks(40_000)
            .for_each(|piece| sealer.append_bytes(piece).unwrap());
        sealer.finish().unwrap();
        sealed
    }

    fn unseal(mut sealed: &[u8]) -> Option<Vec<u8>> {
        let mut plain = Vec::new();
        let damaged = Error::RequestDamaged;
        open(
            &Secret::default(),
            &mut sealed,
            &mut plain,
            Tally::none(),
            damaged,
        )
        .ok()?;
        Some(plain)
    }

    #[test]
    fn round_trips_around_chunk_boundaries() {
        for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK] {
            let plain: Vec<u8> = (0..length).map(|i| (i % 251) as u8).collect();
            let sealed = seal(&plain);
            assert_eq!(sealed.len() as u64, sealed_length(length));
            assert_eq!(unseal(&sealed), Some(plain));
        }
    }

    #[test]
    fn no_stream_ends_in_a_partial_tag_or_a_needless_empty_chunk() {
        for length in (0..TAG).chain(SEALED_CHUNK + 1..=SEALED_CHUNK + TAG) {
            assert_eq!(plain_length(length), None, "{length}");
        }
    }

    #[test]
    fn chunks_cannot_be_dropped_repeated_or_swapped() {
        let sealed = seal(&[7; 3 * CHUNK as usize]);
        let chunks: Vec<&[u8]> = sealed.chunks(SEALED_CHUNK as usize).collect();
        for order in [
            &[0, 1][..],
            &[1, 2],
            &[0, 2],
            &[1, 0, 2],
            &[0, 0, 2],
            &[0, 1, 2, 2],
        ] {
            let changed: Vec<u8> = order.iter().flat_map(|&i| chunks[i]).copied().collect();
            assert_eq!(unseal(&changed), None, "{order:?}");
        }
    }

    #[test]
    fn a_sealer_holds_its_user_to_the_announced_length() {
        let mut sealed = Vec::new();
        let mut sealer = Sealer::new(&Secret::default(), 2, &mut sealed);
        assert_eq!(sealer.append_bytes(b"abc"), Err(Error::Internal));
        assert_eq!(
            Sealer::new(&Secret::default(), 2, &mut sealed).finish(),
            Err(Error::Internal)
        );
        assert!(sealed.is_empty());
    }
}
