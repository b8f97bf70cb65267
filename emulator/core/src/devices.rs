//! QEMU's devices as the guest sees them: without the emulator's own, without the CPU that runs no
//! vCPU, and with the emulator's RAM cut out of the memory map in fw_cfg.

use alloc::vec::Vec;

use zerocopy::byteorder::{big_endian, little_endian};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::config::{Config, RESERVED};
use crate::guest_map::ADDRESS_LIMIT;
use crate::host::{Host, reserved};

const FW_CFG_SELECTOR: u16 = 0x510;
const FW_CFG_DATA: u16 = 0x511;
const FW_CFG_DIRECTORY: u16 = 0x19;
/// Selects the CPU that QEMU's hotplug registers describe. OVMF and Linux count CPUs by them.
const CPU_SELECTOR: u16 = 0xCD8;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct FwCfgFile {
    size: big_endian::U32,
    selector: big_endian::U16,
    reserved: [u8; 2],
    name: [u8; 56],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct E820Entry {
    start: little_endian::U64,
    length: little_endian::U64,
    kind: little_endian::U32,
}

/// The ports that no guest reaches without an exit.
pub fn guarded_ports() -> impl Iterator<Item = u16> {
    hidden_ports().chain([FW_CFG_SELECTOR, FW_CFG_DATA, CPU_SELECTOR])
}

fn hidden_ports() -> impl Iterator<Item = u16> {
    reserved::CONTROL_PORTS.chain([reserved::LOG_PORT, reserved::EXIT_PORT])
}

fn is_hidden(port: u16, size: usize) -> bool {
    hidden_ports().any(|hidden| usize::from(hidden.wrapping_sub(port)) < size)
}

/// Whether a guest may reach the machine's own `address`, which is then not RAM.
pub fn is_device(config: &Config, address: u64) -> bool {
    let [low, high] = config.ram();
    ((low.end..RESERVED.start).contains(&address) || (high.end..ADDRESS_LIMIT).contains(&address))
        && !reserved::HPET.contains(&address)
}

/// The port space.
pub struct Ports {
    cpus: u32,
    e820_selector: u16,
    e820: Vec<E820Entry>,
    /// How far the guest has read the memory map, if that is the selected file.
    position: Option<usize>,
}

impl Ports {
    /// `None` if QEMU offers no memory map.
    pub fn new(host: &impl Host, cpus: u32) -> Option<Self> {
        host.port_write(FW_CFG_SELECTOR, 2, FW_CFG_DIRECTORY.into());
        let files = 0..read_fw_cfg::<big_endian::U32>(host).get();
        let mut files = files.map(|_| read_fw_cfg::<FwCfgFile>(host));
        let file = files.find(|file| file.name.starts_with(b"etc/e820\0"))?;
        host.port_write(FW_CFG_SELECTOR, 2, file.selector.get().into());
        let count = file.size.get() as usize / size_of::<E820Entry>();
        let mut e820: Vec<E820Entry> = (0..count).map(|_| read_fw_cfg(host)).collect();
        let high = e820
            .iter_mut()
            .find(|entry| entry.start == RESERVED.start)?;
        high.length = high
            .length
            .get()
            .checked_sub(RESERVED.end - RESERVED.start)?
            .into();
        high.start = RESERVED.end.into();
        Some(Self {
            cpus,
            e820_selector: file.selector.get(),
            e820,
            position: None,
        })
    }

    /// Tells the guest of RAM at `start`, in place of its RAM above 4 GiB.
    pub fn misplace_high_memory(&mut self, start: u64, length: u64) {
        for entry in self.e820.iter_mut().filter(|e| e.start == RESERVED.end) {
            (entry.start, entry.length) = (start.into(), length.into());
        }
    }

    pub fn read(&mut self, host: &impl Host, port: u16, size: usize) -> u32 {
        match &mut self.position {
            Some(position) if port == FW_CFG_DATA => {
                *position += 1;
                self.e820
                    .as_bytes()
                    .get(*position - 1)
                    .map_or(0, |&byte| byte.into())
            }
            _ if is_hidden(port, size) => u32::MAX >> (32 - 8 * size),
            _ => host.port_read(port, size),
        }
    }

    pub fn write(&mut self, host: &impl Host, port: u16, size: usize, value: u32) {
        if port == FW_CFG_SELECTOR {
            self.position = (value as u16 == self.e820_selector).then_some(0);
        }
        if port == CPU_SELECTOR && value == self.cpus {
            // QEMU has one CPU more than the guest, and none after that.
            host.port_write(port, size, value + 1);
        } else if !is_hidden(port, size) {
            host.port_write(port, size, value);
        }
    }
}

fn read_fw_cfg<T: FromBytes + IntoBytes>(host: &impl Host) -> T {
    let mut value = <T as FromZeros>::new_zeroed();
    value
        .as_mut_bytes()
        .fill_with(|| host.port_read(FW_CFG_DATA, 1) as u8);
    value
}
