//! The files of /proc that describe a process or one of its threads.

use super::{TICK, line, sizes};
use crate::fs::system::Numbers;
use crate::fs::{Node, dev};
use crate::kernel::USER;
use crate::prelude::*;
use crate::task::{InitialStack, Process, signal};

/// A thread, or a whole process, for which its first thread speaks for as long as there is one.
struct Task {
    id: u32,
    process: Rc<Process>,
    thread: Option<Rc<Thread>>,
    cpu_time: u64,
}

impl Task {
    /// Thread 0 is the whole process.
    fn find(kernel: &Kernel, [process, thread]: Numbers) -> Result<Self> {
        kernel.scheduler.current().charge();
        let process = kernel.process(process)?;
        let (id, thread, cpu_time) = if thread == 0 {
            let leader = process.leader.borrow().upgrade();
            (process.id.get(), leader, process.cpu_time.get())
        } else {
            let thread = kernel.thread(thread)?;
            (thread.id.get(), Some(thread.clone()), thread.cpu_time.get())
        };
        Ok(Self {
            id,
            process,
            thread,
            cpu_time,
        })
    }

    fn of_thread<T: Default>(&self, get: impl FnOnce(&Thread) -> T) -> T {
        self.thread.as_deref().map(get).unwrap_or_default()
    }

    fn name(&self) -> String {
        let name = self
            .thread
            .as_ref()
            .map_or(self.process.last_name.get(), |t| t.name.get());
        String::from_utf8_lossy(&name).trim_end_matches('\0').into()
    }

    fn state(&self) -> &'static str {
        match self.process.status.get() {
            Some(_) => "Z (zombie)",
            None if self.process.stopped.get() => "T (stopped)",
            None if self.of_thread(Thread::is_blocked) => "S (sleeping)",
            None => "R (running)",
        }
    }
}

pub fn descriptors(kernel: &Kernel, id: u32) -> Vec<u32> {
    let open = kernel.process(id).map(|process| process.files.numbers());
    open.unwrap_or_default()
}

pub fn threads(kernel: &Kernel, id: u32) -> Vec<u32> {
    let threads = kernel.process(id).map(|process| process.threads());
    let mut ids: Vec<_> = threads.iter().flatten().map(|t| t.id.get()).collect();
    ids.sort_unstable();
    ids
}

/// The first thread counts as the parent of them all.
pub fn children(kernel: &Kernel, [_, thread]: Numbers) -> Result<Vec<u8>> {
    let children = kernel.processes_where(|other| other.parent.get() == thread);
    let ids = children.iter().map(|child| format!("{} ", child.id.get()));
    Ok(ids.collect::<String>().into())
}

/// What is in `part` now, which a program may have overwritten to change its title.
pub fn on_stack(kernel: &Kernel, id: u32, part: fn(InitialStack) -> Range<u64>) -> Result<Vec<u8>> {
    let process = kernel.process(id)?;
    let Range { start, end } = part(process.program.borrow().stack.clone());
    let read = |thread: Rc<Thread>| {
        thread
            .memory()
            .read_bytes(start, (end - start) as usize)
            .ok()
    };
    Ok(process.threads().pop().and_then(read).unwrap_or_default())
}

pub fn comm(kernel: &Kernel, numbers: Numbers) -> Result<Vec<u8>> {
    line(Task::find(kernel, numbers)?.name())
}

pub fn fdinfo(kernel: &Kernel, [id, fd]: Numbers) -> Result<Vec<u8>> {
    let files = &kernel.process(id)?.files;
    let file = files.get(fd as i32)?;
    let on_exec = linux::O_CLOEXEC * u32::from(files.closes_on_exec(fd as i32)?);
    line(format_args!(
        "pos:\t{}\nflags:\t0{:o}\nmnt_id:\t1\nino:\t{}",
        file.position.get(),
        file.flags.get() | on_exec,
        Node::of(&file).id().1
    ))
}

pub fn io(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let process = kernel.process(id)?;
    let [(reads, read), (writes, written)] = [&process.read, &process.written].map(Tally::get);
    line(format_args!(
        "rchar: {read}\nwchar: {written}\nsyscr: {reads}\nsyscw: {writes}\nread_bytes: 0\n\
         write_bytes: 0\ncancelled_write_bytes: 0"
    ))
}

pub fn limits(kernel: &Kernel, id: u32) -> Result<Vec<u8>> {
    let names = "cpu time:seconds,file size:bytes,data size:bytes,stack size:bytes,\
        core file size:bytes,resident set:bytes,processes:processes,open files:files,\
        locked memory:bytes,address space:bytes,file locks:locks,pending signals:signals,\
        msgqueue size:bytes,nice priority:,realtime priority:,realtime timeout:us";
    let row = |name: &str, [soft, hard]: [&str; 2], unit: &str| {
        format!("{name:25} {soft:20} {hard:20} {unit:10}\n")
    };
    let mut text = row("Limit", ["Soft Limit", "Hard Limit"], "Units");
    let limits = *kernel.process(id)?.limits.borrow();
    for ((name, unit), limit) in names
        .split(',')
        .filter_map(|n| n.split_once(':'))
        .zip(limits)
    {
        let [soft, hard] = limit.map(|value| match value {
            u64::MAX => "unlimited".into(),
            _ => format!("{value}"),
        });
        text += &row(&format!("Max {name}"), [&soft, &hard], unit);
    }
    Ok(text.into())
}

pub fn stat(kernel: &Kernel, numbers: Numbers) -> Result<Vec<u8>> {
    let task = Task::find(kernel, numbers)?;
    let (process, niceness) = (&task.process, task.process.niceness.get());
    let (size, resident) = sizes(process);
    let terminal = kernel.terminals.of_session(process.session.get());
    let (terminal, foreground) = terminal.map_or((0, -1), |(number, group)| {
        (dev::number("", Some(number)), group as i32)
    });
    let stack = process.program.borrow().stack.clone();
    line(format_args!(
        "{} ({}) {} {} {} {} {terminal} {foreground} 0 0 0 0 0 {} 0 {} 0 {} {niceness} {} 0 {} \
         {size} {}{} {} {} {} {} {}",
        task.id,
        task.name(),
        &task.state()[..1],
        process.parent.get(),
        process.group.get(),
        process.session.get(),
        task.cpu_time / TICK,
        process.children_time.get() / TICK,
        20 + niceness,
        process.threads().len(),
        process.started / TICK,
        resident / PAGE_SIZE,
        " 0".repeat(23),
        stack.arguments.start,
        stack.arguments.end,
        stack.environment.start,
        stack.environment.end,
        process.status.get().unwrap_or(0),
    ))
}

pub fn status(kernel: &Kernel, numbers: Numbers) -> Result<Vec<u8>> {
    let task = Task::find(kernel, numbers)?;
    let process = &task.process;
    let [size, resident] = <[u64; 2]>::from(sizes(process)).map(|bytes| bytes >> 10);
    let signals = |wanted: fn(u64) -> bool| -> u64 {
        let numbers = (1..=signal::COUNT).filter(|&n| wanted(process.action(n).handler));
        numbers.map(signal::bit).sum()
    };
    let (id, ids) = (task.id, format!("{USER}\t{USER}\t{USER}\t{USER}"));
    let [waited, preempted] = task.of_thread(|t| t.switches.get());
    line(format_args!(
        "Name:\t{}\nUmask:\t{:04o}\nState:\t{}\nTgid:\t{}\nPid:\t{id}\nPPid:\t{}\nTracerPid:\t0\n\
         Uid:\t{ids}\nGid:\t{ids}\nFDSize:\t{}\nGroups:\t\nNSpid:\t{id}\n\
         VmPeak:\t{size} kB\nVmSize:\t{size} kB\nVmHWM:\t{resident} kB\nVmRSS:\t{resident} kB\n\
         RssAnon:\t{resident} kB\nRssFile:\t0 kB\nRssShmem:\t0 kB\nVmData:\t{resident} kB\n\
         VmSwap:\t0 kB\nThreads:\t{}\nSigPnd:\t{:016x}\nShdPnd:\t{:016x}\nSigBlk:\t{:016x}\n\
         SigIgn:\t{:016x}\nSigCgt:\t{:016x}\nCapPrm:\t{none:016x}\nCapEff:\t{none:016x}\n\
         NoNewPrivs:\t{}\nSeccomp:\t{}\nCpus_allowed:\t1\nCpus_allowed_list:\t0\n\
         Mems_allowed:\t1\nMems_allowed_list:\t0\n\
         voluntary_ctxt_switches:\t{waited}\nnonvoluntary_ctxt_switches:\t{preempted}",
        task.name(),
        process.umask.get(),
        task.state(),
        process.id.get(),
        process.parent.get(),
        process.descriptor_limit(),
        process.threads().len(),
        task.of_thread(|t| t.pending.set()),
        process.pending.set(),
        task.of_thread(|t| t.mask.get()),
        signals(|handler| handler == signal::IGNORE),
        signals(|handler| handler > signal::IGNORE),
        task.of_thread(|t| u8::from(t.no_new_privileges.get())),
        task.of_thread(|t| t.seccomp.borrow().mode()),
        none = 0,
    ))
}
