//! Reading, writing and seeking in open files.

use crate::file::{Body, Device};
use crate::memory::{Buffer, Sink, Source};
use crate::prelude::*;
use crate::task::signal::Info;

pub fn offset(offset: u64) -> Result<Option<u64>> {
    ensure(offset as i64 >= 0, EINVAL).map(|()| Some(offset))
}

/// For `preadv2` and `pwritev2`, where -1 means the file's position.
pub fn offset2(given: u64, flags: u64) -> Result<Option<u64>> {
    let harmless = linux::RWF_HIPRI | linux::RWF_DSYNC | linux::RWF_SYNC;
    ensure(flags as u32 & !harmless == 0, EOPNOTSUPP)?;
    if given == u64::MAX {
        Ok(None)
    } else {
        offset(given)
    }
}

pub async fn read(t: &Thread, fd: i32, mut to: Buffer, offset: Option<u64>) -> Result {
    let file = t.process.files.get(fd)?;
    let deadline = file.deadline(t.kernel, false);
    let count = t.retry(deadline, || file.read(&mut to, offset)).await? as u64;
    t.process.read.add(count);
    Ok(count)
}

pub async fn write(t: &Thread, fd: i32, mut from: Buffer, offset: Option<u64>) -> Result {
    let file = t.process.files.get(fd)?;
    from.check_readable()?;
    let deadline = file.deadline(t.kernel, true);
    write_all(t, deadline, &mut from, true, |from| {
        file.write(t.kernel, from, offset)
    })
    .await
    .inspect(|&count| t.process.written.add(count))
}

pub fn raise_sigpipe(t: &Thread) {
    t.signal(Info::sent_by(
        &t.process,
        linux::SIGPIPE,
        linux::SI_USER as i32,
    ));
}

/// Writes until all is written or something stops it, which is an error only if nothing was.
pub async fn write_all(
    t: &Thread,
    deadline: u64,
    from: &mut dyn Source,
    sigpipe: bool,
    mut write: impl FnMut(&mut dyn Source) -> Result<usize>,
) -> Result {
    let (total, mut done) = (from.left(), 0);
    loop {
        let result = t.retry(deadline, || write(from)).await;
        if result == Err(EPIPE) && sigpipe {
            raise_sigpipe(t);
        }
        match result {
            Ok(count) if done + count < total && count != 0 => done += count,
            Ok(count) => return Ok((done + count) as u64),
            Err(_) if done != 0 => return Ok(done as u64),
            Err(error) => return Err(error),
        }
    }
}

pub fn lseek(t: &Thread, fd: i32, offset: i64, whence: u32) -> Result {
    let file = t.process.files.get(fd)?;
    if file.stream().is_some() {
        return file.downcast::<Device>().map(|_| 0).ok_or(ESPIPE);
    }
    let size = file.metadata().size;
    let position = match whence {
        linux::SEEK_SET => Some(offset as u64),
        linux::SEEK_CUR => file.position.get().checked_add_signed(offset),
        linux::SEEK_END => size.checked_add_signed(offset),
        linux::SEEK_DATA | linux::SEEK_HOLE if offset as u64 >= size => return Err(ENXIO),
        linux::SEEK_DATA => Some(offset as u64),
        linux::SEEK_HOLE => Some(size),
        _ => None,
    };
    let position = position
        .filter(|&position| position as i64 >= 0)
        .ok_or(EINVAL)?;
    file.position.set(position);
    Ok(position)
}

pub fn getdents(t: &Thread, fd: i32, address: u64, length: u32) -> Result {
    let file = t.process.files.get(fd)?;
    let (Body::Folder(listing), Some(folder)) = (&file.body, &file.node) else {
        return Err(ENOTDIR);
    };
    if file.position.get() == 0 {
        listing.replace(folder.children(t.kernel));
    }
    let mut to = Buffer::new(t, address, length.into())?;
    let mut done = 0;
    let mut record = Vec::new();
    for (name, node) in listing.borrow().iter().skip(file.position.get() as usize) {
        // A `struct linux_dirent64`: inode, next position, length, type and name.
        let size = (19 + name.len() + 1).next_multiple_of(8);
        if size > to.room() {
            ensure(done != 0, EINVAL)?;
            break;
        }
        let next = file.position.get() + 1;
        record.clear();
        record.extend(node.id().1.to_le_bytes());
        record.extend(next.to_le_bytes());
        record.extend((size as u16).to_le_bytes());
        record.push((node.format() >> 12) as u8);
        record.extend(name);
        record.resize(size, 0);
        done += to.put(&record)? as u64;
        file.position.set(next);
    }
    Ok(done)
}

pub fn ftruncate(t: &Thread, fd: i32, size: i64) -> Result {
    let file = t.process.files.get(fd)?;
    match &file.body {
        Body::Tmp(inode) if size >= 0 && file.can_write() => {
            inode.truncate(t.kernel, size as u64).map(|()| 0)
        }
        _ => Err(EINVAL),
    }
}

pub fn fallocate(t: &Thread, fd: i32, mode: u32, offset: i64, length: i64) -> Result {
    let file = t.process.files.get(fd)?;
    ensure(file.can_write(), EBADF)?;
    ensure(offset >= 0 && length > 0, EINVAL)?;
    ensure(mode == 0, EOPNOTSUPP)?;
    let end = offset.checked_add(length).ok_or(EFBIG)?;
    ftruncate(t, fd, end.max(file.metadata().size as i64))
}
