//! Wallet's own SVSM protocol.

use wallet_svsm::{Call, Error};

use crate::cpu::Cpu;
use crate::monitor::Monitor;

/// Runs once on each vCPU before the guest does: on the first vCPU first, and one at a time.
pub fn start_cpu(_monitor: &'static Monitor, _cpu: Cpu) {}

/// Answers a call. The guest's VMSA cannot run until this returns.
pub fn call(_monitor: &Monitor, _cpu: Cpu, _call: &mut Call) -> Result<(), Error> {
    Err(Error::UnsupportedProtocol)
}
