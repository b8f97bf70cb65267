//! A vCPU in ring 3, where the dice choose each access and PAL call.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use wallet_abi::pal::{self, COMMON_BASE, COMMON_END, EVENT_ADDRESS, INPUT_ADDRESS, INPUT_STRIDE};
use wallet_abi::pal::{Op, Outcome, Span, ZEROS};
use wallet_abi::{PAGE_SIZE, io};
use wallet_dispatch::{Context, Cpu, Flush, Trap, layout};
use wallet_paging::{Access, Ram};
use zerocopy::IntoBytes;

use crate::World;
use crate::expected::{ARENA_PAGES, ARENAS, MARK, OFFSETS, Role, Run, stamp};
use crate::ram::{Translation, Watched};

const CODE: u64 = 0x40_0000;
/// Places in the event page: a PAL call's argument, a host's name, and room for the inputs.
const ARGUMENT: u64 = EVENT_ADDRESS + 1024;
const NAME: u64 = EVENT_ADDRESS + 1536;
const INPUTS: u64 = EVENT_ADDRESS + 2048;
const HOSTS: [&str; 4] = ["example.com", "a.example.org", "10.0.0.1", "example.net"];
const EDGES: [u64; 8] = [
    PAGE_SIZE,
    COMMON_BASE,
    COMMON_END,
    EVENT_ADDRESS,
    INPUT_ADDRESS,
    pal::FUNCTION_ADDRESS,
    layout::GATE,
    layout::DIRECT_MAP,
];

#[derive(Clone)]
enum Step {
    Load(u64),
    Store(u64, Vec<u8>),
    Call(Op, [u64; 4]),
    Unknown(u64),
    Trap(u64, Trap),
    /// Another vCPU makes a call.
    Wait,
}

pub struct Ring3<'a> {
    world: &'a World,
    cpu: usize,
    role: Role,
    run: Run,
    /// Whether it is an I/O trustlet.
    pub serves: bool,
    steps: VecDeque<Step>,
    /// The access that has faulted.
    retry: Option<Step>,
}

impl<'a> Ring3<'a> {
    pub fn new(world: &'a World, cpu: usize, role: Role, run: Run) -> Self {
        let (steps, retry) = Default::default();
        Self {
            world,
            cpu,
            role,
            run,
            serves: false,
            steps,
            retry,
        }
    }

    /// A zygote's first steps: one arena of zeros, and one of the image.
    pub fn map_arenas(&mut self) {
        let map = |(arena, from)| Step::Call(Op::Map, [arena, ARENA_PAGES * PAGE_SIZE, 3, from]);
        self.steps
            .extend(ARENAS.into_iter().zip([ZEROS, 10 * PAGE_SIZE]).map(map));
    }

    fn page(&self) -> u64 {
        let dice = &self.world.dice;
        match dice.below(6) {
            5 => INPUT_ADDRESS + dice.below(3) * INPUT_STRIDE + dice.below(3) * PAGE_SIZE,
            _ => dice.pick(&ARENAS) + dice.below(ARENA_PAGES) * PAGE_SIZE,
        }
    }

    fn span(&self) -> Span {
        let dice = &self.world.dice;
        let (address, length) = match dice.below(16) {
            15 => (dice.awkward(&EDGES), dice.awkward(&EDGES)),
            14 => (self.page(), dice.below(12) * PAGE_SIZE),
            _ => (
                dice.pick(&ARENAS) + dice.below(4) * PAGE_SIZE + dice.pick(&[0, 8, 2048, 4095]),
                dice.pick(&[0, 8, 100, 4096, 6000, 12288]),
            ),
        };
        Span { address, length }
    }

    fn write(&self) -> Step {
        let address = self.page() + self.world.dice.pick(&OFFSETS);
        Step::Store(address, stamp(self.run.author).to_vec())
    }

    fn pal_call(&self) -> Step {
        let dice = &self.world.dice;
        let (page, length) = (self.page(), (1 + dice.below(3)) * PAGE_SIZE);
        let protection = dice.pick(&[3, 3, 3, 1, 7, 0]);
        let (op, mut arguments) = match dice.below(12) {
            0 | 1 => (Op::Map, [page, length, protection, ZEROS]),
            2 => (
                Op::Map,
                [page, length, protection, dice.below(33) * PAGE_SIZE],
            ),
            3 => (Op::Unmap, [page, length, 0, 0]),
            4 | 5 => (Op::Protect, [page, length, protection, 0]),
            6 => (Op::Move, [page, length, self.page(), 0]),
            7 => (Op::CreateSpace, [dice.below(3), 0, 0, 0]),
            8 => (Op::SwitchSpace, [dice.below(3), 0, 0, 0]),
            9 => (Op::DeleteSpace, [dice.below(3), 0, 0, 0]),
            10 => (Op::Clock, [page + PAGE_SIZE - 8, 0, 0, 0]),
            _ => (dice.pick(&[Op::Sleep, Op::Io, Op::Finish]), [page, 0, 0, 0]),
        };
        if dice.one_in(6) {
            arguments[dice.below(4) as usize] = dice.awkward(&EDGES);
        }
        Step::Call(op, arguments)
    }

    fn io(&self) -> Vec<Step> {
        let dice = &self.world.dice;
        let mut host = dice.pick(&HOSTS).as_bytes().to_vec();
        if dice.one_in(4) {
            host.insert(dice.below(8) as usize, dice.byte());
        }
        let name = Span {
            address: NAME,
            length: host.len() as u64,
        };
        let request = io::Request {
            header: io::Header {
                kind: if self.serves && dice.one_in(2) {
                    io::Kind::Serve as u32
                } else if dice.one_in(2) {
                    io::Kind::ConnectStorage as u32
                } else {
                    dice.below(18) as u32
                },
                socket: dice.pick(&[0, 1, 255, 256]),
                argument: dice.pick(&[443, 443, 53, 0, 1, 65536 + 443]),
            },
            data: dice.pick(&[self.span(), name, Span { length: 48, ..name }, name]),
            answer: self.span(),
        };
        let request = Step::Store(ARGUMENT, request.as_bytes().to_vec());
        vec![
            Step::Store(NAME, host),
            request,
            Step::Call(Op::Io, [ARGUMENT, 0, 0, 0]),
        ]
    }

    fn end(&self, seal: bool) -> Vec<Step> {
        let dice = &self.world.dice;
        let inputs = if dice.one_in(12) {
            dice.awkward(&EDGES)
        } else {
            INPUTS
        };
        if seal {
            return vec![Step::Call(Op::Ready, [0, inputs, 0, 0])];
        }
        let outcome = Outcome {
            failed: match dice.one_in(6) {
                true => dice.pick(&[1, 1, 9, 101, 5000, u64::MAX]),
                false => 0,
            },
            output: self.span(),
            log: if dice.one_in(2) {
                self.span()
            } else {
                Span::default()
            },
        };
        let outcome = Step::Store(ARGUMENT, outcome.as_bytes().to_vec());
        vec![outcome, Step::Call(Op::Finish, [ARGUMENT, inputs, 0, 0])]
    }

    fn trap(&self) -> Step {
        let dice = &self.world.dice;
        let trap = Trap::Exception {
            vector: dice.pick(&[6, 13, 14, 14, 29]),
            error: dice.pick(&[0, 4, 6, 20, 0x72, 0x404]),
            address: dice.awkward(&EDGES),
        };
        Step::Trap(
            dice.pick(&[CODE, CODE, COMMON_END, u64::MAX, layout::CALLED_HOST]),
            trap,
        )
    }

    fn choose(&self) -> Vec<Step> {
        let (dice, snapshot) = (&self.world.dice, self.role != Role::Trustlet);
        if self.world.founding.get() {
            return match dice.below(12) {
                0 => vec![Step::Call(Op::Ready, [0, INPUTS, 0, 0])],
                1..6 => vec![Step::Load(self.page())],
                _ => vec![self.write()],
            };
        }
        vec![match dice.below(64) {
            0 | 1 => Step::Trap(CODE, Trap::Interrupt),
            2..18 => Step::Load(self.page()),
            18..38 => self.write(),
            38..46 => self.pal_call(),
            46..51 => Step::Wait,
            51..55 => return self.io(),
            55..62 if self.serves => return self.io(),
            55..63 => return self.end(snapshot),
            _ => match dice.below(4) {
                0 => return self.end(!snapshot),
                1 => Step::Unknown(dice.awkward(&[Op::Map as u64 + 12])),
                2 => Step::Load(dice.awkward(&EDGES)),
                _ => self.trap(),
            },
        }]
    }

    /// Makes an access, or gives its page fault.
    fn access(&self, top_level: [u64; 2], address: u64, bytes: Option<&[u8]>) -> Result<(), Trap> {
        let (ram, cpu, page) = (self.world.ram, self.cpu, address / PAGE_SIZE * PAGE_SIZE);
        let access = bytes.map_or(Access::Read, |_| Access::Write);
        let frame = ram
            .frames
            .walk(top_level, page, access)
            .ok_or(Trap::Exception {
                vector: 14,
                error: if bytes.is_some() { 6 } else { 4 },
                address,
            })?;
        ram.cache(Translation {
            cpu,
            page,
            access,
            frame,
        });
        for word in ram.frames.words(frame) {
            if let [low, high, mark @ ..] = word.load(Relaxed).to_le_bytes()
                && mark == MARK
            {
                let author = u16::from_le_bytes([low, high]);
                assert!(
                    self.run.sees.contains(&author),
                    "ring 3 sees what it was not given"
                );
            }
        }
        ram.frames
            .write(frame, (address - page) as usize, bytes.unwrap_or_default());
        Ok(())
    }
}

impl Cpu for Ring3<'_> {
    fn enter(&mut self, context: &mut Context, top_level: [u64; 2]) -> Trap {
        let (ram, r) = (self.world.ram, &mut context.registers);
        for cached in ram.tlbs().iter().filter(|cached| cached.cpu == self.cpu) {
            let now = ram.frames.walk(top_level, cached.page, cached.access);
            assert_eq!(
                now,
                Some(cached.frame),
                "ring 3 runs on a stale translation"
            );
        }
        assert!(
            r.rip < COMMON_END && r.rflags & 0x3000 == 0,
            "ring 3 gains privilege"
        );
        if let Some(step) = self.retry.take().filter(|_| r.rip == CODE) {
            self.steps.push_front(step);
        }
        (r.rip, r.r15) = (CODE, self.run.author.into());
        loop {
            let Some(step) = self.steps.pop_front() else {
                self.steps = self.choose().into();
                continue;
            };
            let outcome = match &step {
                Step::Load(address) => self.access(top_level, *address, None),
                Step::Store(address, bytes) => self.access(top_level, *address, Some(bytes)),
                Step::Wait => {
                    ram.gate.store(Watched::NO_GATE, Relaxed);
                    self.world.step(self.cpu + 1);
                    ram.gate.store(self.cpu, Relaxed);
                    Ok(())
                }
                &Step::Call(op, arguments) => {
                    (r.rax, [r.rdi, r.rsi, r.rdx, r.r10]) = (op as u64, arguments);
                    return Trap::Call;
                }
                &Step::Unknown(number) => {
                    r.rax = number;
                    return Trap::Call;
                }
                &Step::Trap(rip, trap) => {
                    (r.rip, r.rflags) = (rip, u64::MAX);
                    return trap;
                }
            };
            if let Err(fault) = outcome {
                self.retry = Some(step);
                return fault;
            }
        }
    }

    fn flush(&mut self, flush: Flush) {
        let gone = |page| match flush {
            Flush::Page(address) => address / PAGE_SIZE == page / PAGE_SIZE,
            Flush::All => true,
        };
        self.world
            .ram
            .tlbs()
            .retain(|it| it.cpu != self.cpu || !gone(it.page));
    }

    fn cpuid(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        [leaf, subleaf, 0, 0]
    }
}
