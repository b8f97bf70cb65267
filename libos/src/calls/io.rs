//! Reading, writing and seeking in open files.

use crate::file::{Body, Device, OpenFile};
use crate::memory::{Buffer, Sink, Source};
use crate::prelude::*;
use crate::task::signal::Info;

/// The most that one `sendfile` or `copy_file_range` moves.
const MAX_COPY: u64 = 256 << 10;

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
    Ok(t.retry(file.deadline(t.kernel, false), || {
        file.read(&mut to, offset)
    })
    .await? as u64)
}

pub async fn write(t: &Thread, fd: i32, mut from: Buffer, offset: Option<u64>) -> Result {
    let file = t.process.files.get(fd)?;
    from.check_readable()?;
    let deadline = file.deadline(t.kernel, true);
    write_all(t, deadline, &mut from, true, |from| {
        file.write(t.kernel, from, offset)
    })
    .await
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
            t.signal(Info::sent_by(
                &t.process,
                linux::SIGPIPE,
                linux::SI_USER as i32,
            ));
        }
        match result {
            Ok(count) if done + count < total && count != 0 => done += count,
            Ok(count) => return Ok((done + count) as u64),
            Err(_) if done != 0 => return Ok(done as u64),
            Err(error) => return Err(error),
        }
    }
}

/// One side of a copy: a file, and the program's variable that holds the offset, if any.
struct Cursor {
    file: Rc<OpenFile>,
    variable: u64,
    offset: u64,
}

impl Cursor {
    fn new(t: &Thread, (fd, variable): (i32, u64)) -> Result<Self> {
        let file = t.process.files.get(fd)?;
        ensure(file.stream().is_none(), EINVAL)?;
        let start = t.read_optional(variable)?.unwrap_or(file.position.get());
        offset(start).map(|_| Self {
            file,
            variable,
            offset: start,
        })
    }

    fn peek(&self, count: u64) -> Result<Vec<u8>> {
        let left = self.file.metadata().size.saturating_sub(self.offset);
        let limit = if matches!(self.file.body, Body::Text(_)) {
            MAX_COPY
        } else {
            left.min(MAX_COPY)
        };
        let mut bytes = vec![0; count.min(limit) as usize];
        let count = self.file.read(&mut &mut bytes[..], Some(self.offset))?;
        bytes.truncate(count);
        Ok(bytes)
    }

    fn advance(&self, t: &Thread, count: u64) -> Result {
        if self.variable == 0 {
            self.file.position.set(self.offset + count);
        }
        t.write_optional(self.variable, self.offset + count)
            .map(|_| count)
    }
}

pub async fn sendfile(t: &Thread, to: i32, from: i32, offset: u64, count: u64) -> Result {
    let (to, from) = (t.process.files.get(to)?, Cursor::new(t, (from, offset))?);
    let bytes = from.peek(count)?;
    let deadline = to.deadline(t.kernel, true);
    let sent = write_all(t, deadline, &mut &bytes[..], true, |bytes| {
        to.write(t.kernel, bytes, None)
    })
    .await?;
    from.advance(t, sent)
}

pub fn copy_file_range(
    t: &Thread,
    from: (i32, u64),
    to: (i32, u64),
    count: u64,
    flags: u32,
) -> Result {
    ensure(flags == 0, EINVAL)?;
    let (from, to) = (Cursor::new(t, from)?, Cursor::new(t, to)?);
    let count = to
        .file
        .write(t.kernel, &mut &from.peek(count)?[..], Some(to.offset))? as u64;
    to.advance(t, count).and(from.advance(t, count))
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
