//! The checks of the real gate at VMPL-1, with a small program in ring 3.

use alloc::format;
use core::mem::offset_of;

use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{self, Event, Op, prot};
use wallet_dispatch::{Job, State, Stop};
use wallet_paging::{Block, Image, Memory, Pages, Protection};
use wallet_snp::{DirectMap, cpu};
use wallet_svsm::GRANT_POOL;
use wallet_svsm::layout::DIRECT_MAP;
use wallet_vmpl0::panic::OrEnd;
use wallet_vmpl0::{Cpu, Gate, Machine};

use crate::lower::Lower;
use crate::{Finding, pages, vmpls};

const SLICE_NS: u32 = 100_000_000;

core::arch::global_asm!(
    include_str!("trustlet.s"),
    SYSCALL_ENTRY = const pal::SYSCALL_ENTRY - pal::START_ENTRY,
    EVENT_ENTRY = const pal::EVENT_ENTRY - pal::START_ENTRY,
    EVENT_ADDRESS = const pal::EVENT_ADDRESS,
    EVENT_REGISTERS = const pal::EVENT_ADDRESS + offset_of!(Event, registers) as u64,
    SLEEP = const Op::Sleep as u64,
);

unsafe extern "C" {
    static trustlet_start: u8;
    static trustlet_end: u8;
}

/// The program of `trustlet.s`, at its first instruction.
pub fn load(machine: &Machine, cpu: Cpu) -> Job {
    // SAFETY: the VM's RAM is mapped there for good, and holds no Rust object.
    let ram = unsafe { DirectMap::new(DIRECT_MAP, machine.c_bit) };
    // SAFETY: the two symbols enclose the program, which is constant.
    let code = unsafe { crate::between(&raw const trustlet_start, &raw const trustlet_end) };
    let mut job = Job::new(State::new(Memory::new(Image::default(), u64::MAX)));
    let block = Block::conjure_donated(pages::block(cpu, GRANT_POOL));
    job.free.push_block(&ram, block);
    let protection = |bits| {
        Protection::new(bits)
            .ok_or(bits)
            .or_end("a protection is invalid")
    };
    let mut editor = job.state.memory.edit(&ram, &mut job.free);
    editor
        .put(pal::START_ENTRY, code, protection(prot::EXECUTE))
        .and_then(|()| Pages::new(pal::EVENT_ADDRESS, PAGE_SIZE))
        .and_then(|event| editor.map(event, protection(prot::WRITE), pal::ZEROS))
        .or_end("cannot load the program");
    job
}

/// System calls and exceptions reach the gate, and leave ring 3's registers as they were.
pub fn traps(cpu: Cpu, gate: &Gate, guest: &Lower, job: &mut Job) -> Finding {
    job.slice_ns = u32::MAX;
    loop {
        let stop = gate.dispatch(cpu, job);
        // As under the monitor, VMPL-2 runs after each time slice.
        vmpls::switch_past_gate(cpu, guest)?;
        match stop {
            Stop::SliceOver => {}
            Stop::Sleep(0) => return Ok("each kind of trap kept the registers".into()),
            Stop::Sleep(_) => return Err("a trap changed a register, or did not come".into()),
            stop => return Err(format!("the program stopped: {stop:?}")),
        }
    }
}

/// The gate's timer stops the program, which now spins, after about the right time.
pub fn timer(cpu: Cpu, gate: &Gate, job: &mut Job) -> Finding {
    /// In cycles for each nanosecond: any EPYC's rate, and more for a host that is busy.
    const PLAUSIBLE: core::ops::Range<u64> = 1..10;
    job.slice_ns = SLICE_NS;
    let mut cycles = 0;
    // The host may have taken the vCPU away, or have had another event for it.
    for _ in 0..3 {
        let start = cpu::tsc();
        gate.dispatch(cpu, job);
        cycles = cpu::tsc() - start;
        if PLAUSIBLE.contains(&(cycles / u64::from(SLICE_NS))) {
            break;
        }
    }
    let took = format!(
        "{} ms took {} million cycles",
        SLICE_NS / 1_000_000,
        cycles / 1_000_000
    );
    match PLAUSIBLE.contains(&(cycles / u64::from(SLICE_NS))) {
        true => Ok(took),
        false => Err(took),
    }
}
