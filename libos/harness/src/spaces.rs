//! The PAL's memory calls on Linux. A space that is not current is parked at higher addresses.
//!
//! Every range here lies where a trustlet's memory does, or in the parking area. The harness is a
//! position-independent program, so nothing of its own is in either.

use std::fs::{self, File};
use std::io::Error;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, c_void};
use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{self, COMMON_BASE, COMMON_END, MAX_SPACES, prot};

pub struct Spaces {
    image: File,
    /// Where the body starts in the image file.
    body: u64,
    current: u64,
    exists: [bool; MAX_SPACES],
}

/// A line of /proc/self/maps.
struct Area {
    start: u64,
    length: u64,
    protection: u64,
    file_offset: Option<u64>,
}

/// The parts of mappings that lie within the range.
fn areas(start: u64, length: u64) -> Vec<Area> {
    let maps = fs::read_to_string("/proc/self/maps").expect("/proc is mounted");
    let hex = |text| u64::from_str_radix(text, 16).expect("a hexadecimal field");
    let parse = |line| {
        let fields: Vec<_> = str::splitn(line, 7, [' ', '-']).take(2).collect();
        let (from, to) = (
            hex(fields[0]).max(start),
            hex(fields[1]).min(start + length),
        );
        let rest: Vec<_> = str::split(line, ' ').take(5).collect();
        let bits = rest[1]
            .bytes()
            .zip([prot::READ, prot::WRITE, prot::EXECUTE]);
        (from < to).then(|| Area {
            start: from,
            length: to - from,
            protection: bits
                .filter(|(letter, _)| *letter != b'-')
                .map(|(_, bit)| bit)
                .sum(),
            file_offset: (rest[4] != "0").then(|| hex(rest[2]) + from - hex(fields[0])),
        })
    };
    maps.lines().filter_map(parse).collect()
}

fn parking(space: u64) -> u64 {
    COMMON_END + space * COMMON_BASE
}

pub fn unmap(address: u64, length: u64) {
    // SAFETY: see the module's comment.
    unsafe { libc::munmap(address as *mut c_void, length as usize) };
}

pub fn protect(address: u64, length: u64, protection: u64) {
    // SAFETY: see the module's comment.
    let result =
        unsafe { libc::mprotect(address as *mut c_void, length as usize, protection as i32) };
    assert!(result == 0, "mprotect: {}", Error::last_os_error());
}

pub fn relocate(address: u64, length: u64, destination: u64) {
    for area in areas(address, length) {
        let (from, length) = (area.start as *mut c_void, area.length as usize);
        let to = (area.start - address + destination) as *mut c_void;
        // SAFETY: see the module's comment.
        let result = unsafe {
            libc::mremap(
                from,
                length,
                length,
                libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                to,
            )
        };
        assert!(result == to, "mremap: {}", Error::last_os_error());
    }
}

impl Spaces {
    pub fn new(image: File, body: u64) -> Self {
        Self {
            image,
            body,
            current: 0,
            exists: std::array::from_fn(|space| space == 0),
        }
    }

    pub fn map(&self, address: u64, length: u64, protection: u64, offset: u64) {
        let (kind, fd, offset) = match offset {
            pal::ZEROS => (MAP_ANONYMOUS, -1, 0),
            _ => (0, self.image.as_raw_fd(), self.body + offset),
        };
        let (address, flags) = (
            address as *mut c_void,
            MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | kind,
        );
        // SAFETY: see the module's comment.
        let result = unsafe {
            libc::mmap(
                address,
                length as usize,
                protection as i32,
                flags,
                fd,
                offset as i64,
            )
        };
        assert!(result == address, "mmap: {}", Error::last_os_error());
    }

    /// Maps at least `length` writable bytes that start with `bytes`.
    pub fn place(&self, address: u64, length: u64, bytes: &[u8]) {
        self.map(
            address,
            length.max(bytes.len() as u64).max(1),
            prot::READ | prot::WRITE,
            pal::ZEROS,
        );
        // SAFETY: just mapped.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len()) };
    }

    pub fn create(&mut self, copy: bool) -> u64 {
        let Some(space) = self.exists.iter().position(|exists| !exists) else {
            return pal::EXHAUSTED;
        };
        self.exists[space] = true;
        if copy {
            let pagemap = File::open("/proc/self/pagemap").expect("/proc is mounted");
            for area in areas(0, COMMON_BASE) {
                self.copy(&area, area.start + parking(space as u64), &pagemap);
            }
        }
        space as u64
    }

    /// Maps the same backing at `to`, and copies the pages that were written.
    fn copy(&self, area: &Area, to: u64, pagemap: &File) {
        let offset = area
            .file_offset
            .map_or(pal::ZEROS, |offset| offset - self.body);
        self.map(to, area.length, prot::READ | prot::WRITE, offset);
        protect(area.start, area.length, area.protection | prot::READ);
        let mut entries = vec![0; (area.length / PAGE_SIZE * 8) as usize];
        pagemap
            .read_exact_at(&mut entries, area.start / PAGE_SIZE * 8)
            .expect("a readable pagemap");
        for (page, entry) in (0..).step_by(PAGE_SIZE as usize).zip(entries.chunks(8)) {
            // Present or swapped, and not the file's own page.
            if entry[7] & 0xc0 != 0 && entry[7] & 0x20 == 0 {
                let (from, to) = ((area.start + page) as *const u8, (to + page) as *mut u8);
                // SAFETY: both pages are mapped, as above.
                unsafe { std::ptr::copy(from, to, PAGE_SIZE as usize) };
            }
        }
        protect(area.start, area.length, area.protection);
        protect(to, area.length, area.protection);
    }

    pub fn switch(&mut self, space: u64) {
        assert!(self.exists[space as usize]);
        relocate(0, COMMON_BASE, parking(self.current));
        relocate(parking(space), COMMON_BASE, 0);
        self.current = space;
    }

    pub fn delete(&mut self, space: u64) {
        assert!(self.exists[space as usize] && space != self.current);
        unmap(parking(space), COMMON_BASE);
        self.exists[space as usize] = false;
    }
}
