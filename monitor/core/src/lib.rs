//! The monitor's zygotes, function snapshots and trustlets, and the calls that the guest makes on
//! them. It reaches the machine only through [`Platform`], so all of it is tested on the host.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod answer;
mod buffer;
mod calls;
mod image;
mod instance;
mod io_trustlet;
mod platform;
mod pool;
mod process;
mod relay;
mod request;
mod spares;
mod stage;
mod table;
mod trustlet;
mod usage;
mod values;

pub use calls::Monitor;
pub use platform::{Denied, Platform};
