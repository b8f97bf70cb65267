//! Calls to the host, and the output.

use core::mem::offset_of;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::ghcb::{Ghcb as Page, exit, ioio};
use wallet_abi::snp::{MSR_GHCB, msr_protocol};

use crate::cpu::{attempt, peek, poke, read_msr};
use crate::layout::{SHARED, Thread};

pub const RAX: usize = offset_of!(Page, rax);
pub const RCX: usize = offset_of!(Page, rcx);
pub const RDX: usize = offset_of!(Page, rdx);
pub const SCRATCH: usize = offset_of!(Page, sw_scratch);
const INFO_1: usize = offset_of!(Page, sw_exit_info_1);
const INFO_2: usize = offset_of!(Page, sw_exit_info_2);

/// A request by the MSR protocol, and its response.
pub fn msr_call(request: u64) -> u64 {
    attempt!("wrmsr; rep vmmcall", in("ecx") MSR_GHCB, in("rax") request, in("rdx") request >> 32);
    read_msr(MSR_GHCB)
}

pub fn run_vmpl(vmpl: u64) -> u64 {
    msr_call(vmpl << 32 | msr_protocol::RUN_VMPL_REQUEST)
}

/// The guest address of a registered GHCB.
#[derive(Clone, Copy)]
pub struct Ghcb(u64);

impl Ghcb {
    pub fn register(thread: Thread) -> Self {
        msr_call(thread.ghcb() | msr_protocol::REGISTER_GHCB_REQUEST);
        Self::of(thread)
    }

    pub fn of(thread: Thread) -> Self {
        Self(thread.ghcb())
    }

    /// The guest address of the shared buffer.
    pub fn buffer(self) -> u64 {
        self.0 + offset_of!(Page, shared_buffer) as u64
    }

    pub fn doorbell(self) -> u64 {
        self.0 + PAGE_SIZE
    }

    pub fn get(self, field: usize) -> u64 {
        peek(SHARED + self.0 + field as u64)
    }

    /// Fills in a request.
    pub fn stage(self, code: u64, info_1: u64, info_2: u64, fields: &[(usize, u64)]) {
        let event = [
            (offset_of!(Page, sw_exit_code), code),
            (INFO_1, info_1),
            (INFO_2, info_2),
        ];
        let mut valid = 0u128;
        for &(field, value) in event.iter().chain(fields) {
            poke(SHARED + self.0 + field as u64, value);
            valid |= 1 << (field / 8);
        }
        poke(
            SHARED + self.0 + offset_of!(Page, valid_bitmap) as u64,
            valid,
        );
    }

    /// Returns info 1 in bits 63:48, above the low bits of info 2.
    pub fn call(self, code: u64, info_1: u64, info_2: u64, fields: &[(usize, u64)]) -> u64 {
        self.stage(code, info_1, info_2, fields);
        msr_call(self.0);
        self.get(INFO_1) << 48 | self.get(INFO_2) & 0xFFFF_FFFF_FFFF
    }

    pub fn write_msr(self, msr: u32, value: u64) -> u64 {
        self.call(
            exit::MSR,
            1,
            0,
            &[(RCX, msr.into()), (RAX, value), (RDX, value >> 32)],
        )
    }

    pub fn read_msr(self, msr: u32) -> u64 {
        self.call(exit::MSR, 0, 0, &[(RCX, msr.into())]);
        self.get(RAX)
    }

    /// Prints a finding on COM1.
    pub fn report(self, name: &str, value: u64) {
        const COM1: u64 = 0x3F8 << ioio::PORT_SHIFT | ioio::SIZE_8 | ioio::STRING;
        let digits = (0..16)
            .rev()
            .map(|n| b"0123456789abcdef"[(value >> (4 * n)) as usize % 16]);
        let mut length = 0;
        for byte in name.bytes().chain([b' ']).chain(digits).chain([b'\n']) {
            poke(SHARED + self.buffer() + length, byte);
            length += 1;
        }
        self.call(exit::IOIO, COM1, length, &[(SCRATCH, self.buffer())]);
    }
}
