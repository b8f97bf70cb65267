//! Calls on a file as a whole, which a program names by path or by descriptor.

use crate::fs::path::Path;
use crate::fs::{Metadata, Node, Timestamp};
use crate::kernel::NOMINAL_MEMORY;
use crate::memory::Plain;
use crate::prelude::*;

#[derive(Clone, Copy)]
pub enum Target {
    /// A folder's descriptor, the address of a path from there, and `AT_*` flags.
    Path(i32, u64, u32),
    Open(i32),
}

impl Target {
    pub fn node(self, t: &Thread) -> Result<Node> {
        match self {
            Self::Path(folder, address, flags) => Path::read(t, folder, address)?.find(t, flags),
            Self::Open(fd) => Ok(Node::of(&t.process.files.get(fd)?)),
        }
    }

    fn metadata(self, t: &Thread) -> Result<Metadata> {
        match self {
            // This is how the C library does `fstat`.
            Self::Path(fd @ 0.., address, flags)
                if flags & linux::AT_EMPTY_PATH != 0 && t.read::<u8>(address)? == 0 =>
            {
                Self::Open(fd).metadata(t)
            }
            Self::Path(..) => Ok(self.node(t)?.metadata()),
            Self::Open(fd) => Ok(t.process.files.get(fd)?.metadata()),
        }
    }
}

pub fn stat(t: &Thread, target: Target, to: u64) -> Result {
    let file = target.metadata(t)?;
    let [accessed, modified, changed] = file.times;
    let stat = linux::stat {
        st_dev: file.device,
        st_ino: file.inode,
        st_nlink: file.links.into(),
        st_mode: file.mode,
        st_uid: file.owner,
        st_gid: file.owner,
        st_rdev: file.special,
        st_size: file.size as i64,
        st_blksize: PAGE_SIZE as i64,
        st_blocks: file.size.div_ceil(512) as i64,
        st_atime: accessed.seconds as u64,
        st_atime_nsec: accessed.nanoseconds.into(),
        st_mtime: modified.seconds as u64,
        st_mtime_nsec: modified.nanoseconds.into(),
        st_ctime: changed.seconds as u64,
        st_ctime_nsec: changed.nanoseconds.into(),
        ..Plain::zeroed()
    };
    t.write(to, stat)
}

pub fn statx(t: &Thread, target: Target, to: u64) -> Result {
    let file = target.metadata(t)?;
    let [stx_atime, stx_mtime, stx_ctime] = file.times.map(|time| linux::statx_timestamp {
        tv_sec: time.seconds,
        tv_nsec: time.nanoseconds,
        __reserved: 0,
    });
    let statx = linux::statx {
        stx_mask: linux::STATX_BASIC_STATS,
        stx_dev_minor: file.device as u32,
        stx_rdev_major: (file.special >> 8) as u32,
        stx_rdev_minor: (file.special & 0xff) as u32,
        stx_ino: file.inode,
        stx_nlink: file.links,
        stx_mode: file.mode as u16,
        stx_uid: file.owner,
        stx_gid: file.owner,
        stx_size: file.size,
        stx_blksize: PAGE_SIZE as u32,
        stx_blocks: file.size.div_ceil(512),
        stx_atime,
        stx_mtime,
        stx_ctime,
        ..Plain::zeroed()
    };
    t.write(to, statx)
}

pub fn statfs(t: &Thread, target: Target, to: u64) -> Result {
    const ST_RDONLY: i64 = 1;
    const ST_VALID: i64 = 0x20;
    let writable = target.node(t)?.writable().is_ok();
    let blocks = (NOMINAL_MEMORY / PAGE_SIZE) as i64;
    let free = if writable { blocks } else { 0 };
    let statfs = linux::statfs {
        f_type: linux::TMPFS_MAGIC.into(),
        f_bsize: PAGE_SIZE as i64,
        f_frsize: PAGE_SIZE as i64,
        f_blocks: blocks,
        f_bfree: free,
        f_bavail: free,
        f_files: blocks,
        f_ffree: free,
        f_namelen: linux::NAME_MAX.into(),
        f_flags: ST_VALID | if writable { 0 } else { ST_RDONLY },
        ..Plain::zeroed()
    };
    t.write(to, statfs)
}

pub fn access(t: &Thread, target: Target, wanted: u32) -> Result {
    ensure(wanted <= 7, EINVAL)?;
    target.node(t)?.permit(wanted).map(|()| 0)
}

pub fn chdir(t: &Thread, target: Target) -> Result {
    let folder = target.node(t)?.child(t.kernel, b".")?;
    t.process.folder.replace(folder);
    Ok(0)
}

pub fn truncate(t: &Thread, target: Target, size: i64) -> Result {
    ensure(size >= 0, EINVAL)?;
    let node = target.node(t)?;
    node.permit(linux::W_OK)?;
    node.writable()?.truncate(t.kernel, size as u64).map(|()| 0)
}

pub fn chmod(t: &Thread, target: Target, permissions: u32) -> Result {
    let node = target.node(t)?;
    let inode = node.writable()?;
    inode.permissions.set(permissions & 0o7777);
    inode.changed(Timestamp::now(t.kernel));
    Ok(0)
}

pub fn chown(t: &Thread, target: Target, user: u32, group: u32) -> Result {
    target.node(t)?.writable()?;
    super::system::keep_ids(&[user, group])
}

pub fn set_times(t: &Thread, target: Target, times: u64) -> Result {
    let node = target.node(t)?;
    let inode = node.writable()?;
    let now = Timestamp::now(t.kernel);
    let given: [[i64; 2]; 2] = t
        .read_optional(times)?
        .unwrap_or([[0, linux::UTIME_NOW.into()]; 2]);
    let choose = |index: usize| match given[index] {
        [_, special] if special == linux::UTIME_NOW.into() => Ok(now),
        [_, special] if special == linux::UTIME_OMIT.into() => Ok(inode.times.get()[index]),
        [seconds, nanoseconds @ 0..1_000_000_000] => Ok(Timestamp {
            seconds,
            nanoseconds: nanoseconds as u32,
        }),
        _ => Err(EINVAL),
    };
    inode.times.set([choose(0)?, choose(1)?, now]);
    Ok(0)
}
