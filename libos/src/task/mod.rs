//! Processes and threads: their state, birth and death.

mod bpf;
pub mod delivery;
mod frame;
mod identity;
pub mod loader;
mod process;
mod robust;
pub mod seccomp;
pub mod signal;
mod thread;
pub mod timer;

pub use frame::{AlternateStack, leave_handler};
pub use identity::Identity;
pub use process::{InitialStack, Process, Program};
pub use thread::{FutexWait, MAX_THREADS, Thread};

use crate::file::{Device, OpenFile};
use crate::fs::path::Path;
use crate::fs::{Node, system};
use crate::prelude::*;

/// Starts the program that /etc/wallet/init describes: its arguments, an empty string and its
/// environment, each ended by a NUL.
pub fn start_first(kernel: &'static Kernel) {
    if let Err(error) = try_start_first(kernel) {
        kernel.request.fail(format_args!(
            "the program in /etc/wallet/init cannot be started: {error}"
        ));
    }
}

/// Ends every process, the first included, and tells none of it.
pub fn end_all(kernel: &Kernel) {
    let threads = kernel.threads_where(|_| true);
    threads.iter().for_each(|thread| thread.remove());
    for (id, process) in kernel.processes.take() {
        process.files.clear();
        kernel.locks.release_all(id, None);
    }
}

fn try_start_first(kernel: &'static Kernel) -> Result<()> {
    let thread = Thread::first(Process::first(kernel)?)?;
    for (device, path, mode) in [
        (Device::Null, "/dev/null", linux::O_RDONLY),
        (Device::Log, "/dev/wallet/log", linux::O_WRONLY),
        (Device::Log, "/dev/wallet/log", linux::O_WRONLY),
    ] {
        let node = system::Entry::at(path).map(Node::System);
        thread
            .process
            .install(OpenFile::new(kernel, node, device.open(kernel)?, mode), 0)?;
    }
    kernel.gramine.begin(&thread);
    let init = Path::new(b"/etc/wallet/init")
        .find(&thread, 0)?
        .view(|file| file.bytes.to_vec())?;
    let mut strings = init.split(|&byte| byte == 0);
    let mut list = || -> Vec<Vec<u8>> {
        strings
            .by_ref()
            .take_while(|s| !s.is_empty())
            .map(Vec::from)
            .collect()
    };
    let (arguments, mut environment) = (list(), list());
    for variable in kernel.snapshot.environment.borrow().iter() {
        let name = variable.split_inclusive(|&byte| byte == b'=').next();
        environment.retain(|other| !name.is_some_and(|name| other.starts_with(name)));
        environment.push(variable.clone());
    }
    let path = Path::new(arguments.first().ok_or(ENOEXEC)?);
    loader::execute(
        &thread,
        thread.memory(),
        path.find(&thread, 0)?,
        &path.text,
        arguments,
        &environment,
    )
}
