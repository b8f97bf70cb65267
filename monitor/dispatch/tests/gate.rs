//! The gate's loop under a vCPU whose TLB forgets nothing unless it is told to.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use wallet_abi::PAGE_SIZE;
use wallet_abi::pal::{self, COMMON_BASE, EVENT_ADDRESS, EVENT_ENTRY, Event, Op, ZEROS};
use wallet_dispatch::{
    Context, Cpu, Flush, Job, Mailbox, State, Stop, Trap, Violation, layout, run,
};
use wallet_paging::mock::MockRam;
use wallet_paging::{Access, FrameAddress, Image, Memory};
use zerocopy::{FromZeros, IntoBytes};

const FRAMES: usize = 1500;
const CODE: u64 = 0x40_0000;
const MAP_EVENT_PAGE: Step = Step::Call([Op::Map as u64, EVENT_ADDRESS, PAGE_SIZE, 3, ZEROS]);

/// What ring 3 does next.
#[derive(Clone, Copy, Debug)]
enum Step {
    Call([u64; 5]),
    Touch(u64, Access),
    /// Traps with this RIP and these flags.
    Trap(u64, u64, Trap),
}

struct Machine<'a> {
    ram: &'a MockRam,
    script: VecDeque<Step>,
    tlb: BTreeMap<(u64, bool), FrameAddress>,
    /// The step in progress, and RIP if it has to be made again.
    retry: Option<(Step, u64)>,
    /// The registers at each entry.
    entries: Vec<pal::Registers>,
}

fn access(write: bool) -> Access {
    if write { Access::Write } else { Access::Read }
}

impl Cpu for Machine<'_> {
    fn enter(&mut self, context: &mut Context, top_level: [u64; 2]) -> Trap {
        for (&(address, write), &frame) in &self.tlb {
            let now = self.ram.walk(top_level, address, access(write));
            assert_eq!(now, Some(frame), "a stale translation of {address:#x}");
        }
        let r = &mut context.registers;
        self.entries.push(*r);
        if let Some((step, rip)) = self.retry.take()
            && r.rip == rip
        {
            self.script.push_front(step);
        }
        loop {
            let step =
                self.script
                    .pop_front()
                    .unwrap_or(Step::Call([Op::Ready as u64, 0, 0, 0, 0]));
            self.retry = Some((step, CODE));
            match step {
                Step::Call(arguments) => {
                    [r.rax, r.rdi, r.rsi, r.rdx, r.r10] = arguments;
                    r.rip = CODE + 2;
                    return Trap::Call;
                }
                Step::Touch(address, kind) => {
                    let write = kind == Access::Write;
                    let Some(frame) = self.ram.walk(top_level, address, kind) else {
                        r.rip = CODE;
                        return Trap::Exception {
                            vector: 14,
                            error: 4 | u64::from(write) << 1,
                            address,
                        };
                    };
                    self.tlb.insert((address, write), frame);
                }
                Step::Trap(rip, rflags, trap) => {
                    (r.rip, r.rflags, self.retry) = (rip, rflags, None);
                    return trap;
                }
            }
        }
    }

    fn flush(&mut self, flush: Flush) {
        match flush {
            Flush::Page(address) => self
                .tlb
                .retain(|key, _| key.0 / PAGE_SIZE != address / PAGE_SIZE),
            Flush::All => self.tlb.clear(),
        }
    }

    fn cpuid(&self, leaf: u32, _: u32) -> [u32; 4] {
        [leaf + 1, 2, 3, 4]
    }
}

fn job(ram: &MockRam, limit: u64) -> Job {
    Job {
        free: ram.free_list(),
        ..Job::new(State::new(Memory::new(Image::default(), limit)))
    }
}

fn machine<'a>(ram: &'a MockRam, script: &[Step]) -> Machine<'a> {
    let script = script.iter().copied().collect();
    Machine {
        ram,
        script,
        tlb: BTreeMap::new(),
        retry: None,
        entries: Vec::new(),
    }
}

/// Runs a script that starts with an event page. Returns the last entry's registers and event too.
fn play(script: &[Step]) -> (Stop, pal::Registers, Event) {
    let ram = MockRam::new(64);
    let (mut job, mut cpu) = (
        job(&ram, 20),
        machine(&ram, &[&[MAP_EVENT_PAGE], script].concat()),
    );
    let mut stop = run(&mut cpu, &ram, &mut job);
    if let Stop::SliceOver = stop {
        stop = run(&mut cpu, &ram, &mut job);
    }
    let mut event = Event::new_zeroed();
    let _ = job
        .state
        .memory
        .read(&ram, EVENT_ADDRESS, event.as_mut_bytes());
    (stop, *cpu.entries.last().unwrap(), event)
}

fn exception(vector: u64, error: u64) -> Step {
    Step::Trap(
        CODE,
        0,
        Trap::Exception {
            vector,
            error,
            address: 0,
        },
    )
}

fn random_step(rng: &mut Rng) -> Step {
    let mut address = || rng.choice([0, COMMON_BASE]).unwrap() + rng.u64(..40) * PAGE_SIZE;
    let (first, second) = (address(), address());
    let (length, space) = (rng.u64(1..24) * PAGE_SIZE, rng.u64(..3));
    let protection = rng.choice([0, 1, 3, 3, 3]).unwrap();
    let mut call = match rng.u8(..40) {
        0..3 => [Op::Map as u64, first, length, protection, ZEROS],
        3 => [Op::Unmap as u64, first, length, 0, 0],
        4 => [Op::Protect as u64, first, length, protection, 0],
        5 => [Op::Move as u64, first, length, second, 0],
        6 => [Op::CreateSpace as u64, space, 0, 0, 0],
        7 => [Op::SwitchSpace as u64, space, 0, 0, 0],
        8 => [Op::DeleteSpace as u64, rng.u64(..8), 0, 0, 0],
        9..12 => [Op::Clock as u64, first + PAGE_SIZE - 8, 0, 0, 0],
        _ => return Step::Touch(first, access(rng.bool())),
    };
    if rng.u8(..8) == 0 {
        let shift = rng.u32(..64);
        call[rng.usize(1..5)] = rng
            .choice([u64::MAX << shift, 1 << shift, layout::GATE])
            .unwrap();
    }
    Step::Call(call)
}

#[test]
fn ring_3_never_runs_on_a_stale_translation_and_no_call_loses_a_frame() {
    for seed in 0..30 {
        let (ram, mut rng) = (MockRam::new(FRAMES), Rng::with_seed(seed));
        let mut parent = job(&ram, u64::MAX);
        let mut pool = std::mem::take(&mut parent.free);
        let mut serve = |job: &mut Job| {
            let mut cpu = machine(&ram, &[MAP_EVENT_PAGE]);
            cpu.script.extend((0..300).map(|_| random_step(&mut rng)));
            while let Stop::NeedFrames(count) = run(&mut cpu, &ram, job) {
                assert!(
                    cpu.tlb.is_empty(),
                    "the monitor got pages that a TLB still holds"
                );
                job.free.append(&ram, pool.split_off(&ram, count + 12));
            }
            assert!(cpu.tlb.is_empty());
        };
        serve(&mut parent);
        let mut child = Job::new(parent.state.child(u64::MAX));
        serve(&mut child);
        for mut job in [child, parent] {
            job.state.memory.edit(&ram, &mut pool).clear();
            pool.append(&ram, job.free);
        }
        assert_eq!(pool.len(), FRAMES as u64, "seed {seed}");
    }
}

#[test]
fn a_forbidden_access_is_an_event_for_the_libos() {
    for address in [0, layout::GATE, layout::MAILBOX, layout::DIRECT_MAP] {
        let (_, registers, event) = play(&[Step::Touch(address, Access::Write)]);
        assert_eq!(registers.rip, EVENT_ENTRY);
        assert_eq!(
            (event.vector, event.address, event.registers.rip),
            (14, address, CODE)
        );
    }
}

#[test]
fn a_fault_does_not_tell_whether_its_page_was_present() {
    let told = |vector, error| play(&[exception(vector, error)]).2.error;
    assert_eq!(
        [told(14, 0x14), told(14, 0x15), told(13, 0x15)],
        [0x14, 0x14, 0x15]
    );
}

#[test]
fn a_forged_call_is_refused() {
    for call in [
        [0x1_0000, 0, 0, 0, 0],
        [u64::MAX, 0, 0, 0, 0],
        [Op::Map as u64, layout::GATE, PAGE_SIZE, 3, ZEROS],
        [Op::Map as u64, 0, PAGE_SIZE, 8, ZEROS],
        [
            Op::Move as u64,
            EVENT_ADDRESS,
            PAGE_SIZE,
            layout::MAILBOX,
            0,
        ],
        [Op::Move as u64, 0, pal::MAX_MOVE + PAGE_SIZE, 1 << 38, 0],
        [Op::Clock as u64, layout::MAILBOX, 0, 0, 0],
        [Op::Finish as u64, layout::DIRECT_MAP, 0, 0, 0],
        [Op::DeleteSpace as u64, 0, 0, 0, 0],
        [Op::SwitchSpace as u64, 64, 0, 0, 0],
    ] {
        assert_eq!(play(&[Step::Call(call)]).1.rax, pal::INVALID, "{call:x?}");
    }
}

#[test]
fn ring_3_gets_no_privileged_flag_and_no_address_that_is_not_its_own() {
    let (_, registers, _) = play(&[Step::Trap(COMMON_BASE, !0x200, Trap::Interrupt)]);
    assert_eq!(registers.rflags, 0x24_0FD7);
    let (_, registers, event) = play(&[Step::Trap(1 << 63, 0, Trap::Interrupt)]);
    assert_eq!(
        (registers.rip, event.vector, event.address),
        (EVENT_ENTRY, 14, 1 << 63)
    );
}

#[test]
fn a_tick_interrupts_the_program_but_not_the_libos() {
    let (_, registers, event) = play(&[Step::Trap(CODE, 0, Trap::Interrupt)]);
    assert_eq!(
        (registers.rip, event.vector, event.registers.rip),
        (EVENT_ENTRY, pal::TICK, CODE)
    );
    assert_eq!(
        play(&[Step::Trap(COMMON_BASE + 64, 0, Trap::Interrupt)])
            .1
            .rip,
        COMMON_BASE + 64
    );
}

#[test]
fn cpuid_is_answered_in_the_gate() {
    let (_, r, _) = play(&[exception(29, 0x72)]);
    assert_eq!([r.rax, r.rbx, r.rcx, r.rdx, r.rip], [1, 2, 3, 4, CODE + 2]);
}

#[test]
fn violations_kill() {
    let map = Step::Call([Op::Map as u64, 0, 1 << 30, 3, ZEROS]);
    let bomb = (0..20).map(|page| Step::Touch(page * PAGE_SIZE, Access::Write));
    let unmap = Step::Call([Op::Unmap as u64, EVENT_ADDRESS, PAGE_SIZE, 0, 0]);
    for (script, violation) in [
        (
            [map].into_iter().chain(bomb).collect(),
            Violation::MemoryLimit,
        ),
        (vec![exception(29, 0x404)], Violation::CalledHost),
        (
            vec![Step::Trap(layout::CALLED_HOST, 0, Trap::Interrupt)],
            Violation::CalledHost,
        ),
        (vec![unmap, exception(6, 0)], Violation::NoEventPage),
    ] {
        assert!(matches!(play(&script).0, Stop::Killed(found) if found == violation));
    }
}

#[test]
fn the_mailbox_runs_a_job_once_whenever_the_host_enters_either_side() {
    let (ram, mailbox) = (MockRam::new(1), Mailbox::default());
    let (mut job, mut entries, mut runs) = (job(&ram, 0), 0, 0);
    let mut gate = || {
        mailbox.serve(|job| {
            runs += 1;
            Stop::NeedFrames(job.free.len())
        });
    };
    gate();
    let stop = mailbox.dispatch(&mut job, || {
        entries += 1;
        (0..if entries < 3 { 0 } else { 2 }).for_each(|_| gate());
    });
    gate();
    assert!(matches!(stop, Stop::NeedFrames(1)));
    assert_eq!((entries, runs, job.free.len()), (3, 1, 1));
}
