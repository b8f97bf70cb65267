//! The files of /proc that describe a process's memory.
//!
//! Only the monitor knows which pages are resident, so the writable ones stand in for those.

use wallet_libos_pal::{SPACE_END, prot};

use super::line;
use crate::memory::{Mapping, STACK, Sharing};
use crate::prelude::*;
use crate::task::Process;

fn mappings(process: &Process) -> Vec<(Range<u64>, Mapping)> {
    let thread = process.threads().pop();
    thread
        .map(|thread| thread.memory().mappings(0..SPACE_END))
        .unwrap_or_default()
}

/// Bytes mapped and resident.
fn measure((range, mapping): &(Range<u64>, Mapping)) -> (u64, u64) {
    let size = range.end - range.start;
    (
        size,
        size * u64::from(mapping.protection & prot::WRITE != 0),
    )
}

/// Bytes mapped and resident.
pub fn sizes(process: &Process) -> (u64, u64) {
    let each = mappings(process);
    let each = each.iter().map(measure);
    each.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
}

fn heading((Range { start, end }, mapping): &(Range<u64>, Mapping)) -> Vec<u8> {
    let shown = |(bit, letter)| {
        if mapping.protection & bit != 0 {
            letter
        } else {
            '-'
        }
    };
    let [r, w, x] = [(prot::READ, 'r'), (prot::WRITE, 'w'), (prot::EXECUTE, 'x')].map(shown);
    let s = if mapping.sharing == Sharing::Private {
        'p'
    } else {
        's'
    };
    let (offset, inode, name) = match &mapping.file {
        Some(file) => (start.wrapping_add(file.bias), file.inode, &*file.path),
        None if *end == STACK.end => (0, 0, &b"[stack]"[..]),
        None => (0, 0, &b""[..]),
    };
    let fields = format!("{start:08x}-{end:08x} {r}{w}{x}{s} {offset:08x} 00:00 {inode} ");
    [fields.as_bytes(), name, b"\n"].concat()
}

pub fn maps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    Ok(mappings(&*kernel.process(id)?)
        .iter()
        .flat_map(heading)
        .collect())
}

fn residence(resident: u64) -> String {
    let kb = resident >> 10;
    format!(
        "Rss: {kb} kB\nPss: {kb} kB\nShared_Clean: 0 kB\nShared_Dirty: 0 kB\nPrivate_Clean: 0 kB\n\
         Private_Dirty: {kb} kB\nReferenced: {kb} kB\nAnonymous: {kb} kB\nSwap: 0 kB\nLocked: 0 kB"
    )
}

pub fn smaps(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    for mapping in mappings(&*kernel.process(id)?) {
        let (size, resident) = measure(&mapping);
        text.extend(heading(&mapping));
        text.extend(format!("Size: {} kB\n{}\n", size >> 10, residence(resident)).bytes());
    }
    Ok(text)
}

pub fn smaps_rollup(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let rest = residence(sizes(&*kernel.process(id)?).1);
    line(format_args!(
        "00000000-{SPACE_END:x} ---p 00000000 00:00 0 [rollup]\n{rest}"
    ))
}

pub fn statm(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let (size, resident) = sizes(&*kernel.process(id)?);
    line(format_args!(
        "{} {1} 0 0 0 {1} 0",
        size / PAGE_SIZE,
        resident / PAGE_SIZE
    ))
}
