//! A zygote's image: its measured manifest, and the chunks that have been loaded and checked.

use alloc::sync::Arc;
use alloc::vec;
use core::sync::atomic::Ordering::Relaxed;

use sha2::{Digest as _, Sha384};
use spin::Mutex;
use wallet_abi::PAGE_SIZE;
use wallet_abi::image::{CHUNK_SIZE, DIGEST_SIZE, Header, IMAGE_MAGIC, IMAGE_VERSION, MAX_CHUNKS};
use wallet_paging::{Fault, Memory, Pages, Protection};
use wallet_protocol::{Digest, Source};
use zerocopy::{FromZeros, IntoBytes};

use crate::answer::Halt;
use crate::pool::{Pool, frames_for};

/// Where the store keeps the chunks' digests, past the longest body.
const DIGESTS: u64 = MAX_CHUNKS as u64 * CHUNK_SIZE;
const MALFORMED: Halt = Halt::refused("zygote refused: its manifest is malformed");

pub struct Image {
    pub pool: Arc<Pool>,
    pub measurement: Digest,
    header: Header,
    /// The body from address 0 on. Processes borrow its pages, so none is ever replaced.
    store: Mutex<Memory>,
}

impl Image {
    pub fn load(pool: &Arc<Pool>, manifest: &mut impl Source) -> Result<Self, Halt> {
        let mut header = Header::new_zeroed();
        if manifest.remaining() < size_of::<Header>() as u64 {
            return Err(MALFORMED);
        }
        manifest.read(header.as_mut_bytes())?;
        if (header.magic, header.version) != (IMAGE_MAGIC, IMAGE_VERSION) {
            return Err(Halt::refused(
                "zygote refused: it is not an image of a known version",
            ));
        }
        let length = u64::from(header.chunks) * DIGEST_SIZE as u64;
        if !(1..=MAX_CHUNKS).contains(&header.chunks) || manifest.remaining() != length {
            return Err(MALFORMED);
        }

        let mut loan = pool.lend(frames_for(length))?;
        let store = Mutex::new(Memory::new(Default::default(), u64::MAX));
        let mut image = Self {
            pool: pool.clone(),
            measurement: [0; DIGEST_SIZE],
            header,
            store,
        };
        let mut hash = Sha384::new_with_prefix(header.as_bytes());
        let mut page = [0; PAGE_SIZE as usize];
        for offset in (0..length).step_by(page.len()) {
            let part = page.get_mut(..PAGE_SIZE.min(length - offset) as usize);
            let part = part.ok_or(MALFORMED)?;
            manifest.read(part)?;
            hash.update(&*part);
            let mut editor = image.store.get_mut().edit(pool.ram, &mut loan.frames);
            editor
                .put(DIGESTS + offset, part, Protection::READ)
                .map_err(|_| MALFORMED)?;
        }
        pool.counts.bytes_hashed.fetch_add(length, Relaxed);
        image.measurement = hash.finalize().into();
        Ok(image)
    }

    /// Memory that may own `limit` frames, and can map this image.
    pub fn new_memory(&self, limit: u64) -> Memory {
        let pages = u64::from(self.header.chunks) * CHUNK_SIZE / PAGE_SIZE;
        Memory::new(self.store.lock().as_image(pages), limit)
    }

    /// Maps the manifest's segments into `memory`.
    pub fn map_segments(&self, memory: &mut Memory) -> Result<(), Halt> {
        let segments = self.header.segments;
        let mut loan = self.pool.lend(frames_for(0) * segments.len() as u64)?;
        let mut editor = memory.edit(self.pool.ram, &mut loan.frames);
        let mut used = segments.iter().filter(|segment| segment.length != 0);
        used.try_for_each(|segment| {
            let protection = Protection::new(segment.protection).ok_or(Fault::Denied)?;
            editor.map(
                Pages::new(segment.address, segment.length)?,
                protection,
                segment.offset,
            )
        })
        .map_err(|_| MALFORMED)
    }

    /// Checks and keeps the chunks in `chunks`, of which the first is number `first`.
    pub fn fill(&self, first: u64, chunks: &mut impl Source) -> Result<(), Halt> {
        let end = first.saturating_add(chunks.remaining() / CHUNK_SIZE);
        if !chunks.remaining().is_multiple_of(CHUNK_SIZE) || end > self.header.chunks.into() {
            return Err(Halt::refused(
                "zygote refused: these are not whole chunks of its image",
            ));
        }
        let mut loan = self.pool.lend(frames_for(chunks.remaining()))?;
        let ram = self.pool.ram;
        let mut chunk = vec![0; CHUNK_SIZE as usize];
        for number in first..end {
            chunks.read(&mut chunk)?;
            let address = number * CHUNK_SIZE;
            let loaded = |store: &Memory| store.check_readable(ram, address, 1).is_ok();
            if loaded(&self.store.lock()) {
                continue;
            }
            let found: Digest = Sha384::digest(&chunk).into();
            self.pool.counts.bytes_hashed.fetch_add(CHUNK_SIZE, Relaxed);
            let mut expected = [0; DIGEST_SIZE];
            let mut store = self.store.lock();
            let place = DIGESTS + number * DIGEST_SIZE as u64;
            store
                .read(ram, place, &mut expected)
                .map_err(|_| MALFORMED)?;
            if found != expected {
                return Err(Halt::refused(
                    "zygote refused: a chunk does not match its manifest",
                ));
            }
            // Another vCPU may have loaded it while this one hashed.
            if !loaded(&store) {
                let mut editor = store.edit(ram, &mut loan.frames);
                editor
                    .put(address, &chunk, Protection::READ)
                    .map_err(|_| MALFORMED)?;
            }
        }
        Ok(())
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        self.pool.reclaim(self.store.get_mut());
    }
}
