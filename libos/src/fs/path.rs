//! Follows a program's paths through the tree.

use super::{Inode, Kind, Node, Timestamp, system};
use crate::prelude::*;

/// The most links that one path may lead through.
pub const MAX_LINKS: u32 = 40;

/// A path and the descriptor of the folder that it starts from, or `AT_FDCWD`.
pub struct Path {
    folder: i32,
    pub text: Vec<u8>,
}

/// A name in a folder, which need not exist.
pub struct Place {
    pub folder: Node,
    pub name: Vec<u8>,
    /// Whether the path ended in a slash, and so must name a folder.
    pub slash: bool,
}

impl Path {
    pub fn new(text: &[u8]) -> Self {
        Self {
            folder: linux::AT_FDCWD,
            text: text.into(),
        }
    }

    pub fn read(thread: &Thread, folder: i32, address: u64) -> Result<Self> {
        Ok(Self {
            folder,
            text: thread.read_path(address)?,
        })
    }

    fn start(&self, thread: &Thread) -> Result<Node> {
        if self.folder == linux::AT_FDCWD || self.text.starts_with(b"/") {
            Ok(thread.process.folder.borrow().clone())
        } else {
            Ok(Node::of(&thread.process.files.get(self.folder)?))
        }
    }

    /// Heeds `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH` in `flags`.
    pub fn find(&self, thread: &Thread, flags: u32) -> Result<Node> {
        if self.text.is_empty() && flags & linux::AT_EMPTY_PATH != 0 {
            return self.start(thread);
        }
        let follow = flags & linux::AT_SYMLINK_NOFOLLOW == 0;
        walk(thread, self.start(thread)?, &self.text, follow, &mut 0)
    }

    pub fn place(&self, thread: &Thread) -> Result<Place> {
        Place::new(thread, self.start(thread)?, &self.text)
    }
}

impl Place {
    pub fn new(thread: &Thread, start: Node, path: &[u8]) -> Result<Self> {
        ensure(!path.is_empty(), ENOENT)?;
        let (folder, name): (&[u8], &[u8]) = match path.iter().rposition(|&byte| byte != b'/') {
            Some(last) => {
                let slash = path[..last].iter().rposition(|&byte| byte == b'/');
                path[..=last].split_at(slash.map_or(0, |slash| slash + 1))
            }
            None => (b"/", b"."),
        };
        let folder = if folder.is_empty() {
            start
        } else {
            walk(thread, start, folder, true, &mut 0)?
        };
        Ok(Self {
            folder,
            name: name.into(),
            slash: path.ends_with(b"/"),
        })
    }

    pub fn get(&self, kernel: &Kernel) -> Result<Node> {
        self.folder.child(kernel, &self.name)
    }

    /// The folder, if names may be added to it and removed.
    pub fn writable_folder(&self) -> Result<&Rc<Inode>> {
        let folder = self.folder.writable()?;
        self.folder.permit(linux::W_OK)?;
        Ok(folder)
    }

    /// Gives `inode` this name, which must be free.
    pub fn link(&self, kernel: &Kernel, inode: &Rc<Inode>) -> Result<()> {
        match self.get(kernel) {
            Ok(_) => Err(EEXIST),
            Err(ENOENT) if !self.slash || inode.is_folder() => {
                self.writable_folder()?
                    .link(&self.name, inode, Timestamp::now(kernel))
            }
            Err(error) => Err(error),
        }
    }

    pub fn create(&self, thread: &Thread, kind: Kind, permissions: u32) -> Result<Rc<Inode>> {
        let inode = new_inode(thread, kind, permissions);
        self.link(thread.kernel, &inode)?;
        Ok(inode)
    }
}

/// An inode in no folder yet, with the process's umask applied.
pub fn new_inode(thread: &Thread, kind: Kind, permissions: u32) -> Rc<Inode> {
    let umask = if matches!(kind, Kind::Link(_)) {
        0
    } else {
        thread.process.umask.get()
    };
    let kernel = thread.kernel;
    Inode::new(
        kernel.serial(),
        kind,
        permissions & !umask,
        Timestamp::now(kernel),
    )
}

fn walk(thread: &Thread, start: Node, path: &[u8], follow: bool, links: &mut u32) -> Result<Node> {
    ensure(!path.is_empty(), ENOENT)?;
    let mut node = if path[0] == b'/' {
        Node::root(thread.kernel)?
    } else {
        start
    };
    let slash = path.ends_with(b"/");
    let mut names = path
        .split(|&byte| byte == b'/')
        .filter(|name| !name.is_empty())
        .peekable();
    while let Some(name) = names.next() {
        let child = node.child(thread.kernel, name)?;
        if child.format() != linux::S_IFLNK || !(follow || slash || names.peek().is_some()) {
            node = child;
            continue;
        }
        *links += 1;
        ensure(*links <= MAX_LINKS, ELOOP)?;
        node = if let Node::System(entry) = child
            && let system::Kind::Held(held) = entry.kind()
        {
            held(thread.kernel, entry.numbers)?
        } else {
            walk(thread, node, &child.target(thread)?, true, links)?
        };
    }
    ensure(!slash || node.format() == linux::S_IFDIR, ENOTDIR)?;
    Ok(node)
}
