//! Linux's system calls for the programs of one trustlet, over a [`Pal`].
//!
//! The LibOS shares ring 3 with those programs, so it protects nothing and enforces nothing. It
//! runs on one stack and is never preempted. A call that may block is a future, which the
//! scheduler polls until it is done.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod calls;
mod clock;
mod errno;
mod exchange;
mod file;
mod fs;
mod gramine;
mod kernel;
mod memory;
mod net;
mod processor;
mod request;
mod scheduler;
mod snapshot;
mod tally;
mod task;

pub use memory::HEAP;
pub use request::Request;
use wallet_libos_pal::Pal;

/// What nearly every module needs.
mod prelude {
    pub use alloc::borrow::ToOwned;
    pub use alloc::boxed::Box;
    pub use alloc::collections::{BTreeMap, VecDeque};
    pub use alloc::rc::{Rc, Weak};
    pub use alloc::string::String;
    pub use alloc::vec::Vec;
    pub use alloc::{format, vec};
    pub use core::cell::{Cell, RefCell};
    pub use core::ops::Range;

    pub use linux_raw_sys::general as linux;
    pub use wallet_libos_pal::PAGE_SIZE;

    pub use crate::clock::{NEVER, SECOND};
    pub use crate::errno::*;
    pub use crate::kernel::Kernel;
    pub use crate::tally::Tally;
    pub use crate::task::Thread;
}

/// Starts the program that the image names, and serves it until the request ends.
pub fn run(pal: &'static dyn Pal, request: &'static Request) -> ! {
    let kernel = kernel::Kernel::start(pal, request);
    task::start_first(kernel);
    scheduler::run(kernel)
}
