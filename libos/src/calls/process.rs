//! Starting, replacing, ending and awaiting threads and processes.

use linux::{CLONE_FILES, CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM};
use wallet_libos_pal::COMMON;
use wallet_libos_pal::cpu::Bases;

use super::{descriptors, system};
use crate::file::{OpenFile, ProcessWatch};
use crate::fs::Node;
use crate::fs::path::Path;
use crate::memory::{Memory, Plain};
use crate::prelude::*;
use crate::task::signal::{Action, IGNORE, bit};
use crate::task::{Process, loader};

/// What a thread shares, and a process does not.
const THREAD: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_FILES | CLONE_FS;
const OPTIONAL: u32 = linux::CSIGNAL
    | CLONE_VM
    | CLONE_VFORK
    | linux::CLONE_SYSVSEM
    | linux::CLONE_SETTLS
    | linux::CLONE_DETACHED
    | linux::CLONE_PIDFD
    | linux::CLONE_PARENT_SETTID
    | linux::CLONE_CHILD_SETTID
    | linux::CLONE_CHILD_CLEARTID;

pub async fn clone(
    t: &Thread,
    flags: u64,
    stack: u64,
    parent_id: u64,
    child_id: u64,
    tls: u64,
) -> Result {
    let has = |flag: u32| flags & u64::from(flag) != 0;
    let shared = flags & !(u64::from(OPTIONAL) | linux::CLONE_CLEAR_SIGHAND);
    ensure(
        shared == 0 || (shared == THREAD.into() && has(CLONE_VM)),
        EINVAL,
    )?;
    ensure(!has(linux::CLONE_SETTLS) || tls < COMMON.end, EPERM)?;
    if has(linux::CLONE_PIDFD) {
        // Both would be written to `parent_id`. Nothing may fail once the child exists.
        ensure(shared == 0 && !has(linux::CLONE_PARENT_SETTID), EINVAL)?;
        t.write(
            parent_id,
            t.process.files.find_free(0..t.process.descriptor_limit())? as u32,
        )?;
    }
    if !has(CLONE_VM) && t.is_first() && t.kernel.snapshot.forks_in_place.take() {
        return fork_in_place(
            t,
            if has(linux::CLONE_CHILD_SETTID) {
                child_id
            } else {
                0
            },
        );
    }
    let memory = if has(CLONE_VM) {
        t.memory()
    } else {
        Rc::new(t.memory().fork()?)
    };
    let child = t.spawn(shared == 0, memory)?;
    let id = child.id.get();
    if stack != 0 {
        child.context.borrow_mut().registers.rsp = stack;
    }
    if has(linux::CLONE_SETTLS) {
        child.bases.update(|bases| Bases { fs: tls, ..bases });
    }
    if has(linux::CLONE_CHILD_CLEARTID) {
        child.clear_at_exit.set(child_id);
    }
    // Linux ignores bad addresses here too.
    if has(linux::CLONE_CHILD_SETTID) {
        _ = child.write(child_id, id);
    }
    if has(linux::CLONE_PARENT_SETTID) {
        _ = t.write(parent_id, id);
    }
    if has(linux::CLONE_PIDFD) {
        pidfd_open(t, id as i32, 0)?;
    }
    let process = child.process.clone();
    drop(child);
    if shared == 0 && flags & linux::CLONE_CLEAR_SIGHAND != 0 {
        process
            .actions
            .borrow_mut()
            .iter_mut()
            .filter(|a| a.handler != IGNORE)
            .for_each(|a| *a = Action::default());
    }
    if shared == 0 && has(CLONE_VFORK) {
        // The child is using this thread's stack, so no handler may run on it.
        let killed = || t.due_signals() & bit(linux::SIGKILL) != 0;
        t.uninterrupted(|| (process.independent.get() || killed()).then_some(()))
            .await;
    }
    Ok(id.into())
}

/// Returns as in a child, so that the caller's C library and runtime run their at-fork handlers.
///
/// glibc would then reuse the stacks of all other threads, so there must be none.
fn fork_in_place(t: &Thread, child_id: u64) -> Result {
    ensure(t.process.threads().len() == 1, EAGAIN)?;
    t.write_optional(child_id, t.id.get())
}

pub async fn clone3(t: &Thread, address: u64, size: u64) -> Result {
    ensure(size >= linux::CLONE_ARGS_SIZE_VER0.into(), EINVAL)?;
    let mut given = linux::clone_args::zeroed();
    t.memory().read_into(
        address,
        &mut given.bytes_mut()[..linux::CLONE_ARGS_SIZE_VER0 as usize],
    )?;
    let stack = given.stack.wrapping_add(given.stack_size);
    clone(
        t,
        given.flags,
        stack,
        match given.flags & u64::from(linux::CLONE_PIDFD) {
            0 => given.parent_tid,
            _ => given.pidfd,
        },
        given.child_tid,
        given.tls,
    )
    .await
}

pub fn execve(
    t: &Rc<Thread>,
    folder: i32,
    path: u64,
    arguments: u64,
    environment: u64,
    flags: u32,
) -> Result {
    let path = Path::read(t, folder, path)?;
    let node = path.find(t, flags)?;
    let mut room = loader::MAX_ARGUMENTS;
    let mut read_list = |array: u64| {
        let mut list = Vec::new();
        while array != 0
            && let address @ 1.. = t.read_nth::<u64>(array, list.len() as u64)?
        {
            let string = t.memory().read_string(address, room, E2BIG)?;
            room = room
                .checked_sub(string.len() + 1 + size_of::<u64>())
                .ok_or(E2BIG)?;
            list.push(string);
        }
        Ok(list)
    };
    let (arguments, environment) = (read_list(arguments)?, read_list(environment)?);
    let name = if folder == linux::AT_FDCWD {
        path.text
    } else {
        node.path()
    };
    let memory = Rc::new(Memory::empty(&t.kernel.holdings)?);
    loader::execute(t, memory, node, &name, arguments, &environment).map(|()| 0)
}

pub fn exit(t: &Thread, code: u8, whole_process: bool) -> Result {
    let status = u32::from(code) << 8;
    if whole_process {
        t.process.exit(status)
    } else {
        t.exit(status)
    }
    Ok(0)
}

/// Waits for a change of state that `options` ask for, in a child that is `wanted`. Gives the
/// child and its wait status, or with `WNOHANG` perhaps nothing.
async fn wait(
    t: &Thread,
    wanted: impl Fn(&Process) -> bool,
    options: u32,
    usage: u64,
) -> Result<Option<(Rc<Process>, u32)>> {
    let has = |option| options & option != 0;
    let news = |child: &Process| match (child.status.get(), child.report.get()) {
        (Some(status), _) => has(linux::WEXITED).then_some(status),
        (None, report) => report.filter(|_| {
            has(if child.stopped.get() {
                linux::WSTOPPED
            } else {
                linux::WCONTINUED
            })
        }),
    };
    let attempt = || {
        let children = t
            .kernel
            .processes_where(|other| other.parent.get() == t.process.id.get() && wanted(other));
        ensure(!children.is_empty(), ECHILD)?;
        children
            .into_iter()
            .find_map(|child| news(&child).map(|status| (child, status)))
            .ok_or(EAGAIN)
    };
    let (child, status) = match t
        .retry(if has(linux::WNOHANG) { 0 } else { NEVER }, attempt)
        .await
    {
        Err(EAGAIN) => return Ok(None),
        found => found?,
    };
    let time = child.cpu_time.get() + child.children_time.get();
    t.write_optional(usage, system::usage(time, 0))?;
    if !has(linux::WNOWAIT) {
        child.report.take();
        if child.status.get().is_some() {
            t.process.children_time.update(|total| total + time);
            child.reap();
        }
    }
    Ok(Some((child, status)))
}

/// Whether `id` selects `process`, as it does in `kill` and `wait4`.
pub fn selects(t: &Thread, id: i32, process: &Process) -> bool {
    match id {
        1.. => process.id.get() == t.kernel.first.resolve(id as u32),
        0 => process.group.get() == t.process.group.get(),
        -1 => true,
        _ => process.group.get() == t.kernel.first.resolve(id.unsigned_abs()),
    }
}

pub async fn wait4(t: &Thread, id: i32, to: u64, options: u32, usage: u64) -> Result {
    ensure(options & (linux::WEXITED | linux::WNOWAIT) == 0, EINVAL)?;
    match wait(
        t,
        |child| selects(t, id, child),
        options | linux::WEXITED,
        usage,
    )
    .await?
    {
        Some((child, status)) => t.write_optional(to, status).map(|_| child.id.get().into()),
        None => Ok(0),
    }
}

pub async fn waitid(t: &Thread, kind: u32, id: i32, to: u64, options: u32, usage: u64) -> Result {
    ensure(
        options & (linux::WEXITED | linux::WSTOPPED | linux::WCONTINUED) != 0,
        EINVAL,
    )?;
    let mut impatient = false;
    let id = match (kind, id) {
        (linux::P_PIDFD, 0..) => {
            let file = t.process.files.get(id)?;
            impatient = file.has(linux::O_NONBLOCK) && options & linux::WNOHANG == 0;
            watched(&file)? as i32
        }
        (linux::P_ALL, _) => -1,
        (linux::P_PID, 1..) => id,
        (linux::P_PGID, 0 | 2..) => -id,
        _ => return Err(EINVAL),
    };
    let options = options | if impatient { linux::WNOHANG } else { 0 };
    let found = wait(t, |child| selects(t, id, child), options, usage).await?;
    ensure(found.is_some() || !impatient, EAGAIN)?;
    t.write_optional(
        to,
        found
            .map(|(child, status)| child.child_info(status))
            .unwrap_or_default()
            .encode(),
    )
}

pub fn pidfd_open(t: &Thread, id: i32, flags: u32) -> Result {
    ensure(id > 0 && flags & !linux::O_NONBLOCK == 0, EINVAL)?;
    let (kernel, id) = (t.kernel, t.kernel.process(id as u32)?.id.get());
    let watch = Rc::new(ProcessWatch { kernel, id });
    descriptors::install(t, watch, linux::O_RDWR, flags | linux::O_CLOEXEC)
}

/// The id of the process that a pidfd, or an open folder of /proc, stands for.
pub fn watched(file: &OpenFile) -> Result<u32> {
    match &file.node {
        Some(Node::System(entry)) => entry.process(),
        _ => file.downcast::<ProcessWatch>().map(|watch| watch.id),
    }
    .ok_or(EBADF)
}

/// The process with this id or with a thread that has it. 0 is the caller's.
pub fn find(t: &Thread, id: i32) -> Result<Rc<Process>> {
    let id = if id == 0 {
        t.process.id.get()
    } else {
        id as u32
    };
    t.kernel
        .process(id)
        .or_else(|_| Ok(t.kernel.thread(id)?.process.clone()))
}

pub fn setpgid(t: &Thread, id: i32, group: i32) -> Result {
    ensure(group >= 0, EINVAL)?;
    let process = find(t, id)?;
    ensure(
        [process.id.get(), process.parent.get()].contains(&t.process.id.get()),
        ESRCH,
    )?;
    let group = if group == 0 {
        process.id.get()
    } else {
        group as u32
    };
    let members = t
        .kernel
        .processes_where(|other| other.group.get() == group && other.session == process.session);
    ensure(
        process.session.get() != process.id.get()
            && (group == process.id.get() || !members.is_empty()),
        EPERM,
    )?;
    process.group.set(group);
    Ok(0)
}

pub fn setsid(t: &Thread) -> Result {
    let process = &t.process;
    ensure(process.group.get() != process.id.get(), EPERM)?;
    process.group.set(process.id.get());
    process.session.set(process.id.get());
    Ok(process.id.get().into())
}

pub fn set_tid_address(t: &Thread, address: u64) -> Result {
    t.clear_at_exit.set(address);
    Ok(t.id.get().into())
}

pub fn set_robust_list(t: &Thread, head: u64, length: u64) -> Result {
    ensure(
        length == size_of::<linux::robust_list_head>() as u64,
        EINVAL,
    )?;
    t.robust_list.set(head);
    Ok(0)
}
