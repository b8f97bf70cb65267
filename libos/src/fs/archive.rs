//! Reads an archive where it lies. A part that points outside the archive reads as empty.

use wallet_libos_pal::image::{ARCHIVE_MAGIC, ARCHIVE_VERSION, ArchiveEntry, ArchiveHeader};
use zerocopy::FromBytes;

use crate::prelude::*;

/// Files this long, and ELF files, have pages of their own.
const PADDED_SIZE: usize = 16 << 10;

#[derive(Clone, Copy)]
pub struct Entry {
    archive: &'static [u8],
    record: &'static ArchiveEntry,
    pub index: u32,
    /// Whether the archive is the image's, not the function's.
    pub in_image: bool,
}

fn records(archive: &'static [u8]) -> Option<&'static [ArchiveEntry]> {
    let (header, rest) = ArchiveHeader::ref_from_prefix(archive).ok()?;
    let records = <[ArchiveEntry]>::ref_from_prefix_with_elems(rest, header.entries as usize);
    let known = header.magic == ARCHIVE_MAGIC && header.version == ARCHIVE_VERSION;
    Some(records.ok().filter(|_| known)?.0)
}

fn part<T>(whole: &[T], start: u64, length: u64) -> &[T] {
    let rest = whole.get(start as usize..).unwrap_or_default();
    rest.get(..length as usize).unwrap_or_default()
}

impl Entry {
    pub fn root(archive: &'static [u8], in_image: bool) -> Option<Self> {
        let record = records(archive)?.first()?;
        Some(Self {
            archive,
            record,
            index: 0,
            in_image,
        })
    }

    fn at(self, index: u32) -> Option<Self> {
        let record = records(self.archive)?.get(index as usize)?;
        Some(Self {
            record,
            index,
            ..self
        })
    }

    pub fn mode(self) -> u32 {
        self.record.mode
    }

    fn name_of(self, record: &ArchiveEntry) -> &'static [u8] {
        part(
            self.archive,
            record.name_offset.into(),
            record.name_length.into(),
        )
    }

    pub fn name(self) -> &'static [u8] {
        self.name_of(self.record)
    }

    /// Nothing for the root. A parent comes before its children, so going up always ends.
    pub fn parent(self) -> Option<Self> {
        self.at(self.record.parent)
            .filter(|parent| parent.index < self.index)
    }

    /// The data of a file or the target of a link.
    pub fn bytes(self) -> &'static [u8] {
        part(self.archive, self.record.start, self.record.size)
    }

    /// Where the PAL can map the file from, if it can.
    pub fn image_offset(self) -> Option<u64> {
        let bytes = self.bytes();
        let padded = bytes.len() >= PADDED_SIZE || bytes.starts_with(&elf::abi::ELFMAGIC);
        let start = self.record.start;
        (self.in_image && padded && start.is_multiple_of(PAGE_SIZE)).then_some(start)
    }

    fn child_records(self) -> &'static [ArchiveEntry] {
        let all = records(self.archive).unwrap_or_default();
        part(all, self.record.start, self.record.size)
    }

    pub fn children(self) -> impl Iterator<Item = Self> {
        let first = self.record.start as u32;
        (0..self.child_records().len() as u32).filter_map(move |n| self.at(first + n))
    }

    pub fn child(self, name: &[u8]) -> Option<Self> {
        let found = self
            .child_records()
            .binary_search_by(|r| self.name_of(r).cmp(name));
        self.at(self.record.start as u32 + found.ok()? as u32)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// A root with the files `a` and `b`, where `b` holds "hi".
    fn sample() -> Vec<u8> {
        let header = ArchiveHeader {
            magic: ARCHIVE_MAGIC,
            version: ARCHIVE_VERSION,
            entries: 3,
        };
        let entry = |name_offset, mode, start, size| ArchiveEntry {
            name_offset,
            name_length: 1,
            mode,
            parent: 0,
            start,
            size,
        };
        let entries = [
            entry(112, linux::S_IFDIR, 1, 2),
            entry(112, linux::S_IFREG, 0, 0),
            entry(113, linux::S_IFREG, 114, 2),
        ];
        [header.as_bytes(), entries.as_bytes(), b"abhi"].concat()
    }

    fn read(archive: Vec<u8>, name: &[u8]) -> Option<&'static [u8]> {
        Some(Entry::root(archive.leak(), false)?.child(name)?.bytes())
    }

    #[test]
    fn finds_files_by_name() {
        assert_eq!(read(sample(), b"b"), Some(&b"hi"[..]));
        assert_eq!(read(sample(), b"c"), None);
    }

    #[test]
    fn a_damaged_archive_yields_nothing_from_outside_it() {
        for index in 0..sample().len() {
            let mut damaged = sample();
            damaged[index] = 0xff;
            let found = read(damaged, b"b");
            assert!(found.is_none_or(|bytes| bytes.len() <= 2));
            assert!(
                index >= 12 || found.is_none(),
                "a wrong header was accepted"
            );
            assert_ne!(read(sample()[..index].to_vec(), b"b"), Some(&b"hi"[..]));
        }
    }
}
