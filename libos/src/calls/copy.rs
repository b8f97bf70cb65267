//! Copying from one open file to another: `sendfile`, `copy_file_range` and `splice`.

use super::io::{self, offset, write_all};
use crate::file::{Body, OpenFile, PipeEnd};
use crate::prelude::*;

/// The most that one call moves.
const MAX_COPY: u64 = 256 << 10;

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
        let limit = if matches!(self.file.body, Body::Text(_) | Body::Report(..)) {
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

pub async fn splice(
    t: &Thread,
    from: (i32, u64),
    to: (i32, u64),
    count: u64,
    flags: u32,
) -> Result {
    let files = &t.process.files;
    let (source, sink) = (files.get(from.0)?, files.get(to.0)?);
    ensure(source.can_read() && sink.can_write(), EBADF)?;
    let [from_pipe, to_pipe] = [&source, &sink].map(|file| file.downcast::<PipeEnd>());
    let distinct = match (from_pipe, to_pipe) {
        (Some(one), Some(other)) => !Rc::ptr_eq(&one.pipe, &other.pipe),
        (one, other) => one.is_some() || other.is_some(),
    };
    ensure(distinct && flags < 16 && !sink.has(linux::O_APPEND), EINVAL)?;
    let cursor = |file: &OpenFile, side: (i32, u64)| match file.stream() {
        Some(_) => ensure(side.1 == 0, ESPIPE).map(|()| None),
        None => Cursor::new(t, side).map(Some),
    };
    let (reading, writing) = (cursor(&source, from)?, cursor(&sink, to)?);
    // No byte leaves its source unless the sink takes it in the same attempt.
    let attempt = || {
        let room = to_pipe.map_or(Ok(usize::MAX), PipeEnd::room)?;
        let limit = count.min(MAX_COPY).min(room as u64);
        let bytes = match (&reading, from_pipe) {
            (Some(cursor), _) => cursor.peek(limit)?,
            (_, Some(pipe)) => pipe.peek(limit as usize)?,
            _ => {
                let mut bytes = vec![0; limit as usize];
                let count = source.read(&mut &mut bytes[..], None)?;
                bytes.truncate(count);
                bytes
            }
        };
        let offset = writing.as_ref().map(|cursor| cursor.offset);
        let moved = match bytes.len() {
            0 => 0,
            _ => sink.write(t.kernel, &mut &bytes[..], offset)?,
        };
        if let Some(pipe) = from_pipe {
            pipe.skip(moved);
        }
        Ok(moved as u64)
    };
    let deadline = match flags & linux::SPLICE_F_NONBLOCK {
        0 => source
            .deadline(t.kernel, false)
            .min(sink.deadline(t.kernel, true)),
        _ => 0,
    };
    let result = t.retry(deadline, attempt).await;
    if result == Err(EPIPE) {
        io::raise_sigpipe(t);
    }
    let mut cursors = reading.iter().chain(&writing);
    cursors.try_fold(result?, |moved, cursor| cursor.advance(t, moved))
}
