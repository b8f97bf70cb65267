//! The socket calls, which carry addresses, options and messages to and from a program.

use linux_raw_sys::net::*;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{ancillary, descriptors, io};
use crate::file::{OpenFile, events_where};
use crate::fs::Kind;
use crate::fs::path::Path;
use crate::memory::{Buffer, Sink};
use crate::net::{Address, Ancillary, Received, STORAGE, Socket};
use crate::prelude::*;

/// The size of `struct sockaddr_storage`.
const MAX_ADDRESS: u32 = 128;

/// A `struct msghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    name: u64,
    name_length: [u32; 2],
    parts: u64,
    part_count: u64,
    control: u64,
    control_length: u64,
    flags: [u32; 2],
}

impl Header {
    fn read(t: &Thread, address: u64) -> Result<Self> {
        let mut header = Self::new_zeroed();
        t.memory()
            .read_into(address, header.as_mut_bytes())
            .map(|()| header)
    }
}

fn socket_of(file: &OpenFile) -> Result<&Socket> {
    file.downcast().ok_or(ENOTSOCK)
}

pub fn with(t: &Thread, fd: i32, action: impl FnOnce(&Socket) -> Result<()>) -> Result {
    action(socket_of(&*t.process.files.get(fd)?)?).map(|()| 0)
}

/// A new socket, and the flags that came with its type.
fn create(t: &Thread, family: u32, kind: u32, protocol: u32) -> Result<(Rc<Socket>, u32)> {
    let (kind, flags) = (kind & 0xf, kind & !0xf);
    let kind = if family == AF_NETLINK && kind == SOCK_RAW {
        SOCK_DGRAM
    } else {
        kind
    };
    ensure(
        matches!(family, AF_UNIX | AF_INET | AF_INET6 | AF_NETLINK),
        EAFNOSUPPORT,
    )?;
    ensure(
        matches!(
            (family, kind),
            (_, SOCK_DGRAM)
                | (AF_UNIX | AF_INET | AF_INET6, SOCK_STREAM)
                | (AF_UNIX, SOCK_SEQPACKET)
        ),
        ESOCKTNOSUPPORT,
    )?;
    let protocol = Socket::choose_protocol(family, kind, protocol)?;
    Ok((
        Socket::new(t.kernel, t.process.id.get(), family, kind, protocol),
        flags,
    ))
}

pub fn socket(t: &Thread, family: u32, kind: u32, protocol: u32) -> Result {
    let (socket, flags) = create(t, family, kind, protocol)?;
    descriptors::install(t, socket, linux::O_RDWR, flags)
}

pub fn socketpair(t: &Thread, family: u32, kind: u32, protocol: u32, to: u64) -> Result {
    let ((one, flags), (two, _)) = (
        create(t, family, kind, protocol)?,
        create(t, family, kind, protocol)?,
    );
    ensure(family == AF_UNIX, EOPNOTSUPP)?;
    one.join(&two);
    descriptors::install_pair(t, [(one, linux::O_RDWR), (two, linux::O_RDWR)], flags, to)
}

/// `locate` gives the inode that a path stands for.
fn read_address(
    t: &Thread,
    socket: &Socket,
    from: u64,
    length: u32,
    locate: impl FnOnce(Path) -> Result,
) -> Result<Address> {
    ensure(length <= MAX_ADDRESS, EINVAL)?;
    let address = Address::decode(
        &t.memory().read_bytes(from, length as usize)?,
        socket.family,
    )?;
    match address.path() {
        Some(path) => Ok(Address::Unix {
            name: path.into(),
            inode: locate(Path::new(path))?,
        }),
        None => Ok(address),
    }
}

fn read_target(t: &Thread, socket: &Socket, from: u64, length: u32) -> Result<Address> {
    read_address(t, socket, from, length, |path| {
        if path.text == STORAGE {
            return Ok(0);
        }
        Ok(path
            .find(t, 0)?
            .writable()
            .map_err(|_| ECONNREFUSED)?
            .number)
    })
}

/// Writes as much of `bytes` as the program has room for, and gives their whole length.
fn write_cut(t: &Thread, bytes: &[u8], to: u64, room: u32) -> Result<u32> {
    ensure(room as i32 >= 0, EINVAL)?;
    t.memory()
        .write_bytes(to, &bytes[..bytes.len().min(room as usize)])?;
    Ok(bytes.len() as u32)
}

fn write_address(
    t: &Thread,
    socket: &Socket,
    address: Option<&Address>,
    to: u64,
    length: u64,
) -> Result<()> {
    if to != 0 {
        let bytes = address
            .map(|address| address.encode(socket.family))
            .unwrap_or_default();
        t.write(length, write_cut(t, &bytes, to, t.read(length)?)?)?;
    }
    Ok(())
}

pub fn bind(t: &Thread, fd: i32, from: u64, length: u32) -> Result {
    with(t, fd, |socket| {
        if socket.family == AF_NETLINK {
            return Ok(());
        }
        ensure(!socket.local.borrow().is_bound(), EINVAL)?;
        let create = |path: Path| match path.place(t)?.create(t, Kind::Socket, 0o777) {
            Err(EEXIST) => Err(EADDRINUSE),
            created => Ok(created?.number),
        };
        socket.bind(read_address(t, socket, from, length, create)?)
    })
}

pub async fn connect(t: &Thread, fd: i32, from: u64, length: u32) -> Result {
    let file = t.process.files.get(fd)?;
    let socket = socket_of(&file)?;
    if socket.kind == SOCK_DGRAM && t.read::<u16>(from)? == AF_UNSPEC as u16 {
        socket.peer.take();
        return Ok(0);
    }
    // The outcome of an earlier call that did not wait for it.
    if socket.kind == SOCK_STREAM && socket.peer.borrow().is_none() {
        socket.check_error()?;
    }
    let started = socket.connect(read_target(t, socket, from, length)?);
    // Programs expect this of TCP even on loopback, where the outcome is already known.
    if file.has(linux::O_NONBLOCK) && socket.kind == SOCK_STREAM && socket.family != AF_UNIX {
        match started {
            Err(ECONNREFUSED) => socket.fail_later(ECONNREFUSED),
            started => started?,
        }
        return Err(EINPROGRESS);
    }
    started?;
    match t
        .retry(file.deadline(t.kernel, true), || {
            socket.connection_outcome()
        })
        .await
    {
        Err(EAGAIN) => Err(EINPROGRESS),
        outcome => outcome.map(|()| 0).map_err(never_restart),
    }
}

pub async fn accept(t: &Thread, fd: i32, to: u64, length: u64, flags: u32) -> Result {
    let file = t.process.files.get(fd)?;
    let listener = socket_of(&file)?;
    // These would fail only after the connection was taken, and lose it.
    ensure(flags & !(linux::O_CLOEXEC | linux::O_NONBLOCK) == 0, EINVAL)?;
    t.process.files.find_free(0..t.process.descriptor_limit())?;
    let socket = t
        .retry(file.deadline(t.kernel, false), || listener.accept())
        .await?;
    write_address(t, &socket, socket.peer.borrow().as_ref(), to, length)?;
    descriptors::install(t, socket, linux::O_RDWR, flags)
}

pub fn name(t: &Thread, fd: i32, to: u64, length: u64, of_peer: bool) -> Result {
    with(t, fd, |socket| {
        let address = if of_peer {
            socket.peer_address()
        } else {
            Some(socket.local.borrow().clone())
        };
        write_address(t, socket, Some(&address.ok_or(ENOTCONN)?), to, length)
    })
}

pub fn setsockopt(t: &Thread, fd: i32, level: u32, name: u32, from: u64, length: u32) -> Result {
    with(t, fd, |socket| {
        socket.set_option(
            level,
            name,
            &t.memory().read_bytes(from, length.min(256) as usize)?,
        )
    })
}

pub fn getsockopt(t: &Thread, fd: i32, level: u32, name: u32, to: u64, length: u64) -> Result {
    with(t, fd, |socket| {
        let room = t.read(length)?;
        t.write(
            length,
            write_cut(t, &socket.option(level, name)?, to, room)?.min(room),
        )
        .map(drop)
    })
}

fn deadline(t: &Thread, file: &OpenFile, flags: u32, writing: bool) -> Result {
    ensure(flags & MSG_OOB == 0, EOPNOTSUPP)?;
    ensure(flags & MSG_ERRQUEUE == 0, EAGAIN)?;
    Ok(if flags & MSG_DONTWAIT == 0 {
        file.deadline(t.kernel, writing)
    } else {
        0
    })
}

pub async fn send(
    t: &Thread,
    fd: i32,
    mut from: Buffer,
    flags: u32,
    (name, length): (u64, u32),
    mut ancillary: Ancillary,
) -> Result {
    let file = t.process.files.get(fd)?;
    let socket = socket_of(&file)?;
    ensure(
        ancillary.rights.is_empty() || socket.family == AF_UNIX,
        EINVAL,
    )?;
    let to = (name != 0 && length != 0)
        .then(|| read_target(t, socket, name, length))
        .transpose()?;
    from.check_readable()?;
    let (deadline, sigpipe) = (deadline(t, &file, flags, true)?, flags & MSG_NOSIGNAL == 0);
    io::write_all(t, deadline, &mut from, sigpipe, |from| {
        socket.send(from, to.as_ref(), &mut ancillary)
    })
    .await
}

pub async fn sendmsg(t: &Thread, fd: i32, address: u64, flags: u32) -> Result {
    let header = Header::read(t, address)?;
    let ancillary = ancillary::read(t, header.control, header.control_length)?;
    let from = Buffer::gather(t, header.parts, header.part_count)?;
    send(
        t,
        fd,
        from,
        flags,
        (header.name, header.name_length[0]),
        ancillary,
    )
    .await
}

pub async fn sendmmsg(t: &Thread, fd: i32, array: u64, count: u32, flags: u32) -> Result {
    let count = count.min(linux::UIO_MAXIOV).into();
    for index in 0..count {
        let entry = array.saturating_add(index * size_of::<mmsghdr>() as u64);
        match sendmsg(t, fd, entry, flags).await {
            Ok(sent) => t.write(entry + size_of::<Header>() as u64, sent as u32)?,
            Err(error) => return if index == 0 { Err(error) } else { Ok(index) },
        };
    }
    Ok(count)
}

/// Gives the call's result too.
async fn receive(
    t: &Thread,
    file: &OpenFile,
    mut to: Buffer,
    flags: u32,
) -> Result<(u64, Received)> {
    let socket = socket_of(file)?;
    let (deadline, peek) = (deadline(t, file, flags, false)?, flags & MSG_PEEK != 0);
    let mut received = t.retry(deadline, || socket.receive(&mut to, peek)).await?;
    if socket.kind != SOCK_STREAM {
        let count = if flags & MSG_TRUNC == 0 {
            received.copied
        } else {
            received.length
        };
        return Ok((count as u64, received));
    }
    let mut total = received.copied;
    while flags & MSG_WAITALL != 0
        && !peek
        && to.room() != 0
        && received.copied != 0
        && received.ancillary.rights.is_empty()
    {
        received = t
            .retry(deadline, || socket.receive(&mut to, false))
            .await
            .unwrap_or_default();
        total += received.copied;
    }
    Ok((total as u64, received))
}

pub async fn recvfrom(
    t: &Thread,
    fd: i32,
    to: Buffer,
    flags: u32,
    name: u64,
    length: u64,
) -> Result {
    let file = t.process.files.get(fd)?;
    let (count, received) = receive(t, &file, to, flags).await?;
    write_address(t, socket_of(&file)?, received.sender.as_ref(), name, length).map(|()| count)
}

pub async fn recvmsg(t: &Thread, fd: i32, address: u64, flags: u32) -> Result {
    let file = t.process.files.get(fd)?;
    let mut header = Header::read(t, address)?;
    let to = Buffer::gather(t, header.parts, header.part_count)?;
    let (count, received) = receive(t, &file, to, flags).await?;
    if header.name != 0 {
        let family = socket_of(&file)?.family;
        let bytes = received
            .sender
            .map(|sender| sender.encode(family))
            .unwrap_or_default();
        header.name_length[0] = write_cut(t, &bytes, header.name, header.name_length[0])?;
    }
    let on_exec = if flags & MSG_CMSG_CLOEXEC == 0 {
        0
    } else {
        linux::O_CLOEXEC
    };
    let control = ancillary::Encoded::new(t, &received.ancillary, header.control_length, on_exec);
    t.memory().write_bytes(header.control, &control.bytes)?;
    header.control_length = control.bytes.len() as u64;
    header.flags[0] = flags & MSG_CMSG_CLOEXEC
        | events_where([
            (MSG_TRUNC, received.copied < received.length),
            (MSG_CTRUNC, control.cut),
        ]);
    t.memory()
        .write_bytes(address, header.as_bytes())
        .map(|()| count)
}
