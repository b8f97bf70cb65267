//! The launch file, in which the program that starts QEMU describes the machine, and the use of
//! the host's memory. `pylib/wallet/_emulator/machine.py` is the other side.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const MIB: u64 = 1 << 20;

/// The part of QEMU's RAM that the guest is not told of. The emulator's image comes first.
pub const RESERVED: Range<u64> = 4096 * MIB..8192 * MIB;
/// Where QEMU loads the launch file.
pub const LAUNCH_FILE: Range<u64> = RESERVED.start + 31 * MIB..IGVM_FILE.start;
/// Where QEMU loads the IGVM file.
pub const IGVM_FILE: Range<u64> = RESERVED.start + 32 * MIB..HEAP.start;
/// Mostly the RMP, which takes 2 MiB for each GiB.
pub const HEAP: Range<u64> = RESERVED.start + 128 * MIB..TABLES.start;
/// Nested page tables and intercept maps.
pub const TABLES: Range<u64> = RESERVED.start + 768 * MIB..SPARE.start;
/// Backs guest addresses outside the guest's RAM.
pub const SPARE: Range<u64> = RESERVED.end - 512 * MIB..RESERVED.end;

/// The start of a launch file, with the format's version in its last byte.
pub const MAGIC: [u8; 8] = *b"SNPEMUL3";

/// The header of the launch file. The certificate table and the commands follow it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Config {
    pub magic: [u8; 8],
    pub cpus: u64,
    /// Bytes of the guest's RAM from address 0.
    pub low_memory: u64,
    /// Bytes of the guest's RAM from the end of [`RESERVED`].
    pub high_memory: u64,
    pub igvm_size: u64,
    pub certificates_size: u64,
    /// Bytes of options, and of control commands to carry out before the guest starts.
    pub commands_size: u64,
    /// The TCB version that the VCEK is certified for.
    pub tcb: u64,
    pub chip_id: [u8; 64],
    /// The VCEK's private scalar, big-endian.
    pub vcek: [u8; 48],
}

impl Config {
    /// The guest's RAM, where guest and host addresses are equal so that devices can reach it.
    pub fn ram(&self) -> [Range<u64>; 2] {
        [
            0..self.low_memory,
            RESERVED.end..RESERVED.end + self.high_memory,
        ]
    }
}
