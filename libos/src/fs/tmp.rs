//! The writable file systems, /tmp and /dev/shm, which live in memory.

use super::{Metadata, Timestamp};
use crate::file::Pipe;
use crate::kernel::USER;
use crate::memory::Content;
use crate::prelude::*;

pub type Children = RefCell<BTreeMap<Rc<[u8]>, Rc<Inode>>>;

pub enum Kind {
    File(RefCell<Content>),
    Folder(Children),
    Link(Vec<u8>),
    Fifo(Rc<Pipe>),
    Socket,
}

pub struct Inode {
    pub number: u64,
    pub kind: Kind,
    pub permissions: Cell<u32>,
    /// Of the last access, modification and change of status.
    pub times: Cell<[Timestamp; 3]>,
    /// The extended attributes.
    pub attributes: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    links: Cell<u32>,
    /// The latest folder and name that it was given. A root has its whole path as its name.
    place: RefCell<(Weak<Inode>, Rc<[u8]>)>,
}

impl Inode {
    /// An inode in no folder yet.
    pub fn new(number: u64, kind: Kind, permissions: u32, now: Timestamp) -> Rc<Self> {
        Rc::new(Self {
            number,
            kind,
            permissions: Cell::new(permissions & 0o7777),
            times: Cell::new([now; 3]),
            attributes: RefCell::default(),
            links: Cell::new(0),
            place: RefCell::default(),
        })
    }

    pub fn root(number: u64, path: &[u8]) -> Rc<Self> {
        let root = Self::new(
            number,
            Kind::Folder(Children::default()),
            0o1777,
            Timestamp::FIXED,
        );
        root.links.set(1);
        root.place.borrow_mut().1 = path.into();
        root
    }

    pub fn mode(&self) -> u32 {
        self.permissions.get()
            | match self.kind {
                Kind::File(_) => linux::S_IFREG,
                Kind::Folder(_) => linux::S_IFDIR,
                Kind::Link(_) => linux::S_IFLNK,
                Kind::Fifo(_) => linux::S_IFIFO,
                Kind::Socket => linux::S_IFSOCK,
            }
    }

    pub fn metadata(&self) -> Metadata {
        let (size, links) = match &self.kind {
            Kind::File(content) => (content.borrow().size(), self.links.get()),
            Kind::Link(target) => (target.len() as u64, self.links.get()),
            Kind::Folder(children) if self.is_linked() => {
                let folders = children.borrow().values().filter(|c| c.is_folder()).count();
                (PAGE_SIZE, 2 + folders as u32)
            }
            _ => (0, self.links.get()),
        };
        Metadata {
            size,
            links,
            owner: USER,
            times: self.times.get(),
            ..Metadata::new(super::TMP_DEVICE, self.number, self.mode())
        }
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder(_))
    }

    pub fn is_linked(&self) -> bool {
        self.links.get() != 0
    }

    pub fn parent(&self) -> Option<Rc<Self>> {
        self.place.borrow().0.upgrade()
    }

    pub fn name(&self) -> Rc<[u8]> {
        self.place.borrow().1.clone()
    }

    pub fn content(&self) -> Result<&RefCell<Content>> {
        match &self.kind {
            Kind::File(content) => Ok(content),
            Kind::Folder(_) => Err(EISDIR),
            _ => Err(EINVAL),
        }
    }

    pub fn children(&self) -> Result<&Children> {
        match &self.kind {
            Kind::Folder(children) => Ok(children),
            _ => Err(ENOTDIR),
        }
    }

    pub fn child(&self, name: &[u8]) -> Result<Rc<Self>> {
        self.children()?.borrow().get(name).cloned().ok_or(ENOENT)
    }

    pub fn modified(&self, now: Timestamp) {
        self.times.update(|[accessed, ..]| [accessed, now, now]);
    }

    pub fn changed(&self, now: Timestamp) {
        self.times
            .update(|[accessed, modified, _]| [accessed, modified, now]);
    }

    pub fn truncate(&self, kernel: &'static Kernel, size: u64) -> Result<()> {
        self.content()?
            .borrow_mut()
            .resize(&kernel.holdings, size)?;
        self.modified(Timestamp::now(kernel));
        Ok(())
    }

    /// Enters `child` in this folder, under a name that is not taken.
    pub fn link(self: &Rc<Self>, name: &[u8], child: &Rc<Self>, now: Timestamp) -> Result<()> {
        ensure(self.is_linked(), ENOENT)?;
        ensure(self.child(name).is_err(), EEXIST)?;
        let name: Rc<[u8]> = name.into();
        self.children()?
            .borrow_mut()
            .insert(name.clone(), child.clone());
        child.place.replace((Rc::downgrade(self), name));
        child.links.update(|links| links + 1);
        child.changed(now);
        self.modified(now);
        Ok(())
    }

    fn detach(&self, name: &[u8], now: Timestamp) -> Result<()> {
        let child = self.children()?.borrow_mut().remove(name).ok_or(ENOENT)?;
        child.links.update(|links| links - 1);
        child.changed(now);
        self.modified(now);
        Ok(())
    }

    /// Removes all that this folder holds.
    pub fn empty(&self) {
        if let Ok(children) = self.children() {
            children.take();
        }
    }

    /// Removes an empty folder if `folder`, and anything but a folder if not.
    pub fn unlink(&self, name: &[u8], folder: bool, now: Timestamp) -> Result<()> {
        let child = self.child(name)?;
        if folder {
            ensure(child.children()?.borrow().is_empty(), ENOTEMPTY)?;
        } else {
            ensure(!child.is_folder(), EISDIR)?;
        }
        self.detach(name, now)
    }

    /// Moves a child to the folder `to`, in place of whatever is called `new_name` there.
    pub fn rename(
        &self,
        name: &[u8],
        to: &Rc<Self>,
        new_name: &[u8],
        now: Timestamp,
    ) -> Result<()> {
        let child = self.child(name)?;
        ensure(to.is_linked(), ENOENT)?;
        let mut ancestors = core::iter::successors(Some(to.clone()), |folder| folder.parent());
        ensure(!ancestors.any(|folder| Rc::ptr_eq(&folder, &child)), EINVAL)?;
        match to.child(new_name) {
            Ok(existing) if Rc::ptr_eq(&existing, &child) => return Ok(()),
            Ok(_) => to.unlink(new_name, child.is_folder(), now)?,
            Err(_) => {}
        }
        self.detach(name, now)?;
        to.link(new_name, &child, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp {
        seconds: 1,
        nanoseconds: 0,
    };

    fn add(parent: &Rc<Inode>, name: &[u8], folder: bool) -> Rc<Inode> {
        let kind = if folder {
            Kind::Folder(Children::default())
        } else {
            Kind::Socket
        };
        let child = Inode::new(9, kind, 0o700, NOW);
        parent.link(name, &child, NOW).unwrap();
        child
    }

    #[test]
    fn a_refused_rename_loses_nothing() {
        let root = Inode::root(1, b"/tmp");
        let outer = add(&root, b"outer", true);
        let inner = add(&outer, b"inner", true);
        add(&root, b"file", false);
        assert_eq!(root.rename(b"outer", &inner, b"x", NOW), Err(EINVAL));
        assert_eq!(root.rename(b"file", &root, b"outer", NOW), Err(EISDIR));
        assert_eq!(root.rename(b"outer", &root, b"file", NOW), Err(ENOTDIR));
        assert_eq!(outer.rename(b"inner", &root, b"outer", NOW), Err(ENOTEMPTY));
        outer.unlink(b"inner", true, NOW).unwrap();
        assert_eq!(root.rename(b"file", &inner, b"x", NOW), Err(ENOENT));
        assert!(root.child(b"file").is_ok() && root.child(b"outer").is_ok());
    }

    #[test]
    fn a_rename_replaces_its_target() {
        let root = Inode::root(1, b"/tmp");
        let (kept, replaced) = (add(&root, b"a", false), add(&root, b"b", false));
        root.rename(b"a", &root, b"b", NOW).unwrap();
        assert!(Rc::ptr_eq(&root.child(b"b").unwrap(), &kept));
        assert!(root.child(b"a").is_err() && !replaced.is_linked());
    }
}
