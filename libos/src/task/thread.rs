//! A thread: its registers, its signal state, and the call that it is blocked in.

use wallet_libos_pal::SPACE_END;
use wallet_libos_pal::cpu::{Bases, Context, Vectors};

use super::seccomp::Seccomp;
use super::signal::Pending;
use super::{AlternateStack, Process};
use crate::memory::Memory;
use crate::prelude::*;
use crate::scheduler::Call;

/// The most threads in a trustlet.
pub const MAX_THREADS: usize = 1024;
/// The persona that says what is always so here: addresses are not randomised.
const ADDR_NO_RANDOMIZE: u32 = 0x4_0000;

#[derive(Clone, Copy)]
pub struct FutexWait {
    pub address: u64,
    pub bits: u32,
    /// Waiters are woken in this order.
    pub ticket: u64,
}

pub struct Thread {
    pub kernel: &'static Kernel,
    pub process: Rc<Process>,
    pub id: Cell<u32>,
    pub name: Cell<[u8; 16]>,
    pub memory: RefCell<Rc<Memory>>,
    pub context: RefCell<Context>,
    /// Stale while the thread is the last to have run: the processor has them then.
    pub bases: Cell<Bases>,
    vectors: RefCell<Box<Vectors>>,
    pub call: Cell<Option<Call>>,
    /// Whether a signal cut its last call short.
    pub interrupted: Cell<bool>,
    pub exited: Cell<bool>,
    pub cpu_time: Cell<u64>,
    /// How many of its turns ended in a wait, and how many did not.
    pub switches: Cell<[u32; 2]>,
    /// The blocked signals.
    pub mask: Cell<u64>,
    /// The mask to go back to after a call that waits under another.
    pub saved_mask: Cell<Option<u64>>,
    pub pending: Pending,
    pub alternate_stack: Cell<AlternateStack>,
    /// The futex that it waits on. Whoever wakes it clears this.
    pub futex: Cell<Option<FutexWait>>,
    /// The futex to clear and wake when it exits, or 0.
    pub clear_at_exit: Cell<u64>,
    /// The address of its list of robust futexes, or 0.
    pub robust_list: Cell<u64>,
    /// What led to its start, for the [`crate::snapshot::Watch`].
    pub mark: Cell<u32>,
    /// Where its calls enter Gramine, or 0 if it has run no program on that.
    pub gramine_entry: Cell<u64>,
    pub persona: Cell<u32>,
    pub no_new_privileges: Cell<bool>,
    pub seccomp: RefCell<Seccomp>,
}

impl Thread {
    fn new(process: Rc<Process>, id: u32, memory: Rc<Memory>) -> Rc<Self> {
        let thread = Rc::new(Self {
            kernel: process.kernel,
            process,
            id: Cell::new(id),
            name: Cell::default(),
            memory: RefCell::new(memory),
            context: RefCell::default(),
            bases: Cell::default(),
            vectors: RefCell::new(Box::new(Vectors::initial())),
            call: Cell::default(),
            interrupted: Cell::default(),
            exited: Cell::default(),
            cpu_time: Cell::default(),
            switches: Cell::default(),
            mask: Cell::default(),
            saved_mask: Cell::default(),
            pending: Pending::default(),
            alternate_stack: Cell::default(),
            futex: Cell::default(),
            clear_at_exit: Cell::default(),
            robust_list: Cell::default(),
            mark: Cell::default(),
            gramine_entry: Cell::default(),
            persona: Cell::new(ADDR_NO_RANDOMIZE),
            no_new_privileges: Cell::default(),
            seccomp: RefCell::default(),
        });
        if id == thread.process.id.get() {
            thread.process.leader.replace(Rc::downgrade(&thread));
        }
        thread
            .kernel
            .scheduler
            .threads
            .borrow_mut()
            .push_front(thread.clone());
        thread
    }

    pub(super) fn first(process: Rc<Process>) -> Result<Rc<Self>> {
        let (id, memory) = (process.id.get(), Memory::empty(&process.kernel.holdings)?);
        Ok(Self::new(process, id, Rc::new(memory)))
    }

    /// Whether it is the first thread of the first process.
    pub fn is_first(&self) -> bool {
        self.id.get() == self.kernel.first.id()
    }

    /// Copies this thread, which is running, into a new process or into its own.
    pub fn spawn(&self, new_process: bool, memory: Rc<Memory>) -> Result<Rc<Self>> {
        let limit = self.process.limits.borrow()[linux::RLIMIT_NPROC as usize][0];
        let count = self.kernel.scheduler.threads.borrow().len();
        ensure(count < MAX_THREADS.min(limit as usize), EAGAIN)?;
        let id = self.kernel.task_id()?;
        let process = if new_process {
            self.process.fork(id)
        } else {
            self.process.clone()
        };
        let child = Self::new(process, id, memory);
        child.context.replace(self.context.borrow().clone());
        child.context.borrow_mut().registers.rax = 0;
        child.park();
        self.kernel.snapshot.watch.spawn(self, &child);
        child.name.set(self.name.get());
        child.mask.set(self.mask.get());
        child.persona.set(self.persona.get());
        child.no_new_privileges.set(self.no_new_privileges.get());
        child.seccomp.replace(self.seccomp.borrow().clone());
        if new_process {
            child.alternate_stack.set(self.alternate_stack.get());
        }
        Ok(child)
    }

    pub fn memory(&self) -> Rc<Memory> {
        self.memory.borrow().clone()
    }

    /// Takes the state that stays in the processor while the LibOS runs.
    pub fn park(&self) {
        self.vectors.borrow_mut().save();
        self.bases.set(Bases::current());
    }

    pub fn unpark(&self) {
        self.vectors.borrow().load();
        self.bases.get().load();
        crate::gramine::resume(self);
    }

    pub fn set_name(&self, name: &[u8]) {
        let mut padded = [0; 16];
        let length = name.len().min(15);
        padded[..length].copy_from_slice(&name[..length]);
        self.name.set(padded);
    }

    /// Up to `limit` threads that wait on the futex at `address`, longest waiting first.
    pub fn futex_waiters(&self, address: u64, bits: u32, limit: usize) -> Vec<Rc<Self>> {
        let memory = self.memory();
        let home = memory.home(address);
        let mut waiters = self.kernel.threads_where(|other| {
            let waits = other.futex.get().is_some_and(|wait| {
                wait.bits & bits != 0 && other.memory.borrow().home(wait.address) == home
            });
            waits && (home >= SPACE_END || Rc::ptr_eq(&memory, &other.memory()))
        });
        waiters.sort_unstable_by_key(|waiter| waiter.futex.get().map(|wait| wait.ticket));
        waiters.truncate(limit);
        waiters
    }

    pub fn wake_futex(&self, address: u64, bits: u32, limit: usize) -> u64 {
        let waiters = self.futex_waiters(address, bits, limit);
        waiters.iter().for_each(|waiter| waiter.futex.set(None));
        waiters.len() as u64
    }

    /// Takes the thread off the scheduler, and cancels its call.
    pub(super) fn remove(&self) {
        if self.id.get() == self.process.id.get() {
            self.process.last_name.set(self.name.get());
        }
        self.abandon_futexes();
        self.exited.set(true);
        self.kernel
            .scheduler
            .threads
            .borrow_mut()
            .retain(|other| !core::ptr::eq(&**other, self));
        self.call.take();
    }

    /// Ends the thread, and its process if it is the last.
    pub fn exit(&self, status: u32) {
        self.abandon_futexes();
        let address = self.clear_at_exit.get();
        if address != 0 && self.write(address, 0_u32).is_ok() {
            self.wake_futex(address, u32::MAX, 1);
        }
        self.remove();
        if self.process.threads().is_empty() {
            self.process.exit(status);
        }
    }
}
