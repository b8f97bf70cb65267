//! Opening files by name, and adding, moving and removing names.

use linux::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDONLY, O_TRUNC, O_WRONLY};
use linux::{S_IFDIR, S_IFLNK};

use crate::file::{Body, OpenFile, Pipe};
use crate::fs::path::{self, MAX_LINKS, Path, Place};
use crate::fs::{Kind, Node, Timestamp, system};
use crate::prelude::*;

pub async fn open(t: &Thread, folder: i32, address: u64, flags: u32, permissions: u32) -> Result {
    let path = Path::read(t, folder, address)?;
    let flags = if flags & O_PATH == 0 {
        flags
    } else {
        flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | linux::O_CLOEXEC)
    };
    // Opening can create or empty a file, which must not happen if there is no descriptor for it.
    t.process.files.find_free(0..t.process.descriptor_limit())?;
    let (node, created) = find_or_create(t, &path, flags, permissions)?;
    ensure(
        flags & O_DIRECTORY == 0 || created || node.format() == S_IFDIR,
        ENOTDIR,
    )?;
    let mode = flags & linux::O_ACCMODE;
    let body = match &node {
        _ if flags & O_PATH != 0 => Body::Path,
        _ if node.format() == S_IFLNK => return Err(ELOOP),
        _ if node.format() == S_IFDIR => {
            ensure(mode == O_RDONLY && flags & O_CREAT == 0, EISDIR)?;
            node.permit(linux::R_OK)?;
            Body::Folder(RefCell::default())
        }
        Node::Anonymous(file) => return t.process.install(file.clone(), flags),
        _ => {
            let read = if mode == O_WRONLY { 0 } else { linux::R_OK };
            let write = if mode == O_RDONLY && flags & O_TRUNC == 0 {
                0
            } else {
                linux::W_OK
            };
            node.permit(if created { 0 } else { read | write })?;
            open_file(t, &node, flags).await?
        }
    };
    t.process
        .install(OpenFile::new(t.kernel, Some(node), body, flags), flags)
}

/// The node, and whether it is new.
fn find_or_create(t: &Thread, path: &Path, flags: u32, permissions: u32) -> Result<(Node, bool)> {
    let empty = || Kind::File(RefCell::default());
    let exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
    let follow = flags & O_NOFOLLOW == 0 && !exclusive;
    match path.find(
        t,
        if follow {
            0
        } else {
            linux::AT_SYMLINK_NOFOLLOW
        },
    ) {
        Ok(folder) if flags & linux::O_TMPFILE == linux::O_TMPFILE => {
            folder.writable()?.children()?;
            Ok((Node::Tmp(path::new_inode(t, empty(), permissions)), true))
        }
        Ok(_) if exclusive => Err(EEXIST),
        Err(ENOENT) if flags & O_CREAT != 0 => {
            // The name may be that of a link to where the file is to be.
            let mut place = path.place(t)?;
            for _ in 0..MAX_LINKS {
                let Ok(link) = place.get(t.kernel) else { break };
                place = Place::new(t, place.folder, &link.target(t)?)?;
            }
            ensure(!place.slash, EISDIR)?;
            Ok((Node::Tmp(place.create(t, empty(), permissions)?), true))
        }
        found => Ok((found?, false)),
    }
}

async fn open_file(t: &Thread, node: &Node, flags: u32) -> Result<Body> {
    let (kernel, report) = (t.kernel, |make| Ok(Body::Report(RefCell::default(), make)));
    match node {
        Node::Archive(entry) => Ok(Body::Constant(entry.bytes())),
        Node::Tmp(inode) => match &inode.kind {
            Kind::File(_) => {
                if flags & O_TRUNC != 0 {
                    inode.truncate(t.kernel, 0)?;
                }
                Ok(Body::Tmp(inode.clone()))
            }
            Kind::Fifo(pipe) => open_fifo(t, pipe, flags).await,
            _ => Err(ENXIO),
        },
        &Node::System(entry @ system::Entry { numbers, .. }) => match entry.kind() {
            system::Kind::Device(device) => device.open(t.kernel),
            system::Kind::Terminal(open) => open(t, entry.numbers[0], flags).map(Body::Stream),
            system::Kind::Fixed(text) => Ok(Body::Text(text.into())),
            system::Kind::Text(make) if entry.is_in_proc() => {
                report(Box::new(move || make(kernel, numbers[0])))
            }
            system::Kind::Text(make) => make(kernel, numbers[0]).map(Body::Text),
            system::Kind::Detail(make) => report(Box::new(move || make(kernel, numbers))),
            _ => Err(ENXIO),
        },
        Node::Anonymous(_) => Err(ENXIO),
    }
}

async fn open_fifo(t: &Thread, pipe: &Rc<Pipe>, flags: u32) -> Result<Body> {
    let mode = flags & linux::O_ACCMODE;
    let end = pipe.open(mode);
    let others = if mode == O_RDONLY {
        &pipe.writers
    } else {
        &pipe.readers
    };
    let before = others.opened.get();
    if flags & linux::O_NONBLOCK == 0 {
        t.until(NEVER, || {
            (others.open.get() != 0 || others.opened.get() != before).then_some(())
        })
        .await?;
    } else {
        ensure(mode == O_RDONLY || others.open.get() != 0, ENXIO)?;
    }
    Ok(Body::Stream(end))
}

fn place(t: &Thread, folder: i32, address: u64) -> Result<Place> {
    Path::read(t, folder, address)?.place(t)
}

pub fn mkdir(t: &Thread, folder: i32, address: u64, permissions: u32) -> Result {
    place(t, folder, address)?
        .create(t, Kind::Folder(RefCell::default()), permissions)
        .map(|_| 0)
}

pub fn mknod(t: &Thread, folder: i32, address: u64, mode: u32) -> Result {
    let kind = match mode & linux::S_IFMT {
        0 | linux::S_IFREG => Kind::File(RefCell::default()),
        linux::S_IFIFO => Kind::Fifo(Pipe::new()),
        linux::S_IFSOCK => Kind::Socket,
        _ => return Err(EPERM),
    };
    place(t, folder, address)?.create(t, kind, mode).map(|_| 0)
}

pub fn symlink(t: &Thread, target: u64, folder: i32, address: u64) -> Result {
    let target = t.read_path(target)?;
    ensure(!target.is_empty(), ENOENT)?;
    place(t, folder, address)?
        .create(t, Kind::Link(target), 0o777)
        .map(|_| 0)
}

pub fn link(t: &Thread, old: (i32, u64), new: (i32, u64), flags: u32) -> Result {
    let follow = if flags & linux::AT_SYMLINK_FOLLOW == 0 {
        linux::AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    let node = Path::read(t, old.0, old.1)?.find(t, follow | flags & linux::AT_EMPTY_PATH)?;
    ensure(node.format() != S_IFDIR, EPERM)?;
    place(t, new.0, new.1)?
        .link(t.kernel, node.writable().map_err(|_| EXDEV)?)
        .map(|()| 0)
}

/// A place that holds something that can be moved or removed.
fn occupied(t: &Thread, folder: i32, address: u64) -> Result<Place> {
    let place = place(t, folder, address)?;
    let is_folder = place.get(t.kernel)?.format() == S_IFDIR;
    ensure(is_folder || !place.slash, ENOTDIR)?;
    ensure(!matches!(&place.name[..], b"." | b".."), EINVAL)?;
    Ok(place)
}

pub fn unlink(t: &Thread, folder: i32, address: u64, flags: u32) -> Result {
    let place = occupied(t, folder, address)?;
    let is_folder = flags & linux::AT_REMOVEDIR != 0;
    place
        .writable_folder()?
        .unlink(&place.name, is_folder, Timestamp::now(t.kernel))
        .map(|()| 0)
}

pub fn rename(t: &Thread, old: (i32, u64), new: (i32, u64), flags: u32) -> Result {
    ensure(flags & !linux::RENAME_NOREPLACE == 0, EINVAL)?;
    let (old, new) = (occupied(t, old.0, old.1)?, place(t, new.0, new.1)?);
    ensure(old.folder.id().0 == new.folder.id().0, EXDEV)?;
    ensure(!matches!(&new.name[..], b"." | b".."), EBUSY)?;
    ensure(
        !new.slash || old.get(t.kernel)?.format() == S_IFDIR,
        ENOTDIR,
    )?;
    match new.get(t.kernel) {
        Ok(_) => ensure(flags == 0, EEXIST)?,
        Err(error) => ensure(error == ENOENT, error)?,
    }
    let (from, to) = (old.writable_folder()?, new.writable_folder()?);
    from.rename(&old.name, to, &new.name, Timestamp::now(t.kernel))
        .map(|()| 0)
}

pub fn readlink(t: &Thread, folder: i32, address: u64, to: u64, room: i32) -> Result {
    ensure(room > 0, EINVAL)?;
    let mut target = Path::read(t, folder, address)?
        .find(t, linux::AT_SYMLINK_NOFOLLOW)?
        .target(t)?;
    target.truncate(room as usize);
    t.memory()
        .write_bytes(to, &target)
        .map(|()| target.len() as u64)
}

pub fn getcwd(t: &Thread, to: u64, room: u64) -> Result {
    let folder = t.process.folder.borrow();
    ensure(
        !matches!(&*folder, Node::Tmp(inode) if !inode.is_linked()),
        ENOENT,
    )?;
    let mut path = folder.path();
    path.push(0);
    ensure(path.len() as u64 <= room, ERANGE)?;
    t.memory()
        .write_bytes(to, &path)
        .map(|()| path.len() as u64)
}
