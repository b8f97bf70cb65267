//! QEMU's PC as the logic's host. All addresses below 1 TiB are mapped to themselves.

use core::arch::asm;
use core::arch::x86_64::{__cpuid_count, CpuidResult};
use core::fmt::Arguments;

use wallet_emulator_core::config::{RESERVED, TABLES};
use wallet_emulator_core::guest_map::ADDRESS_LIMIT;
use wallet_emulator_core::host::{Host, Physical};
use wallet_emulator_core::vmcb::Context;
use x86_64::instructions::port::{PortRead, PortWrite};
use x86_64::instructions::random::RdRand;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{console, signals, svm};

pub struct Pc;

/// Panics unless the range is mapped and clear of the emulator's image, files and heap, which is
/// all the memory that Rust has references to.
fn check(address: u64, length: usize) {
    let end = address + length as u64;
    assert!(end <= RESERVED.start || (address >= TABLES.start && end <= ADDRESS_LIMIT));
}

/// In assembly, because a guest's memory includes address 0 and changes under the emulator.
///
/// # Safety
/// Both ranges are mapped, and the target is not borrowed.
#[inline(always)]
unsafe fn copy(target: u64, source: u64, length: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match length {
            1 => {
                asm!("mov {0}, [{1}]", "mov [{2}], {0}", out(reg_byte) _, in(reg) source, in(reg) target)
            }
            8 => {
                asm!("mov {0}, [{1}]", "mov [{2}], {0}", out(reg) _, in(reg) source, in(reg) target)
            }
            _ => asm!(
                "rep movsq",
                "mov ecx, {rest:e}",
                "rep movsb",
                rest = in(reg) length % 8,
                inout("rcx") length / 8 => _,
                inout("rsi") source => _,
                inout("rdi") target => _,
            ),
        }
    }
}

impl Physical for Pc {
    #[inline]
    fn read<T: FromBytes>(&self, address: u64) -> T {
        check(address, size_of::<T>());
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        // SAFETY: the source was checked. The copy fills `value`, and any bytes are a T.
        unsafe {
            copy(value.as_mut_ptr() as u64, address, size_of::<T>());
            value.assume_init()
        }
    }

    #[inline]
    fn write<T: IntoBytes + Immutable + ?Sized>(&self, address: u64, value: &T) {
        let bytes = value.as_bytes();
        check(address, bytes.len());
        // SAFETY: the target was checked.
        unsafe { copy(address, bytes.as_ptr() as u64, bytes.len()) };
    }

    fn zero(&self, address: u64, length: u64) {
        for at in (address..address + length).step_by(64) {
            check(at, 64);
            // SAFETY: the target was checked. QEMU runs this several times faster than REP STOS.
            unsafe {
                asm!(".irp n, 0,1,2,3,4,5,6,7", "mov qword ptr [{} + 8 * \\n], 0", ".endr", in(reg) at)
            };
        }
    }

    fn flush(&self, vmpls: u8) {
        svm::flush(vmpls);
    }
}

impl Host for Pc {
    fn enter(&self, cpu: usize, vmpl: usize, context: &mut Context) {
        svm::enter(cpu, vmpl, context);
    }

    fn kick(&self, cpu: usize) {
        signals::kick(cpu);
    }

    fn sleep(&self) {
        signals::sleep();
    }

    fn now(&self) -> u64 {
        signals::now()
    }

    fn set_alarm(&self, cpu: usize, deadline: Option<u64>) {
        signals::set_alarm(cpu, deadline);
    }

    fn port_read(&self, port: u16, size: usize) -> u32 {
        // SAFETY: reading a port does not touch memory.
        unsafe {
            match size {
                1 => u8::read_from_port(port).into(),
                2 => u16::read_from_port(port).into(),
                _ => u32::read_from_port(port),
            }
        }
    }

    fn port_write(&self, port: u16, size: usize, value: u32) {
        // SAFETY: only by DMA could this touch memory, and the emulator is no defence against DMA.
        unsafe {
            match size {
                1 => u8::write_to_port(port, value as u8),
                2 => u16::write_to_port(port, value as u16),
                _ => u32::write_to_port(port, value),
            }
        }
    }

    fn device_read(&self, address: u64, size: usize) -> u64 {
        check(address, size);
        let value: u64;
        // SAFETY: the address was checked.
        unsafe {
            match size {
                1 => asm!("movzx {:e}, byte ptr [{}]", out(reg) value, in(reg) address),
                2 => asm!("movzx {:e}, word ptr [{}]", out(reg) value, in(reg) address),
                4 => asm!("mov {:e}, [{}]", out(reg) value, in(reg) address),
                _ => asm!("mov {}, [{}]", out(reg) value, in(reg) address),
            }
        }
        value
    }

    fn device_write(&self, address: u64, size: usize, value: u64) {
        check(address, size);
        // SAFETY: the address was checked. As for DMA, see `port_write`.
        unsafe {
            match size {
                1 => asm!("mov [{}], {:l}", in(reg) address, in(reg) value),
                2 => asm!("mov [{}], {:x}", in(reg) address, in(reg) value),
                4 => asm!("mov [{}], {:e}", in(reg) address, in(reg) value),
                _ => asm!("mov [{}], {}", in(reg) address, in(reg) value),
            }
        }
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let CpuidResult { eax, ebx, ecx, edx } = __cpuid_count(leaf, subleaf);
        // A vCPU's APIC id is one less than the one that QEMU gave its CPU.
        match leaf {
            1 => [eax, ebx - (1 << 24), ecx, edx],
            0xB => [eax, ebx, ecx, edx - 1],
            _ => [eax, ebx, ecx, edx],
        }
    }

    fn random(&self, bytes: &mut [u8]) {
        let source = RdRand::new().expect("QEMU's processor has RDRAND");
        bytes.fill_with(|| source.get_u16().expect("QEMU's RDRAND does not fail") as u8);
    }

    fn log(&self, line: Arguments) {
        console::log(line);
    }

    fn stop(&self, reason: Arguments) -> ! {
        console::stop(reason)
    }

    fn receive(&self) -> Option<u8> {
        console::receive()
    }

    fn reply(&self, line: Arguments) {
        console::reply(line);
    }
}
