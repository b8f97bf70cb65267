//! The monitor: Wallet's firmware at VMPL-0.
//!
//! The first vCPU sets up memory and the guest's firmware and starts the others. Each then runs
//! the guest and serves its calls.

#![no_std]
#![no_main]

extern crate alloc;

#[macro_use]
mod log;

mod boot;
mod cpu;
mod exceptions;
mod gate;
mod heap;
mod launch_pages;
mod memory;
mod monitor;
mod panic;
mod platform;
mod wallet;

use wallet_rt as _;
