//! What the gate does with a process that the monitor dispatches to it.
//!
//! The monitor fills in a [`Job`] and enters VMPL-1. The gate calls [`run`], which enters ring 3
//! and serves faults and PAL calls until only the monitor can go on, and says why in a [`Stop`].

#![no_std]
#![forbid(unsafe_code)]

mod job;
pub mod layout;
mod mailbox;
mod run;

pub use job::{Context, Job, State, Stop, Violation};
pub use mailbox::Mailbox;
pub use run::{Cpu, Flush, Trap, run};
