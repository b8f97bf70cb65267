//! The system calls: one table from each number to its handler.
//!
//! A handler takes the call's arguments in Linux's order. One that may block is `async`.

mod ancillary;
mod attributes;
mod controls;
mod copy;
mod descriptors;
mod futex;
mod io;
mod memory;
mod metadata;
mod paths;
mod poll;
mod process;
mod signals;
mod sockets;
mod system;
pub mod time;

use linux::{AT_EMPTY_PATH, AT_FDCWD as CWD, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW as NOFOLLOW};
use metadata::Target::{Open, Path};
use syscalls::Sysno;

use crate::kernel::USER;
use crate::memory::Buffer;
use crate::prelude::*;
use crate::scheduler::{Call, SLICE};
use crate::task::seccomp;

pub enum Started {
    Done(Result),
    Blocking(Call),
}

/// Starts the call that the running thread has just made.
#[rustfmt::skip]
pub fn start(t: &Rc<Thread>) -> Started {
    if let Some(result) = seccomp::intercept(t) {
        return Started::Done(result);
    }
    let r = t.context.borrow().registers;
    let (number, a, b, c, d, e, f) = (r.rax, r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9);
    let unimplemented = || {
        let name = Sysno::new(number as usize).map_or("unknown", |call| call.name());
        t.kernel.request.note(format_args!("system call {number} ({name}) is not implemented"));
        Err(ENOSYS)
    };
    let Some(call) = Sysno::new(number as usize) else { return Started::Done(unimplemented()) };
    // The first argument as a descriptor or an id.
    let n = a as i32;
    macro_rules! blocking {
        ($t:ident, $call:expr) => {{
            let owner = $t.clone();
            return Started::Blocking(Box::pin(async move {
                let $t = &*owner;
                $call.await
            }));
        }};
    }
    Started::Done(match call {
        Sysno::read => blocking!(t, io::read(t, n, Buffer::new(t, b, c)?, None)),
        Sysno::readv => blocking!(t, io::read(t, n, Buffer::gather(t, b, c)?, None)),
        Sysno::pread64 => blocking!(t, io::read(t, n, Buffer::new(t, b, c)?, io::offset(d)?)),
        Sysno::preadv => blocking!(t, io::read(t, n, Buffer::gather(t, b, c)?, io::offset(d)?)),
        Sysno::preadv2 => blocking!(t, io::read(t, n, Buffer::gather(t, b, c)?, io::offset2(d, f)?)),
        Sysno::write => blocking!(t, io::write(t, n, Buffer::new(t, b, c)?, None)),
        Sysno::writev => blocking!(t, io::write(t, n, Buffer::gather(t, b, c)?, None)),
        Sysno::pwrite64 => blocking!(t, io::write(t, n, Buffer::new(t, b, c)?, io::offset(d)?)),
        Sysno::pwritev => blocking!(t, io::write(t, n, Buffer::gather(t, b, c)?, io::offset(d)?)),
        Sysno::pwritev2 => blocking!(t, io::write(t, n, Buffer::gather(t, b, c)?, io::offset2(d, f)?)),
        Sysno::sendfile => blocking!(t, copy::sendfile(t, n, b as _, c, d)),
        Sysno::copy_file_range => copy::copy_file_range(t, (n, b), (c as _, d), e, f as _),
        Sysno::splice => blocking!(t, copy::splice(t, (n, b), (c as _, d), e, f as _)),
        Sysno::lseek => io::lseek(t, n, b as _, c as _),
        Sysno::getdents64 => io::getdents(t, n, b, c as _),
        Sysno::ftruncate => io::ftruncate(t, n, b as _),
        Sysno::fallocate => io::fallocate(t, n, b as _, c as _, d as _),
        Sysno::fsync | Sysno::fdatasync | Sysno::syncfs | Sysno::sync_file_range | Sysno::fadvise64
        | Sysno::readahead => t.process.files.get(n).map(|_| 0),

        Sysno::close => descriptors::close(t, n),
        Sysno::close_range => descriptors::close_range(t, a as _, b as _, c as _),
        Sysno::dup => descriptors::dup(t, n),
        Sysno::dup2 if n == b as i32 => t.process.files.get(n).map(|_| n as u64),
        Sysno::dup2 => descriptors::dup3(t, n, b as _, 0),
        Sysno::dup3 => descriptors::dup3(t, n, b as _, c as _),
        Sysno::fcntl => blocking!(t, descriptors::fcntl(t, n, b as _, c)),
        Sysno::flock => blocking!(t, descriptors::flock(t, n, b as _)),
        Sysno::ioctl => descriptors::ioctl(t, n, b as _, c),
        Sysno::pipe => descriptors::pipe(t, a, 0),
        Sysno::pipe2 => descriptors::pipe(t, a, b as _),
        Sysno::eventfd => descriptors::eventfd(t, a as _, 0),
        Sysno::eventfd2 => descriptors::eventfd(t, a as _, b as _),
        Sysno::memfd_create => descriptors::memfd_create(t, a, b as _),

        Sysno::open => blocking!(t, paths::open(t, CWD, a, b as _, c as _)),
        Sysno::openat => blocking!(t, paths::open(t, n, b, c as _, d as _)),
        Sysno::creat => blocking!(t, paths::open(t, CWD, a, linux::O_CREAT | linux::O_WRONLY | linux::O_TRUNC, b as _)),
        Sysno::mkdir => paths::mkdir(t, CWD, a, b as _),
        Sysno::mkdirat => paths::mkdir(t, n, b, c as _),
        Sysno::mknod => paths::mknod(t, CWD, a, b as _),
        Sysno::mknodat => paths::mknod(t, n, b, c as _),
        Sysno::symlink => paths::symlink(t, a, CWD, b),
        Sysno::symlinkat => paths::symlink(t, a, b as _, c),
        Sysno::link => paths::link(t, (CWD, a), (CWD, b), 0),
        Sysno::linkat => paths::link(t, (n, b), (c as _, d), e as _),
        Sysno::unlink => paths::unlink(t, CWD, a, 0),
        Sysno::rmdir => paths::unlink(t, CWD, a, AT_REMOVEDIR),
        Sysno::unlinkat => paths::unlink(t, n, b, c as _),
        Sysno::rename => paths::rename(t, (CWD, a), (CWD, b), 0),
        Sysno::renameat => paths::rename(t, (n, b), (c as _, d), 0),
        Sysno::renameat2 => paths::rename(t, (n, b), (c as _, d), e as _),
        Sysno::readlink => paths::readlink(t, CWD, a, b, c as _),
        Sysno::readlinkat => paths::readlink(t, n, b, c, d as _),
        Sysno::getcwd => paths::getcwd(t, a, b),
        Sysno::umask => Ok(t.process.umask.replace(a as u32 & 0o777).into()),

        Sysno::stat => metadata::stat(t, Path(CWD, a, 0), b),
        Sysno::lstat => metadata::stat(t, Path(CWD, a, NOFOLLOW), b),
        Sysno::fstat => metadata::stat(t, Open(n), b),
        Sysno::newfstatat => metadata::stat(t, Path(n, b, d as _), c),
        Sysno::statx if b == 0 && c as u32 & AT_EMPTY_PATH != 0 => metadata::statx(t, Open(n), e),
        Sysno::statx => metadata::statx(t, Path(n, b, c as _), e),
        Sysno::statfs => metadata::statfs(t, Path(CWD, a, 0), b),
        Sysno::fstatfs => metadata::statfs(t, Open(n), b),
        Sysno::access => metadata::access(t, Path(CWD, a, 0), b as _),
        Sysno::faccessat => metadata::access(t, Path(n, b, 0), c as _),
        Sysno::faccessat2 => metadata::access(t, Path(n, b, d as _), c as _),
        Sysno::chdir => metadata::chdir(t, Path(CWD, a, 0)),
        Sysno::fchdir => metadata::chdir(t, Open(n)),
        Sysno::truncate => metadata::truncate(t, Path(CWD, a, 0), b as _),
        Sysno::chmod => metadata::chmod(t, Path(CWD, a, 0), b as _),
        Sysno::fchmod => metadata::chmod(t, Open(n), b as _),
        Sysno::fchmodat => metadata::chmod(t, Path(n, b, 0), c as _),
        Sysno::chown => metadata::chown(t, Path(CWD, a, 0), b as _, c as _),
        Sysno::lchown => metadata::chown(t, Path(CWD, a, NOFOLLOW), b as _, c as _),
        Sysno::fchown => metadata::chown(t, Open(n), b as _, c as _),
        Sysno::fchownat => metadata::chown(t, Path(n, b, e as _), c as _, d as _),
        Sysno::utimensat if b == 0 => metadata::set_times(t, Open(n), c),
        Sysno::utimensat => metadata::set_times(t, Path(n, b, d as _), c),
        Sysno::getxattr => attributes::get(t, Path(CWD, a, 0), b, c, d),
        Sysno::lgetxattr => attributes::get(t, Path(CWD, a, NOFOLLOW), b, c, d),
        Sysno::fgetxattr => attributes::get(t, Open(n), b, c, d),
        Sysno::setxattr => attributes::set(t, Path(CWD, a, 0), b, c, d, e as _),
        Sysno::lsetxattr => attributes::set(t, Path(CWD, a, NOFOLLOW), b, c, d, e as _),
        Sysno::fsetxattr => attributes::set(t, Open(n), b, c, d, e as _),
        Sysno::listxattr => attributes::list(t, Path(CWD, a, 0), b, c),
        Sysno::llistxattr => attributes::list(t, Path(CWD, a, NOFOLLOW), b, c),
        Sysno::flistxattr => attributes::list(t, Open(n), b, c),
        Sysno::removexattr => attributes::remove(t, Path(CWD, a, 0), b),
        Sysno::lremovexattr => attributes::remove(t, Path(CWD, a, NOFOLLOW), b),
        Sysno::fremovexattr => attributes::remove(t, Open(n), b),

        Sysno::brk => Ok(t.memory().set_break(a)),
        Sysno::mmap => memory::mmap(t, a, b, c, d as _, e as _, f),
        Sysno::munmap => memory::munmap(t, a, b),
        Sysno::mprotect => memory::mprotect(t, a, b, c),
        Sysno::mremap => memory::mremap(t, a, b, c, d as _, e),
        Sysno::madvise => memory::madvise(t, a, b, c as _),
        Sysno::msync => memory::msync(t, a, b),

        Sysno::poll => blocking!(t, poll::poll(t, a, b, poll::milliseconds(t, c), 0)),
        Sysno::ppoll => blocking!(t, poll::poll(t, a, b, time::deadline(t, c)?, d)),
        Sysno::select => blocking!(t, poll::select(t, n, [b, c, d], (e, time::MICRO), 0)),
        Sysno::pselect6 => blocking!(t, poll::select(t, n, [b, c, d], (e, time::NANO), t.read_optional(f)?.unwrap_or(0))),
        Sysno::epoll_create if n <= 0 => Err(EINVAL),
        Sysno::epoll_create => poll::epoll_create(t, 0),
        Sysno::epoll_create1 => poll::epoll_create(t, a as _),
        Sysno::epoll_ctl => poll::epoll_ctl(t, n, b as _, c as _, d),
        Sysno::epoll_wait => blocking!(t, poll::epoll_wait(t, n, b, c as _, poll::milliseconds(t, d), 0)),
        Sysno::epoll_pwait => blocking!(t, poll::epoll_wait(t, n, b, c as _, poll::milliseconds(t, d), e)),
        Sysno::epoll_pwait2 => blocking!(t, poll::epoll_wait(t, n, b, c as _, time::deadline(t, d)?, e)),
        Sysno::futex => blocking!(t, futex::futex(t, a, b as _, c as _, d, e, f as _)),

        Sysno::socket => sockets::socket(t, a as _, b as _, c as _),
        Sysno::socketpair => sockets::socketpair(t, a as _, b as _, c as _, d),
        Sysno::bind => sockets::bind(t, n, b, c as _),
        Sysno::listen => sockets::with(t, n, |socket| socket.listen()),
        Sysno::connect => blocking!(t, sockets::connect(t, n, b, c as _)),
        Sysno::accept => blocking!(t, sockets::accept(t, n, b, c, 0)),
        Sysno::accept4 => blocking!(t, sockets::accept(t, n, b, c, d as _)),
        Sysno::shutdown => sockets::with(t, n, |socket| socket.shutdown(b as _)),
        Sysno::getsockname => sockets::name(t, n, b, c, false),
        Sysno::getpeername => sockets::name(t, n, b, c, true),
        Sysno::setsockopt => sockets::setsockopt(t, n, b as _, c as _, d, e as _),
        Sysno::getsockopt => sockets::getsockopt(t, n, b as _, c as _, d, e),
        Sysno::sendto => blocking!(t, sockets::send(t, n, Buffer::new(t, b, c)?, d as _, (e, f as _), Default::default())),
        Sysno::recvfrom => blocking!(t, sockets::recvfrom(t, n, Buffer::new(t, b, c)?, d as _, e, f)),
        Sysno::sendmsg => blocking!(t, sockets::sendmsg(t, n, b, c as _)),
        Sysno::recvmsg => blocking!(t, sockets::recvmsg(t, n, b, c as _)),
        Sysno::sendmmsg => blocking!(t, sockets::sendmmsg(t, n, b, c as _, d as _)),

        Sysno::fork => blocking!(t, process::clone(t, 0, 0, 0, 0, 0)),
        Sysno::vfork => blocking!(t, process::clone(t, (linux::CLONE_VM | linux::CLONE_VFORK).into(), 0, 0, 0, 0)),
        Sysno::clone => blocking!(t, process::clone(t, a, b, c, d, e)),
        Sysno::clone3 => blocking!(t, process::clone3(t, a, b)),
        Sysno::execve => process::execve(t, CWD, a, b, c, 0),
        Sysno::execveat => process::execve(t, n, b, c, d, e as _),
        Sysno::exit => process::exit(t, a as _, false),
        Sysno::exit_group => process::exit(t, a as _, true),
        Sysno::wait4 => blocking!(t, process::wait4(t, n, b, c as _, d)),
        Sysno::waitid => blocking!(t, process::waitid(t, a as _, b as _, c, d as _, e)),
        Sysno::getpid => Ok(t.process.id.get().into()),
        Sysno::gettid => Ok(t.id.get().into()),
        Sysno::getppid => Ok(t.process.parent.get().into()),
        Sysno::getpgrp => Ok(t.process.group.get().into()),
        Sysno::getpgid => process::find(t, n).map(|process| process.group.get().into()),
        Sysno::getsid => process::find(t, n).map(|process| process.session.get().into()),
        Sysno::setpgid => process::setpgid(t, n, b as _),
        Sysno::setsid => process::setsid(t),
        Sysno::set_tid_address => process::set_tid_address(t, a),
        Sysno::set_robust_list => process::set_robust_list(t, a, b),
        Sysno::pidfd_open => process::pidfd_open(t, n, b as _),
        Sysno::arch_prctl => controls::arch_prctl(t, a as _, b),
        Sysno::prctl => controls::prctl(t, a as _, [b, c, d, e]),
        Sysno::personality => controls::personality(t, a as _),
        Sysno::seccomp => seccomp::control(t, a as _, b as _, c),

        Sysno::rt_sigaction => signals::sigaction(t, a as _, b, c),
        Sysno::rt_sigprocmask => signals::sigprocmask(t, a as _, b, c),
        Sysno::rt_sigpending => t.write(a, t.pending_signals() & t.mask.get()),
        Sysno::rt_sigreturn => signals::sigreturn(t),
        Sysno::rt_sigsuspend => blocking!(t, signals::suspend(t, Some(t.read(a)?))),
        Sysno::pause => blocking!(t, signals::suspend(t, None)),
        Sysno::rt_sigtimedwait => blocking!(t, signals::sigtimedwait(t, a, b, c)),
        Sysno::rt_sigqueueinfo => signals::sigqueue(t, n, b as _, c),
        Sysno::sigaltstack => signals::sigaltstack(t, a, b),
        Sysno::kill => signals::kill(t, n, b as _),
        Sysno::pidfd_send_signal => signals::pidfd_send_signal(t, n, b as _, c, d as _),
        Sysno::signalfd => signals::signalfd(t, n, b, 0),
        Sysno::signalfd4 => signals::signalfd(t, n, b, d as _),
        Sysno::tkill => signals::tgkill(t, None, a as _, b as _),
        Sysno::tgkill => signals::tgkill(t, Some(a as _), b as _, c as _),

        Sysno::clock_gettime => time::clock_gettime(t, n, b),
        Sysno::clock_getres => time::clock_getres(t, n, b),
        Sysno::gettimeofday => time::gettimeofday(t, a, b),
        Sysno::time => time::time(t, a),
        Sysno::times => time::times(t, a),
        Sysno::nanosleep => blocking!(t, time::sleep(t, linux::CLOCK_MONOTONIC as _, 0, a, b)),
        Sysno::clock_nanosleep => blocking!(t, time::sleep(t, n, b as _, c, d)),
        Sysno::alarm => time::alarm(t, a as _),
        Sysno::getitimer => time::itimer(t, a as _, 0, b),
        Sysno::setitimer => time::itimer(t, a as _, b, c),
        Sysno::timer_create => time::timer_create(t, n, b, c),
        Sysno::timer_gettime => time::timer_set(t, n, 0, 0, b),
        Sysno::timer_settime => time::timer_set(t, n, b as _, c, d),
        Sysno::timer_getoverrun => time::timer(t, n).map(|timer| timer.overruns.min(i32::MAX as u64)),
        Sysno::timer_delete => time::timer_delete(t, n),
        Sysno::timerfd_create => time::timerfd_create(t, n, b as _),
        Sysno::timerfd_gettime => time::timerfd_set(t, n, 0, 0, b),
        Sysno::timerfd_settime => time::timerfd_set(t, n, b as _, c, d),

        Sysno::getuid | Sysno::geteuid | Sysno::getgid | Sysno::getegid | Sysno::setfsuid | Sysno::setfsgid => Ok(USER.into()),
        Sysno::getresuid | Sysno::getresgid => [a, b, c].into_iter().try_fold(0, |_, to| t.write(to, USER)),
        Sysno::setuid | Sysno::setgid => system::keep_ids(&[a as _]),
        Sysno::setreuid | Sysno::setregid => system::keep_ids(&[a as _, b as _]),
        Sysno::setresuid | Sysno::setresgid => system::keep_ids(&[a as _, b as _, c as _]),
        Sysno::capget => system::capget(t, b),
        Sysno::uname => system::uname(t, a),
        Sysno::sysinfo => system::sysinfo(t, a),
        Sysno::getrandom => system::getrandom(t, a, b, c as _),
        Sysno::getrlimit => system::prlimit(t, 0, a as _, 0, b),
        Sysno::setrlimit => system::prlimit(t, 0, a as _, b, 0),
        Sysno::prlimit64 => system::prlimit(t, n, b as _, c, d),
        Sysno::getrusage => system::getrusage(t, n, b),
        Sysno::getpriority => system::getpriority(t, a as _, b as _),
        Sysno::setpriority => system::setpriority(t, a as _, b as _, c as _),
        Sysno::ioprio_get => system::ioprio_get(t, a as _, b as _),
        Sysno::ioprio_set => system::ioprio_set(t, a as _, b as _, c as _),
        Sysno::getcpu => t.write_optional(a, 0_u32).and(t.write_optional(b, 0_u32)),
        Sysno::sched_yield => system::sched_yield(t),
        Sysno::sched_getaffinity => system::get_affinity(t, n, b, c),
        Sysno::sched_setaffinity => system::set_affinity(t, n, c),
        Sysno::sched_getparam => process::find(t, n).and_then(|_| t.write(b, 0_u32)),
        Sysno::sched_getscheduler | Sysno::sched_setparam => process::find(t, n).map(|_| 0),
        Sysno::sched_setscheduler => process::find(t, n).and(ensure(b as u32 == linux::SCHED_NORMAL, EPERM)).map(|()| 0),
        Sysno::sched_rr_get_interval => process::find(t, n).and_then(|_| t.write(b, time::encode(SLICE, time::NANO))),
        Sysno::sched_get_priority_min => system::priority_bound(a as _, 1),
        Sysno::sched_get_priority_max => system::priority_bound(a as _, 99),

        // Nothing is swapped, cached or run in parallel, and the user has no further groups.
        Sysno::sync | Sysno::mlock | Sysno::mlock2 | Sysno::munlock | Sysno::mlockall | Sysno::munlockall
        | Sysno::membarrier | Sysno::getgroups => Ok(0),
        // What Linux refuses to an ordinary user.
        Sysno::setgroups | Sysno::capset | Sysno::chroot | Sysno::mount | Sysno::umount2 | Sysno::sethostname
        | Sysno::setdomainname | Sysno::settimeofday | Sysno::clock_settime | Sysno::reboot => Err(EPERM),
        // Libraries try these in every process and do without them, so the log does not list them.
        Sysno::rseq | Sysno::io_uring_setup | Sysno::pkey_alloc | Sysno::mbind
        | Sysno::get_mempolicy | Sysno::set_mempolicy => Err(ENOSYS),
        _ => unimplemented(),
    })
}
