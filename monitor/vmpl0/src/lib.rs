//! The machine under a firmware at VMPL-0: its boot, exceptions, heap, log and gates.
//!
//! The monitor stands on this, and so does the self-test, which thereby tries the monitor's own
//! code on a new host. A firmware defines `firmware_main`, and links with this crate's `link.ld`.

#![no_std]

extern crate alloc;

mod boot;
mod cpu;
mod exceptions;
mod gate;
mod hardware;
pub mod heap;
pub mod launch_pages;
pub mod log;
mod memory;
pub mod panic;

pub use boot::Machine;
pub use cpu::Cpu;
pub use gate::Gate;
pub use hardware::Snp;
pub use memory::Shared;
use wallet_rt as _;
