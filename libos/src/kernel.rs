//! The state that all processes of a trustlet share.

use core::cell::OnceCell;

use wallet_libos_pal::{Pal, cpu};

use crate::clock::Clock;
use crate::file::Terminals;
use crate::fs::{self, Locks};
use crate::gramine::Gramine;
use crate::memory::Holdings;
use crate::net::Network;
use crate::prelude::*;
use crate::request::Request;
use crate::scheduler::Scheduler;
use crate::snapshot::Snapshot;
use crate::task::{Identity, Process};

/// The user and the group of every process.
pub const USER: u32 = 1000;
/// The memory that programs are told of. The monitor knows and enforces the real limit.
pub const NOMINAL_MEMORY: u64 = 4 << 30;
/// What `uname` says.
pub const HOST_NAME: &str = "localhost";
pub const RELEASE: &str = "6.1.0-wallet";
pub const VERSION: &str = "#1 Wallet LibOS";

pub struct Kernel {
    pub pal: &'static dyn Pal,
    pub request: &'static Request,
    pub clock: Clock,
    pub vectors: cpu::Layout,
    pub holdings: Holdings,
    pub scheduler: Scheduler,
    /// By process id, zombies included.
    pub processes: RefCell<BTreeMap<u32, Rc<Process>>>,
    pub first: Identity,
    pub snapshot: Snapshot,
    pub gramine: Gramine,
    pub tmp: Rc<fs::Inode>,
    pub shm: Rc<fs::Inode>,
    pub locks: Locks,
    pub network: Network,
    pub terminals: Terminals,
    /// Drawn when it is first read.
    pub boot_id: OnceCell<Vec<u8>>,
    last_task: Cell<u32>,
    last_serial: Cell<u64>,
}

impl Kernel {
    pub fn start(pal: &'static dyn Pal, request: &'static Request) -> &'static Self {
        Box::leak(Box::new(Self {
            pal,
            request,
            clock: Clock::new(),
            vectors: cpu::Layout::find(),
            holdings: Holdings::new(pal),
            scheduler: Scheduler::default(),
            processes: RefCell::default(),
            first: Identity::default(),
            snapshot: Snapshot::default(),
            gramine: Gramine::default(),
            tmp: fs::Inode::root(1, b"/tmp"),
            shm: fs::Inode::root(2, b"/dev/shm"),
            locks: Locks::default(),
            network: Network::default(),
            terminals: Terminals::default(),
            boot_id: OnceCell::new(),
            last_task: Cell::new(1),
            last_serial: Cell::new(2),
        }))
    }

    /// A new thread or process id. The first is 2, since programs treat 1 as init.
    pub fn task_id(&self) -> Result<u32> {
        ensure(self.last_task.get() < linux::FUTEX_TID_MASK, EAGAIN)?;
        self.last_task.update(|id| id + 1);
        Ok(self.last_task.get())
    }

    pub fn skip_task_ids(&self, count: u32) {
        self.last_task.update(|id| id + count);
    }

    /// A number higher than any before it, for inodes and for the order of waiters.
    pub fn serial(&self) -> u64 {
        self.last_serial.update(|serial| serial + 1);
        self.last_serial.get()
    }

    pub fn process(&self, id: u32) -> Result<Rc<Process>> {
        let id = self.first.resolve(id);
        self.processes.borrow().get(&id).cloned().ok_or(ESRCH)
    }

    pub fn processes_where(&self, wanted: impl Fn(&Process) -> bool) -> Vec<Rc<Process>> {
        let processes = self.processes.borrow();
        processes.values().filter(|p| wanted(p)).cloned().collect()
    }

    pub fn threads_where(&self, wanted: impl Fn(&Thread) -> bool) -> Vec<Rc<Thread>> {
        let threads = self.scheduler.threads.borrow();
        threads.iter().filter(|t| wanted(t)).cloned().collect()
    }

    pub fn thread(&self, id: u32) -> Result<Rc<Thread>> {
        let id = self.first.resolve(id);
        self.threads_where(|t| t.id.get() == id).pop().ok_or(ESRCH)
    }
}
