//! The file tree: the image and the function (read-only), /tmp and /dev/shm, /dev, /proc and /sys.

mod archive;
mod dev;
mod locks;
pub mod path;
pub mod proc;
mod sys;
pub mod system;
mod tmp;

pub use locks::{Lock, Locks, Owner};
pub use tmp::{Inode, Kind};

use crate::file::OpenFile;
use crate::kernel::USER;
use crate::memory::FileView;
use crate::prelude::*;

const IMAGE_DEVICE: u64 = 1;
const FUNCTION_DEVICE: u64 = 2;
const TMP_DEVICE: u64 = 3;
const SYSTEM_DEVICE: u64 = 4;
const ANONYMOUS_DEVICE: u64 = 5;

#[derive(Clone, Copy, Default)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanoseconds: u32,
}

impl Timestamp {
    /// The time of files that keep none. Not 0, since a ZIP file can hold none before 1980.
    pub const FIXED: Self = Self {
        seconds: (crate::clock::ZYGOTE_EPOCH / SECOND) as i64,
        nanoseconds: 0,
    };

    pub fn now(kernel: &Kernel) -> Self {
        let now = kernel.clock.unix();
        Self {
            seconds: (now / SECOND) as i64,
            nanoseconds: (now % SECOND) as u32,
        }
    }
}

#[derive(Default)]
pub struct Metadata {
    pub device: u64,
    pub inode: u64,
    pub mode: u32,
    pub links: u32,
    pub owner: u32,
    pub size: u64,
    /// The number of the device that it stands for.
    pub special: u64,
    /// Of the last access, modification and change of status.
    pub times: [Timestamp; 3],
}

impl Metadata {
    fn new(device: u64, inode: u64, mode: u32) -> Self {
        Self {
            device,
            inode,
            mode,
            links: 1,
            times: [Timestamp::FIXED; 3],
            ..Self::default()
        }
    }
}

/// Anything that a path can lead to.
#[derive(Clone)]
pub enum Node {
    Archive(archive::Entry),
    Tmp(Rc<Inode>),
    System(system::Entry),
    /// A pipe, socket or the like, which only /proc gives a path.
    Anonymous(Rc<OpenFile>),
}

impl Node {
    pub fn root(kernel: &Kernel) -> Result<Self> {
        archive::Entry::root(kernel.pal.image(), true)
            .map(Self::Archive)
            .ok_or(ENOENT)
    }

    pub fn of(file: &Rc<OpenFile>) -> Self {
        file.node
            .clone()
            .unwrap_or_else(|| Self::Anonymous(file.clone()))
    }

    fn is_root(&self) -> bool {
        matches!(self, Self::Archive(entry) if entry.in_image && entry.index == 0)
    }

    pub fn mode(&self) -> u32 {
        match self {
            Self::Archive(entry) => entry.mode(),
            Self::Tmp(inode) => inode.mode(),
            Self::System(entry) => entry.mode(),
            Self::Anonymous(file) => file.stream().map_or(0, |stream| stream.format()) | 0o600,
        }
    }

    /// One of the `S_IF*`.
    pub fn format(&self) -> u32 {
        self.mode() & linux::S_IFMT
    }

    /// Its device and inode numbers.
    pub fn id(&self) -> (u64, u64) {
        match self {
            Self::Archive(entry) if entry.in_image => (IMAGE_DEVICE, u64::from(entry.index) + 1),
            Self::Archive(entry) => (FUNCTION_DEVICE, u64::from(entry.index) + 1),
            Self::Tmp(inode) => (TMP_DEVICE, inode.number),
            Self::System(entry) => (SYSTEM_DEVICE, entry.inode()),
            Self::Anonymous(file) => (ANONYMOUS_DEVICE, file.serial),
        }
    }

    pub fn metadata(&self) -> Metadata {
        let size = match self {
            Self::Tmp(inode) => return inode.metadata(),
            Self::Archive(_) if self.format() == linux::S_IFDIR => PAGE_SIZE,
            Self::Archive(entry) => entry.bytes().len() as u64,
            _ => 0,
        };
        let (device, inode) = self.id();
        let (owner, special) = match self {
            Self::System(entry) => (if entry.is_owned() { USER } else { 0 }, entry.device()),
            _ => (0, 0),
        };
        Metadata {
            size,
            owner,
            special,
            ..Metadata::new(device, inode, self.mode())
        }
    }

    /// Checks for all of `wanted`, of `R_OK`, `W_OK` and `X_OK`.
    pub fn permit(&self, wanted: u32) -> Result<()> {
        ensure(
            wanted & linux::W_OK == 0 || !matches!(self, Self::Archive(_)),
            EROFS,
        )?;
        ensure(self.mode() >> 6 & wanted == wanted, EACCES)
    }

    /// The inode, if this can be changed.
    pub fn writable(&self) -> Result<&Rc<Inode>> {
        match self {
            Self::Tmp(inode) => Ok(inode),
            _ => Err(EROFS),
        }
    }

    /// Looks `name` up in this folder, without following a link.
    pub fn child(&self, kernel: &Kernel, name: &[u8]) -> Result<Self> {
        ensure(self.format() == linux::S_IFDIR, ENOTDIR)?;
        self.permit(linux::X_OK)?;
        ensure(name.len() <= linux::NAME_MAX as usize, ENAMETOOLONG)?;
        let found = match (name, self) {
            (b".", _) => Some(self.clone()),
            (b"..", _) => self.parent(kernel),
            (_, Self::Archive(entry)) => {
                let over = self
                    .is_root()
                    .then(|| system::Entry::TOP.child(kernel, name));
                over.flatten()
                    .or_else(|| entry.child(name).map(Self::Archive))
            }
            (_, Self::Tmp(inode)) => inode.child(name).ok().map(Self::Tmp),
            (_, Self::System(entry)) => entry.child(kernel, name),
            (_, Self::Anonymous(_)) => None,
        };
        found.ok_or(ENOENT)
    }

    /// All that is in this folder, with `.` and `..`.
    pub fn children(&self, kernel: &Kernel) -> Vec<(Vec<u8>, Self)> {
        let mut all = vec![(b".".into(), self.clone())];
        all.extend(self.parent(kernel).map(|parent| (b"..".into(), parent)));
        match self {
            Self::Archive(entry) => {
                let over = if self.is_root() {
                    system::Entry::TOP.children(kernel)
                } else {
                    Vec::new()
                };
                let shown = entry
                    .children()
                    .filter(|c| over.iter().all(|(name, _)| name != c.name()));
                all.extend(shown.map(|child| (child.name().into(), Self::Archive(child))));
                all.extend(over);
            }
            Self::Tmp(inode) => {
                if let Ok(children) = inode.children() {
                    let children = children.borrow();
                    all.extend(
                        children
                            .iter()
                            .map(|(n, child)| (n.to_vec(), Self::Tmp(child.clone()))),
                    );
                }
            }
            Self::System(entry) => all.extend(entry.children(kernel)),
            Self::Anonymous(_) => {}
        }
        all
    }

    fn parent(&self, kernel: &Kernel) -> Option<Self> {
        let within = match self {
            Self::Archive(entry) => entry.parent().map(Self::Archive),
            Self::System(entry) => entry.parent().map(Self::System),
            Self::Tmp(inode) if Rc::ptr_eq(inode, &kernel.shm) => {
                system::Entry::at("/dev").map(Self::System)
            }
            Self::Tmp(inode) if Rc::ptr_eq(inode, &kernel.tmp) => None,
            Self::Tmp(inode) => return inode.parent().map(Self::Tmp),
            Self::Anonymous(_) => return None,
        };
        within.or_else(|| Self::root(kernel).ok())
    }

    /// Its absolute path, or for want of one what Linux shows in /proc.
    pub fn path(&self) -> Vec<u8> {
        use core::iter::successors;
        let mut names: Vec<Vec<u8>> = match self {
            _ if self.is_root() => return b"/".into(),
            Self::Archive(entry) => {
                let mount: &[u8] = if entry.in_image { b"" } else { b"/function" };
                let name = |e: archive::Entry| if e.index == 0 { mount } else { e.name() }.into();
                successors(Some(*entry), |e| e.parent()).map(name).collect()
            }
            Self::Tmp(inode) => successors(Some(inode.clone()), |i| i.parent())
                .map(|i| i.name().to_vec())
                .collect(),
            Self::System(entry) => successors(Some(*entry), |e| e.parent())
                .map(|e| e.name())
                .chain([Vec::new()])
                .collect(),
            Self::Anonymous(file) => {
                let kind = match self.format() {
                    linux::S_IFIFO => "pipe",
                    linux::S_IFSOCK => "socket",
                    _ => "anon_inode",
                };
                return format!("{kind}:[{}]", file.serial).into();
            }
        };
        names.reverse();
        names.join(&b'/')
    }

    /// What `readlink` gives.
    pub fn target(&self, thread: &Thread) -> Result<Vec<u8>> {
        ensure(self.format() == linux::S_IFLNK, EINVAL)?;
        match self {
            Self::Archive(entry) => Ok(entry.bytes().into()),
            Self::Tmp(inode) => match &inode.kind {
                Kind::Link(target) => Ok(target.clone()),
                _ => Err(EINVAL),
            },
            Self::System(entry) => match entry.kind() {
                system::Kind::Link(target) => Ok(target.into()),
                system::Kind::Held(held) => Ok(held(thread.kernel, entry.numbers)?.path()),
                system::Kind::Own(target) => Ok(target(thread).into()),
                _ => Err(EINVAL),
            },
            Self::Anonymous(_) => Err(EINVAL),
        }
    }

    /// Lends the bytes of a regular file.
    pub fn view<T>(&self, action: impl FnOnce(&FileView) -> T) -> Result<T> {
        ensure(self.format() == linux::S_IFREG, ENODEV)?;
        let (path, inode) = (self.path().into(), self.id().1);
        let lend = |bytes: &[u8], image_offset| {
            action(&FileView {
                path,
                inode,
                bytes,
                image_offset,
            })
        };
        match self {
            Self::Archive(entry) => Ok(lend(entry.bytes(), entry.image_offset())),
            Self::Tmp(inode) => Ok(inode
                .content()?
                .borrow_mut()
                .with(|bytes| lend(bytes, None))),
            _ => Err(ENODEV),
        }
    }
}
