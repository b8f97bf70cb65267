//! The GHCB events that stand for port, device and MSR accesses (GHCB 4.1.2 to 4.1.5).

use wallet_abi::snp::ghcb::ioio;

use super::Vcpu;
use super::ghcb::{Failure, RAX, RCX, RDX, Request};
use crate::devices;
use crate::host::Host;
use crate::intercepts::MSR_APIC_BASE;

impl<H: Host> Vcpu<'_, H> {
    pub(super) fn port_io(
        &self,
        request: &Request<H>,
        info: u64,
        count: u64,
    ) -> Result<(), Failure> {
        let port = (info >> ioio::PORT_SHIFT) as u16;
        let size = match info & (ioio::SIZE_8 | ioio::SIZE_16 | ioio::SIZE_32) {
            ioio::SIZE_8 => 1,
            ioio::SIZE_16 => 2,
            ioio::SIZE_32 => 4,
            _ => return Err(Failure::INVALID_INPUT),
        };
        let mut ports = self.machine.ports.lock();
        let input = info & ioio::IN != 0;
        if info & ioio::STRING != 0 {
            let length = count.saturating_mul(size as u64);
            let buffer = request.scratch(length)?;
            for at in (buffer..buffer + length).step_by(size) {
                if input {
                    self.host
                        .write(at, &ports.read(self.host, port, size).to_le_bytes()[..size]);
                } else {
                    // The shared buffer ends 16 bytes before its page does.
                    ports.write(self.host, port, size, self.host.read(at));
                }
            }
        } else if input {
            request.set(RAX, ports.read(self.host, port, size).into());
        } else {
            ports.write(self.host, port, size, request.get(RAX)? as u32);
        }
        Ok(())
    }

    /// Where no device of the guest's is, reads give all ones and writes are lost.
    pub(super) fn mmio(
        &self,
        request: &Request<H>,
        address: u64,
        length: u64,
        write: bool,
    ) -> Result<(), Failure> {
        if ![1, 2, 4, 8].contains(&length) {
            return Err(Failure::INVALID_INPUT);
        }
        let (buffer, size) = (request.scratch(length)?, length as usize);
        let present = [address, address.saturating_add(length - 1)]
            .iter()
            .all(|&byte| devices::is_device(&self.machine.config, byte));
        if !write {
            let value = if present {
                self.host.device_read(address, size)
            } else {
                u64::MAX
            };
            self.host.write(buffer, &value.to_le_bytes()[..size]);
        } else if present {
            self.host
                .device_write(address, size, self.host.read(buffer));
        }
        Ok(())
    }

    pub(super) fn apic_base(&self) -> u64 {
        /// The usual address, and enabled.
        const APIC_BASE: u64 = 0xFEE0_0800;
        let (x2apic, boot_processor) = (self.restricted(), self.cpu == 0);
        APIC_BASE | u64::from(x2apic) << 10 | u64::from(boot_processor) << 8
    }

    pub(super) fn host_msr(&mut self, request: &Request<H>, write: bool) -> Result<(), Failure> {
        let msr = request.get(RCX)? as u32;
        if write {
            let value = request.get(RDX)? << 32 | request.get(RAX)? & 0xFFFF_FFFF;
            let accepted = match msr {
                // The emulator needs the machine's APIC where it is, so the write has no effect.
                MSR_APIC_BASE => Some(()),
                _ if self.restricted() => self.write_apic(msr, value),
                _ => None,
            };
            return accepted.ok_or(Failure::GENERAL_PROTECTION);
        }
        let value = match msr {
            _ if !self.restricted() => None,
            MSR_APIC_BASE => Some(self.apic_base()),
            _ => self.read_apic(msr),
        };
        let value = value.ok_or(Failure::GENERAL_PROTECTION)?;
        request.set(RAX, value & 0xFFFF_FFFF);
        request.set(RDX, value >> 32);
        Ok(())
    }
}
