//! The fixed tree that lies over the image's root: /dev, /proc, /sys and the mount points.

use super::{Node, archive, proc};
use crate::file::{Binding, Device, Stream, Terminals};
use crate::prelude::*;
use crate::snapshot::Snapshot;

/// In a path, any process id, file descriptor or terminal.
const NUMBER: &str = "#";

#[derive(Clone, Copy)]
pub enum Kind {
    Folder,
    Mount(fn(&Kernel) -> Option<Node>),
    Device(Device),
    /// A device that is opened with the number in its path and the flags.
    Terminal(fn(&Thread, u32, u32) -> Result<Rc<dyn Stream>>),
    Fixed(&'static str),
    /// A file made when it is opened, from the process id in its path.
    Text(fn(&Kernel, u32) -> Result<Vec<u8>>),
    Link(&'static str),
    /// A link to the reader's own folder in /proc.
    Own,
    /// A link that leads straight to something that a process holds, whatever its path.
    Held(fn(&Kernel, [u32; 2]) -> Result<Node>),
}

const MOUNTS: &str = "image / wallet ro 0 0\nproc /proc proc ro 0 0\nsysfs /sys sysfs ro 0 0\n\
    tmpfs /tmp tmpfs rw 0 0\ntmpfs /dev/shm tmpfs rw 0 0\n";

/// Each entry's folder, name and kind.
#[rustfmt::skip]
static TREE: &[(&str, &str, Kind)] = &[
    ("", "dev", Kind::Folder),
    ("", "function", Kind::Mount(|kernel| archive::Entry::root(kernel.request.function()?, false).map(Node::Archive))),
    ("", "proc", Kind::Folder),
    ("", "sys", Kind::Folder),
    ("", "tmp", Kind::Mount(|kernel| Some(Node::Tmp(kernel.tmp.clone())))),
    ("/dev", "fd", Kind::Link("/proc/self/fd")),
    ("/dev", "full", Kind::Device(Device::Full)),
    ("/dev", "null", Kind::Device(Device::Null)),
    ("/dev", "ptmx", Kind::Terminal(Terminals::open_master)),
    ("/dev", "pts", Kind::Folder),
    ("/dev", "random", Kind::Device(Device::Random)),
    ("/dev", "shm", Kind::Mount(|kernel| Some(Node::Tmp(kernel.shm.clone())))),
    ("/dev", "stderr", Kind::Link("/proc/self/fd/2")),
    ("/dev", "stdin", Kind::Link("/proc/self/fd/0")),
    ("/dev", "stdout", Kind::Link("/proc/self/fd/1")),
    ("/dev", "tty", Kind::Terminal(Terminals::open_controlling)),
    ("/dev", "urandom", Kind::Device(Device::Random)),
    ("/dev", "wallet", Kind::Folder),
    ("/dev", "zero", Kind::Device(Device::Zero)),
    ("/dev/pts", NUMBER, Kind::Terminal(Terminals::open_slave)),
    ("/dev/wallet", "cite", Kind::Device(Device::Cite)),
    ("/dev/wallet", "context", Kind::Device(Device::Context)),
    ("/dev/wallet", "function", Kind::Device(Device::Function)),
    ("/dev/wallet", "log", Kind::Device(Device::Log)),
    ("/dev/wallet", "relay", Kind::Device(Device::Relay)),
    ("/dev/wallet", "request", Kind::Device(Device::Request)),
    ("/dev/wallet", "restarted", Kind::Text(Snapshot::note)),
    ("/dev/wallet", "snapshot", Kind::Device(Device::Snapshot)),
    ("/dev/wallet", "state-key-code", Kind::Device(Device::StateKey(Binding::Code))),
    ("/dev/wallet", "state-key-earlier", Kind::Device(Device::StateKey(Binding::EarlierCode))),
    ("/dev/wallet", "state-key-name", Kind::Device(Device::StateKey(Binding::Name))),
    ("/dev/wallet", "storage-key", Kind::Device(Device::StorageKey)),
    ("/proc", NUMBER, Kind::Folder),
    ("/proc", "cpuinfo", Kind::Text(proc::cpuinfo)),
    ("/proc", "loadavg", Kind::Fixed("0.00 0.00 0.00 1/1 2\n")),
    ("/proc", "meminfo", Kind::Text(proc::meminfo)),
    ("/proc", "mounts", Kind::Fixed(MOUNTS)),
    ("/proc", "self", Kind::Own),
    ("/proc", "stat", Kind::Text(proc::system_stat)),
    ("/proc", "sys", Kind::Folder),
    ("/proc", "uptime", Kind::Text(proc::uptime)),
    ("/proc/#", "cgroup", Kind::Fixed("0::/\n")),
    ("/proc/#", "cmdline", Kind::Text(proc::cmdline)),
    ("/proc/#", "cwd", Kind::Held(|kernel, [id, _]| Ok(kernel.process(id)?.folder.borrow().clone()))),
    ("/proc/#", "exe", Kind::Held(|kernel, [id, _]| Ok(kernel.process(id)?.program.borrow().node.clone()))),
    ("/proc/#", "fd", Kind::Folder),
    ("/proc/#", "maps", Kind::Text(proc::maps)),
    ("/proc/#", "mounts", Kind::Fixed(MOUNTS)),
    ("/proc/#", "stat", Kind::Text(proc::stat)),
    ("/proc/#", "statm", Kind::Text(proc::statm)),
    ("/proc/#", "status", Kind::Text(proc::status)),
    ("/proc/#/fd", NUMBER, Kind::Held(|kernel, [id, fd]| Ok(Node::of(&kernel.process(id)?.files.get(fd as i32)?)))),
    ("/proc/sys", "vm", Kind::Folder),
    ("/proc/sys/vm", "overcommit_memory", Kind::Fixed("1\n")),
    ("/sys", "devices", Kind::Folder),
    ("/sys/devices", "system", Kind::Folder),
    ("/sys/devices/system", "cpu", Kind::Folder),
    ("/sys/devices/system/cpu", "cpu0", Kind::Folder),
    ("/sys/devices/system/cpu", "kernel_max", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu", "online", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu", "possible", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu", "present", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu/cpu0", "topology", Kind::Folder),
    ("/sys/devices/system/cpu/cpu0/topology", "core_cpus_list", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu/cpu0/topology", "core_id", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu/cpu0/topology", "core_siblings_list", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu/cpu0/topology", "physical_package_id", Kind::Fixed("0\n")),
    ("/sys/devices/system/cpu/cpu0/topology", "thread_siblings_list", Kind::Fixed("0\n")),
];

#[derive(Clone, Copy)]
pub struct Entry {
    index: usize,
    /// The process id or terminal, and the file descriptor in its path.
    pub numbers: [u32; 2],
}

/// The entries of `folder`, which is nothing for the root.
fn entries(folder: Option<Entry>) -> impl Iterator<Item = Entry> {
    let numbers = folder.map_or([0; 2], |folder| folder.numbers);
    let all = (0..TREE.len()).map(move |index| Entry { index, numbers });
    all.filter(move |entry| match folder {
        Some(folder) => folder.is_at(TREE[entry.index].0),
        None => TREE[entry.index].0.is_empty(),
    })
}

pub fn children(kernel: &Kernel, folder: Option<Entry>) -> Vec<(Vec<u8>, Node)> {
    let all = entries(folder).flat_map(|entry| entry.instances(kernel));
    all.filter_map(|entry| Some((entry.name(), entry.node(kernel)?)))
        .collect()
}

pub fn child(kernel: &Kernel, folder: Option<Entry>, name: &[u8]) -> Option<Node> {
    let found = entries(folder).find_map(|entry| match TREE[entry.index].1 {
        NUMBER if entry.is_at("/proc/#") => {
            let id = str::from_utf8(name)
                .ok()?
                .parse()
                .ok()
                .filter(|_| name[0] > b'0')?;
            let numbers = [kernel.process(id).ok()?.id.get(), 0];
            Some(Entry { numbers, ..entry })
        }
        NUMBER => entry
            .instances(kernel)
            .into_iter()
            .find(|one| one.name() == name),
        fixed => (fixed.as_bytes() == name).then_some(entry),
    });
    found?.node(kernel)
}

impl Entry {
    pub fn at(path: &str) -> Option<Self> {
        (0..TREE.len())
            .map(|index| Self {
                index,
                numbers: [0; 2],
            })
            .find(|entry| entry.is_at(path))
    }

    fn is_at(self, path: &str) -> bool {
        let (folder, name, _) = TREE[self.index];
        path.strip_prefix(folder)
            .and_then(|rest| rest.strip_prefix('/'))
            == Some(name)
    }

    pub fn kind(self) -> Kind {
        TREE[self.index].2
    }

    /// Which of `numbers` its name is, if any.
    fn slot(self) -> Option<usize> {
        let (folder, name, _) = TREE[self.index];
        (name == NUMBER).then(|| folder.contains(NUMBER).into())
    }

    /// Itself, or one entry for each number that it stands for.
    fn instances(self, kernel: &Kernel) -> Vec<Self> {
        let [id, _] = self.numbers;
        let all = match self.slot() {
            None => vec![self.numbers],
            Some(0) if matches!(self.kind(), Kind::Terminal(_)) => {
                let numbers = kernel.terminals.numbers();
                numbers.into_iter().map(|number| [number, 0]).collect()
            }
            Some(0) => kernel
                .processes
                .borrow()
                .keys()
                .map(|&id| [id, 0])
                .collect(),
            Some(_) => {
                let open = kernel.process(id).map(|process| process.files.numbers());
                open.unwrap_or_default()
                    .into_iter()
                    .map(|fd| [id, fd])
                    .collect()
            }
        };
        all.into_iter()
            .map(|numbers| Self { numbers, ..self })
            .collect()
    }

    fn node(self, kernel: &Kernel) -> Option<Node> {
        match self.kind() {
            Kind::Mount(root) => root(kernel),
            _ => Some(Node::System(self)),
        }
    }

    pub fn name(self) -> Vec<u8> {
        match self.slot() {
            Some(slot) => format!("{}", self.numbers[slot]).into(),
            None => TREE[self.index].1.into(),
        }
    }

    /// Nothing if that is the root.
    pub fn parent(self) -> Option<Self> {
        let mut numbers = self.numbers;
        if let Some(slot) = self.slot() {
            numbers[slot] = 0;
        }
        Self::at(TREE[self.index].0).map(|parent| Self { numbers, ..parent })
    }

    /// The id of the process whose folder in /proc this is.
    pub fn process(self) -> Option<u32> {
        self.is_at("/proc/#").then_some(self.numbers[0])
    }

    pub fn inode(self) -> u64 {
        let [id, fd] = self.numbers.map(u64::from);
        (id << 32) | (fd << 8) | (self.index as u64 + 1)
    }

    pub fn mode(self) -> u32 {
        match self.kind() {
            Kind::Folder | Kind::Mount(_) => linux::S_IFDIR | 0o555,
            Kind::Device(_) | Kind::Terminal(_) => linux::S_IFCHR | 0o666,
            Kind::Fixed(_) | Kind::Text(_) => linux::S_IFREG | 0o444,
            Kind::Link(_) | Kind::Own | Kind::Held(_) => linux::S_IFLNK | 0o777,
        }
    }
}
