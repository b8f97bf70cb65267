//! Making, copying, controlling, locking and closing descriptors.

use linux::{O_CLOEXEC, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY};
use linux_raw_sys::ioctl::{FIOCLEX, FIONBIO, FIONCLEX, FIONREAD};

use crate::file::{Body, EventCounter, OpenFile, Pipe, PipeEnd, Stream};
use crate::fs::{Kind, Lock, Node, Owner, path};
use crate::prelude::*;

const MAX_PIPE_CAPACITY: u64 = 1 << 20;

/// Gives a stream a descriptor. `flags` may hold `O_CLOEXEC` and `O_NONBLOCK`.
pub fn install(t: &Thread, stream: Rc<dyn Stream>, mode: u32, flags: u32) -> Result {
    ensure(flags & !(O_CLOEXEC | O_NONBLOCK) == 0, EINVAL)?;
    t.process.install(
        OpenFile::new(t.kernel, None, Body::Stream(stream), mode | flags),
        flags,
    )
}

/// Gives descriptors to both streams or to neither, and writes them to `address`.
pub fn install_pair(
    t: &Thread,
    [first, second]: [(Rc<dyn Stream>, u32); 2],
    flags: u32,
    address: u64,
) -> Result {
    t.write(address, [-1_i32; 2])?;
    let first = install(t, first.0, first.1, flags)? as i32;
    match install(t, second.0, second.1, flags) {
        Ok(second) => t.write(address, [first, second as i32]),
        Err(error) => t.process.close(first).and(Err(error)),
    }
}

pub fn pipe(t: &Thread, address: u64, flags: u32) -> Result {
    let pipe = Pipe::new();
    install_pair(
        t,
        [O_RDONLY, O_WRONLY].map(|mode| (pipe.open(mode) as _, mode)),
        flags,
        address,
    )
}

pub fn eventfd(t: &Thread, count: u32, flags: u32) -> Result {
    let counter = EventCounter::new(count.into(), flags & linux::EFD_SEMAPHORE != 0);
    install(t, Rc::new(counter), O_RDWR, flags & !linux::EFD_SEMAPHORE)
}

pub fn memfd_create(t: &Thread, name: u64, flags: u32) -> Result {
    t.read_path(name)?;
    ensure(
        flags & !(linux::MFD_CLOEXEC | linux::MFD_ALLOW_SEALING) == 0,
        EINVAL,
    )?;
    let inode = path::new_inode(t, Kind::File(RefCell::default()), 0o777);
    let file = OpenFile::new(
        t.kernel,
        Some(Node::Tmp(inode.clone())),
        Body::Tmp(inode),
        O_RDWR,
    );
    t.process.install(
        file,
        if flags & linux::MFD_CLOEXEC != 0 {
            O_CLOEXEC
        } else {
            0
        },
    )
}

pub fn close(t: &Thread, fd: i32) -> Result {
    t.process.close(fd).map(|_| 0)
}

pub fn close_range(t: &Thread, first: u32, last: u32, flags: u32) -> Result {
    const CLOSE_RANGE_CLOEXEC: u32 = 4;
    ensure(first <= last && flags & !CLOSE_RANGE_CLOEXEC == 0, EINVAL)?;
    for fd in t
        .process
        .files
        .numbers()
        .into_iter()
        .filter(|fd| (first..=last).contains(fd))
    {
        match flags {
            0 => drop(t.process.close(fd as i32)?),
            _ => t.process.files.set_close_on_exec(fd as i32, true)?,
        }
    }
    Ok(0)
}

pub fn dup(t: &Thread, fd: i32) -> Result {
    t.process.install(t.process.files.get(fd)?, 0)
}

pub fn dup3(t: &Thread, old: i32, new: i32, flags: u32) -> Result {
    ensure(old != new && flags & !O_CLOEXEC == 0, EINVAL)?;
    let file = t.process.files.get(old)?;
    ensure((new as u64) < t.process.descriptor_limit(), EBADF)?;
    drop(t.process.close(new));
    t.process.files.set(new as u64, file, flags != 0);
    Ok(new as u64)
}

pub async fn fcntl(t: &Thread, fd: i32, command: u32, argument: u64) -> Result {
    let files = &t.process.files;
    let file = files.get(fd)?;
    let number = u64::from(argument as u32);
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            ensure(number < t.process.descriptor_limit(), EINVAL)?;
            let new = files.find_free(number..t.process.descriptor_limit())?;
            files.set(new, file, command == linux::F_DUPFD_CLOEXEC);
            Ok(new)
        }
        linux::F_GETFD => files.closes_on_exec(fd).map(u64::from),
        linux::F_SETFD => files
            .set_close_on_exec(fd, argument as u32 & linux::FD_CLOEXEC != 0)
            .map(|()| 0),
        linux::F_GETFL => Ok(file.flags.get().into()),
        linux::F_SETFL => {
            let changeable = linux::O_APPEND | O_NONBLOCK;
            file.flags
                .update(|flags| flags & !changeable | argument as u32 & changeable);
            Ok(0)
        }
        linux::F_GETPIPE_SZ | linux::F_SETPIPE_SZ => {
            let capacity = &file.downcast::<PipeEnd>().ok_or(EBADF)?.pipe.capacity;
            if command == linux::F_SETPIPE_SZ {
                ensure(number <= MAX_PIPE_CAPACITY, EPERM)?;
                capacity.set(number.max(PAGE_SIZE).next_power_of_two() as usize);
            }
            Ok(capacity.get() as u64)
        }
        linux::F_GETLK..=linux::F_SETLKW => {
            record_lock(
                t,
                &file,
                Owner::Process(t.process.id.get()),
                command,
                argument,
            )
            .await
        }
        linux::F_OFD_GETLK..=linux::F_OFD_SETLKW => {
            let command = command - linux::F_OFD_GETLK + linux::F_GETLK;
            record_lock(
                t,
                &file,
                Owner::Description(Rc::downgrade(&file)),
                command,
                argument,
            )
            .await
        }
        _ => Err(EINVAL),
    }
}

async fn record_lock(
    t: &Thread,
    file: &Rc<OpenFile>,
    owner: Owner,
    command: u32,
    address: u64,
) -> Result {
    // A `struct flock`: its type and `whence` share the first word, and the last is a process id.
    let [first, start, length, _]: [i64; 4] = t.read(address)?;
    let (kind, whence) = (u32::from(first as u16), u32::from((first >> 16) as u16));
    let origin = match whence {
        linux::SEEK_SET => 0,
        linux::SEEK_CUR => file.position.get(),
        linux::SEEK_END => file.metadata().size,
        _ => return Err(EINVAL),
    };
    let start = origin.checked_add_signed(start).ok_or(EINVAL)?;
    let end = if length == 0 {
        u64::MAX
    } else {
        start.checked_add_signed(length).ok_or(EOVERFLOW)?
    };
    let range = start.min(end)..start.max(end);
    let lock = Lock {
        file: Node::of(file).id(),
        owner,
        range,
        exclusive: kind == linux::F_WRLCK,
    };
    ensure(kind <= linux::F_UNLCK, EINVAL)?;
    if command == linux::F_GETLK {
        let Some(held) = t.kernel.locks.conflict(&lock) else {
            return t.write(address, linux::F_UNLCK as u16);
        };
        let Range { start, end } = held.range;
        let holder = if let Owner::Process(id) = held.owner {
            id
        } else {
            u32::MAX
        };
        let length = if end == u64::MAX { 0 } else { end - start };
        return t.write(
            address,
            [held.exclusive.into(), start, length, holder.into()],
        );
    }
    if kind == linux::F_UNLCK {
        t.kernel.locks.release(&lock);
        return Ok(0);
    }
    ensure(
        if lock.exclusive {
            file.can_write()
        } else {
            file.can_read()
        },
        EBADF,
    )?;
    acquire(t, &lock, command == linux::F_SETLKW).await
}

async fn acquire(t: &Thread, lock: &Lock, wait: bool) -> Result {
    t.retry(if wait { NEVER } else { 0 }, || {
        t.kernel.locks.acquire(lock)
    })
    .await
    .map(|()| 0)
}

pub async fn flock(t: &Thread, fd: i32, operation: u32) -> Result {
    let file = t.process.files.get(fd)?;
    let kind = operation & !linux::LOCK_NB;
    ensure(
        matches!(kind, linux::LOCK_SH | linux::LOCK_EX | linux::LOCK_UN),
        EINVAL,
    )?;
    let lock = Lock {
        file: Node::of(&file).id(),
        owner: Owner::Flock(Rc::downgrade(&file)),
        range: 0..u64::MAX,
        exclusive: kind == linux::LOCK_EX,
    };
    t.kernel.locks.release(&lock);
    if kind == linux::LOCK_UN {
        Ok(0)
    } else {
        acquire(t, &lock, kind == operation).await
    }
}

pub fn ioctl(t: &Thread, fd: i32, request: u32, argument: u64) -> Result {
    let file = t.process.files.get(fd)?;
    match request {
        FIOCLEX | FIONCLEX => t
            .process
            .files
            .set_close_on_exec(fd, request == FIOCLEX)
            .map(|()| 0),
        FIONBIO => {
            let flag = if t.read::<u32>(argument)? == 0 {
                0
            } else {
                O_NONBLOCK
            };
            file.flags.update(|flags| flags & !O_NONBLOCK | flag);
            Ok(0)
        }
        FIONREAD => {
            let rest = || Ok(file.metadata().size.saturating_sub(file.position.get()) as usize);
            t.write(
                argument,
                file.stream().map_or_else(rest, Stream::available)? as u32,
            )
        }
        _ => file.stream().ok_or(ENOTTY)?.control(t, request, argument),
    }
}
