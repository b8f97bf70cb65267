//! A process: what its threads share, and its place among the others.

use super::signal::{self, Action, Info, Pending};
use super::timer::Timer;
use crate::file::{MAX_DESCRIPTORS, OpenFile, Table};
use crate::fs::Node;
use crate::memory::STACK;
use crate::prelude::*;

/// The parent of orphans. No process has this id.
const INIT: u32 = 1;
/// The parent of the first process and of no other, as in a container.
const OUTSIDE: u32 = 0;
/// The wait status of a process that was continued.
const CONTINUED: u32 = 0xffff;

#[derive(Clone)]
pub struct Program {
    pub node: Node,
    pub stack: InitialStack,
}

/// Where a program was given its strings and its auxiliary vector.
#[derive(Clone, Default)]
pub struct InitialStack {
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary: Range<u64>,
}

pub struct Process {
    pub kernel: &'static Kernel,
    /// Only that of the first process ever changes.
    pub id: Cell<u32>,
    pub parent: Cell<u32>,
    pub group: Cell<u32>,
    pub session: Cell<u32>,
    pub leader: RefCell<Weak<Thread>>,
    /// The name that its first thread had when it ended.
    pub last_name: Cell<[u8; 16]>,
    pub program: RefCell<Program>,
    pub files: Table,
    pub folder: RefCell<Node>,
    pub umask: Cell<u32>,
    /// Soft and hard resource limits. Only those on descriptors and threads have any effect.
    pub limits: RefCell<[[u64; 2]; linux::RLIM_NLIMITS as usize]>,
    pub niceness: Cell<i32>,
    pub io_priority: Cell<u16>,
    pub read: Tally,
    pub written: Tally,
    pub actions: RefCell<[Action; signal::COUNT as usize]>,
    pub pending: Pending,
    pub timers: RefCell<BTreeMap<i32, Timer>>,
    pub started: u64,
    pub cpu_time: Cell<u64>,
    pub children_time: Cell<u64>,
    /// Whether it has called `execve` or exited, which its parent awaits after `vfork`.
    pub independent: Cell<bool>,
    pub stopped: Cell<bool>,
    /// The wait status of a stop or continuation that its parent has not collected.
    pub report: Cell<Option<u32>>,
    /// Its wait status, once it has exited.
    pub status: Cell<Option<u32>>,
}

impl Process {
    fn new(kernel: &'static Kernel, id: u32, program: Program) -> Self {
        let mut limits = [[u64::MAX; 2]; linux::RLIM_NLIMITS as usize];
        limits[linux::RLIMIT_STACK as usize][0] = STACK.end - STACK.start;
        limits[linux::RLIMIT_CORE as usize][0] = 0;
        limits[linux::RLIMIT_NOFILE as usize] = [1024, MAX_DESCRIPTORS];
        Self {
            kernel,
            id: Cell::new(id),
            parent: Cell::new(OUTSIDE),
            group: Cell::new(id),
            // The first process leads no session, or opening a terminal could get it hung up on.
            session: Cell::new(INIT),
            leader: RefCell::default(),
            last_name: Cell::default(),
            program: RefCell::new(program),
            files: Table::default(),
            folder: RefCell::new(Node::Tmp(kernel.tmp.clone())),
            umask: Cell::new(0o022),
            limits: RefCell::new(limits),
            niceness: Cell::default(),
            io_priority: Cell::default(),
            read: Tally::default(),
            written: Tally::default(),
            actions: RefCell::new([Action::default(); signal::COUNT as usize]),
            pending: Pending::default(),
            timers: RefCell::default(),
            started: kernel.clock.now(),
            cpu_time: Cell::default(),
            children_time: Cell::default(),
            independent: Cell::default(),
            stopped: Cell::default(),
            report: Cell::default(),
            status: Cell::default(),
        }
    }

    fn register(self) -> Rc<Self> {
        let process = Rc::new(self);
        process
            .kernel
            .processes
            .borrow_mut()
            .insert(process.id.get(), process.clone());
        process
    }

    pub(super) fn first(kernel: &'static Kernel) -> Result<Rc<Self>> {
        let program = Program {
            node: Node::root(kernel)?,
            stack: InitialStack::default(),
        };
        kernel.first.begin(kernel.task_id()?);
        Ok(Self::new(kernel, kernel.first.id(), program).register())
    }

    pub fn is_first(&self) -> bool {
        self.id.get() == self.kernel.first.id()
    }

    pub(super) fn fork(&self, id: u32) -> Rc<Self> {
        let child = Self {
            parent: Cell::new(self.id.get()),
            group: self.group.clone(),
            session: self.session.clone(),
            files: self.files.clone(),
            folder: self.folder.clone(),
            umask: self.umask.clone(),
            limits: self.limits.clone(),
            niceness: self.niceness.clone(),
            io_priority: self.io_priority.clone(),
            actions: self.actions.clone(),
            ..Self::new(self.kernel, id, self.program.borrow().clone())
        };
        child.register()
    }

    pub fn threads(&self) -> Vec<Rc<Thread>> {
        self.kernel
            .threads_where(|thread| thread.process.id.get() == self.id.get())
    }

    pub fn descriptor_limit(&self) -> u64 {
        self.limits.borrow()[linux::RLIMIT_NOFILE as usize][0]
    }

    /// Gives `file` the lowest free descriptor. Heeds `O_CLOEXEC` in `flags`.
    pub fn install(&self, file: Rc<OpenFile>, flags: u32) -> Result {
        let fd = self.files.find_free(0..self.descriptor_limit())?;
        self.files.set(fd, file, flags & linux::O_CLOEXEC != 0);
        Ok(fd)
    }

    pub fn close(&self, fd: i32) -> Result<Rc<OpenFile>> {
        let file = self.files.remove(fd)?;
        self.kernel
            .locks
            .release_all(self.id.get(), Some(Node::of(&file).id()));
        Ok(file)
    }

    /// Ends every thread, and leaves `status` for the parent.
    pub fn exit(&self, status: u32) {
        if self.is_first() {
            let request = self.kernel.request;
            match status & 0x7f {
                0 => request.fail(format_args!(
                    "the function's process exited with status {} before it answered",
                    status >> 8
                )),
                number => request.fail(format_args!(
                    "the function's process was killed by signal {number} ({})",
                    signal::name(number)
                )),
            }
        }
        self.threads().iter().for_each(|thread| thread.remove());
        self.files.clear();
        self.timers.take();
        self.kernel.locks.release_all(self.id.get(), None);
        self.independent.set(true);
        self.status.set(Some(status));
        for child in self
            .kernel
            .processes_where(|other| other.parent.get() == self.id.get())
        {
            child.parent.set(INIT);
            if child.status.get().is_some() {
                child.reap();
            }
        }
        let awaited = self.kernel.process(self.parent.get()).is_ok_and(|parent| {
            let action = parent.action(linux::SIGCHLD);
            action.handler != signal::IGNORE && !action.has(linux::SA_NOCLDWAIT)
        });
        self.tell_parent(status);
        if !awaited {
            self.reap();
        }
    }

    pub fn reap(&self) {
        self.kernel.processes.borrow_mut().remove(&self.id.get());
    }

    /// Stops the process on account of the signal `number`, or with nothing continues it.
    pub fn set_stopped(&self, number: Option<u32>) {
        if self.stopped.replace(number.is_some()) != number.is_some() {
            let status = number.map_or(CONTINUED, |number| number << 8 | 0x7f);
            self.report.set(Some(status));
            self.tell_parent(status);
        }
    }

    fn tell_parent(&self, status: u32) {
        if let Ok(parent) = self.kernel.process(self.parent.get())
            && (self.status.get().is_some()
                || !parent.action(linux::SIGCHLD).has(linux::SA_NOCLDSTOP))
        {
            parent.signal(self.child_info(status));
        }
    }

    /// What `SIGCHLD` and `waitid` say of a wait status of this process.
    pub fn child_info(&self, status: u32) -> Info {
        let (code, value) = match status & 0x7f {
            _ if status == CONTINUED => (linux::CLD_CONTINUED, linux::SIGCONT),
            0 => (linux::CLD_EXITED, status >> 8),
            0x7f => (linux::CLD_STOPPED, status >> 8),
            number => (linux::CLD_KILLED, number),
        };
        Info {
            value: value.into(),
            ..Info::sent_by(self, linux::SIGCHLD, code as i32)
        }
    }
}
