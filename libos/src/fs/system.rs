//! The fixed tree that lies over the image's root: /dev, /proc, /sys and the mount points.

use super::{Node, archive, dev, proc, sys};
use crate::file::{Device, Stream};
use crate::prelude::*;

/// The numbers in a path: a process, terminal or cache, and then a descriptor or a thread.
pub type Numbers = [u32; 2];
/// An entry's name and kind.
pub type Item = (&'static str, Kind);

#[derive(Clone, Copy)]
pub enum Kind {
    Folder(&'static [Item]),
    /// An entry of that kind for each number that is listed. The number follows the name.
    Each(fn(&Kernel, u32) -> Vec<u32>, &'static Kind),
    Mount(fn(&Kernel) -> Option<Node>),
    Device(Device),
    /// A device that is opened with the number in its path and the flags.
    Terminal(fn(&Thread, u32, u32) -> Result<Rc<dyn Stream>>),
    Fixed(&'static str),
    /// A file made when it is opened, or in /proc when it is read, from the first number in its path.
    Text(fn(&Kernel, u32) -> Result<Vec<u8>>),
    /// The same, from both numbers.
    Detail(fn(&Kernel, Numbers) -> Result<Vec<u8>>),
    Link(&'static str),
    /// A link whose target depends on who reads it.
    Own(fn(&Thread) -> String),
    /// A link that leads straight to something that a process holds, whatever its path.
    Held(fn(&Kernel, Numbers) -> Result<Node>),
}

#[rustfmt::skip]
static ROOT: Item = ("", Kind::Folder(&[
    ("dev", Kind::Folder(dev::TREE)),
    ("function", Kind::Mount(|kernel| archive::Entry::root(kernel.request.function()?, false).map(Node::Archive))),
    ("proc", Kind::Folder(proc::TREE)),
    ("sys", Kind::Folder(sys::TREE)),
    ("tmp", Kind::Mount(|kernel| Some(Node::Tmp(kernel.tmp.clone())))),
]));

#[derive(Clone, Copy)]
pub struct Entry {
    item: &'static Item,
    /// A byte for each step from the root, the last step lowest: 1 more than the item's index.
    /// So no path has more than eight names.
    trail: u64,
    pub numbers: Numbers,
    /// How many of them its path has.
    count: u8,
}

impl Entry {
    /// What lies over the root. It is no node itself.
    pub const TOP: Self = Self {
        item: &ROOT,
        trail: 0,
        numbers: [0; 2],
        count: 0,
    };

    /// The entry at a path without numbers.
    pub fn at(path: &str) -> Option<Self> {
        let mut names = path.split('/').skip(1);
        names.try_fold(Self::TOP, |folder, name| {
            folder.members().find(|entry| entry.item.0 == name)
        })
    }

    /// One entry for each item of this folder. The numbered ones lack their number.
    fn members(self) -> impl Iterator<Item = Self> {
        let items = match self.kind() {
            Kind::Folder(items) => items,
            _ => &[],
        };
        (1..).zip(items).map(move |(step, item)| Self {
            item,
            trail: self.trail << 8 | step,
            ..self
        })
    }

    fn numbered(mut self, number: u32) -> Self {
        self.numbers[usize::from(self.count)] = number;
        self.count += 1;
        self
    }

    pub fn children(self, kernel: &Kernel) -> Vec<(Vec<u8>, Node)> {
        let instances = |entry: Self| match entry.item.1 {
            Kind::Each(list, _) => {
                let numbers = list(kernel, self.numbers[0]).into_iter();
                numbers.map(|number| entry.numbered(number)).collect()
            }
            _ => vec![entry],
        };
        let all = self.members().flat_map(instances);
        all.filter_map(|entry| Some((entry.name(), entry.node(kernel)?)))
            .collect()
    }

    pub fn child(self, kernel: &Kernel, name: &[u8]) -> Option<Node> {
        let found = self.members().find_map(|entry| match entry.item {
            (prefix, Kind::Each(list, _)) => {
                let digits = name.strip_prefix(prefix.as_bytes())?;
                let mut number: u32 = str::from_utf8(digits).ok()?.parse().ok()?;
                if format!("{number}").as_bytes() != digits {
                    return None;
                }
                let listed = list(kernel, self.numbers[0]);
                if self.lists_tasks() {
                    number = kernel.first.resolve(number);
                }
                listed.contains(&number).then(|| entry.numbered(number))
            }
            (fixed, _) => (fixed.as_bytes() == name).then_some(entry),
        });
        found?.node(kernel)
    }

    /// Whether the numbers in this folder are ids, of which the first process has had several.
    fn lists_tasks(self) -> bool {
        matches!(self.item.0, "proc" | "task")
    }

    pub fn kind(self) -> Kind {
        match self.item.1 {
            Kind::Each(_, kind) => *kind,
            kind => kind,
        }
    }

    fn node(self, kernel: &Kernel) -> Option<Node> {
        match self.kind() {
            Kind::Mount(root) => root(kernel),
            _ => Some(Node::System(self)),
        }
    }

    /// The number in its own name, if that has one.
    fn number(self) -> Option<u32> {
        matches!(self.item.1, Kind::Each(..)).then(|| self.numbers[usize::from(self.count) - 1])
    }

    pub fn name(self) -> Vec<u8> {
        match self.number() {
            Some(number) => format!("{}{number}", self.item.0).into(),
            None => self.item.0.into(),
        }
    }

    /// Nothing if that is the root.
    pub fn parent(self) -> Option<Self> {
        let steps = (self.trail >> 8).to_be_bytes().into_iter();
        let mut parent = Self::TOP;
        for step in steps.filter(|&step| step != 0) {
            parent = parent.members().nth(usize::from(step) - 1)?;
            if let Kind::Each(..) = parent.item.1 {
                parent = parent.numbered(self.numbers[usize::from(parent.count)]);
            }
        }
        (parent.trail != 0).then_some(parent)
    }

    /// The id of the process whose folder in /proc this is.
    pub fn process(self) -> Option<u32> {
        self.number().filter(|_| self.count == 1 && self.is_owned())
    }

    /// Whether it belongs to a process, and so to the user.
    pub fn is_owned(self) -> bool {
        self.count != 0 && self.is_in_proc()
    }

    pub fn is_in_proc(self) -> bool {
        let top = core::iter::successors(Some(self), |entry| entry.parent()).last();
        top.is_some_and(|top| top.item.0 == "proc")
    }

    /// Linux's number for the device that it is, or 0.
    pub fn device(self) -> u64 {
        match self.kind() {
            Kind::Device(_) | Kind::Terminal(_) => dev::number(self.item.0, self.number()),
            _ => 0,
        }
    }

    /// The trail and the numbers do not fit in 63 bits, so this is a hash of them.
    pub fn inode(self) -> u64 {
        let mix =
            |hash: u64, number| (hash ^ u64::from(number)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.numbers.into_iter().fold(mix(self.trail, 0), mix) >> 1
    }

    pub fn mode(self) -> u32 {
        match self.kind() {
            Kind::Folder(_) | Kind::Each(..) | Kind::Mount(_) => linux::S_IFDIR | 0o555,
            Kind::Device(_) | Kind::Terminal(_) => linux::S_IFCHR | 0o666,
            Kind::Fixed(_) | Kind::Text(_) | Kind::Detail(_) => linux::S_IFREG | 0o444,
            Kind::Link(_) | Kind::Own(_) | Kind::Held(_) => linux::S_IFLNK | 0o777,
        }
    }
}
