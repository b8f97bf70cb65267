//! One call on one vCPU: the guest's pages, how it spoils them, and the platform under the core.

use std::cell::{Cell, RefCell};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use wallet_abi::call::{Buffer, Call, Clock, Op, REPLY_OFFSET, Reply, Status, VERSION};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_core::{Denied, Platform};
use wallet_dispatch::{Job, Stop};
use wallet_paging::Block;
use zerocopy::{FromBytes, IntoBytes};

use crate::World;
use crate::expected::{MARK, Role};
use crate::ram::{BLOCKS, Watched};
use crate::ring3::Ring3;
use crate::tenant::NET;
use crate::world::Handle;

/// The guest's own pages: the call, two page lists, the input and the output.
const CALL: u64 = BLOCKS * LARGE_PAGE_SIZE;
const LISTS: [u64; 2] = [CALL + PAGE_SIZE, CALL + 2 * PAGE_SIZE];
const BUFFER_PAGES: u64 = 34;
const INPUT: u64 = CALL + 3 * PAGE_SIZE;
const OUTPUT: u64 = INPUT + BUFFER_PAGES * PAGE_SIZE;
const END: u64 = OUTPUT + BUFFER_PAGES * PAGE_SIZE;
/// Buffers start off a page boundary, as a user's would.
const OFFSET: u64 = 7;
pub const MAX_ROOM: u64 = BUFFER_PAGES * PAGE_SIZE - OFFSET;
const EDGES: [u64; 8] = [0, PAGE_SIZE, CALL, LISTS[1], INPUT, OUTPUT, END, 1 << 30];

pub struct Answer {
    pub reply: Reply,
    pub output: Vec<u8>,
    /// Whether the monitor may have seen another call than the one meant.
    pub spoilt: bool,
    /// How many provisions and rosters had been carried out when the input was last read.
    pub moment: usize,
}

impl Answer {
    pub fn is(&self, status: Status) -> bool {
        self.reply.status == status as u32
    }

    /// Checks that it failed; and how, unless it was spoilt.
    #[track_caller]
    pub fn require_refusal(&self, status: Status) {
        let found = self.reply.status;
        assert!(
            found >= Status::Invalid as u32 && self.reply.resume == 0,
            "{found} for {status:?}"
        );
        assert!(self.spoilt || self.is(status), "{found} for {status:?}");
    }
}

pub struct Vcpu<'a> {
    world: &'a World,
    cpu: usize,
    /// What the call may dispatch.
    target: Option<Handle>,
    pages: RefCell<Vec<u8>>,
    /// Another vCPU acts at this access to a buffer.
    race: Cell<Option<u64>>,
    heap_is_full: Cell<bool>,
    spoilt: Cell<bool>,
    input_read: Cell<usize>,
    moment: Cell<usize>,
}

impl<'a> Vcpu<'a> {
    pub fn new(world: &'a World, cpu: usize, target: Option<Handle>) -> Self {
        let (race, heap_is_full, spoilt, input_read, moment) = Default::default();
        let pages = RefCell::new(vec![0; (END - CALL) as usize]);
        Self {
            world,
            cpu,
            target,
            pages,
            race,
            heap_is_full,
            spoilt,
            input_read,
            moment,
        }
    }

    fn poke(&self, address: u64, bytes: &[u8]) {
        self.pages.borrow_mut()[place(address, bytes.len())].copy_from_slice(bytes);
    }

    /// Lays out a call.
    pub fn prepare(self, op: Op, [handle, argument]: [u64; 2], input: &[u8], room: u64) -> Self {
        let buffer = |pages, start: u64, length| {
            let list: Vec<u64> = (0..BUFFER_PAGES).map(|at| start + at * PAGE_SIZE).collect();
            self.poke(pages, list.as_bytes());
            Buffer {
                pages,
                offset: OFFSET,
                length,
            }
        };
        self.poke(INPUT + OFFSET, input);
        let call = Call {
            version: VERSION,
            op: op as u32,
            handle,
            argument,
            input: buffer(LISTS[0], INPUT, input.len() as u64),
            output: buffer(LISTS[1], OUTPUT, room),
            clock: Clock {
                unix_ns: 1,
                tsc: 1000,
                tsc_khz: 1000,
            },
        };
        self.poke(CALL, call.as_bytes());
        self
    }

    /// Gives the input a length that its pages need not have.
    pub fn claim_input(self, length: u64) -> Self {
        self.poke(
            CALL + offset_of!(Call, input.length) as u64,
            length.as_bytes(),
        );
        self
    }

    /// Now and then changes the call but for its operation and handle, or has another vCPU race it.
    pub fn provoke(self) -> Self {
        match self.world.dice.below(32) {
            25..28 => self.race.set(Some(self.world.dice.below(8))),
            28 => {
                self.heap_is_full.set(true);
                self.spoilt.set(true);
            }
            29.. => self.spoil(),
            _ => {}
        }
        self
    }

    fn spoil(&self) {
        let dice = &self.world.dice;
        self.spoilt.set(true);
        let address = match dice.below(8) {
            0 => return self.poke(CALL, &[dice.byte() | 2]),
            1 => return self.poke(INPUT + dice.below(600), &[dice.byte()]),
            2..5 => dice.pick(&LISTS) + 8 * dice.below(3),
            _ => CALL + 8 * (2 + dice.below(size_of::<Call>() as u64 / 8 - 2)),
        };
        self.poke(address, dice.awkward(&EDGES).as_bytes());
    }

    pub fn serve(self) -> Answer {
        let call = Call::read_from_prefix(&self.pages.borrow()).unwrap().0;
        self.world
            .monitor()
            .serve(&self, CALL)
            .expect("the call page is the guest's");
        let (pages, spoilt) = (self.pages.borrow(), self.spoilt.get());
        let reply = Reply::read_from_prefix(&pages[REPLY_OFFSET as usize..])
            .unwrap()
            .0;
        assert!(reply.written <= call.output.length, "the output overflows");
        let read = self.input_read.get() as u64;
        assert!(
            spoilt || read <= call.input.length,
            "an input is read twice"
        );
        let output = pages[place(OUTPUT + OFFSET, reply.written.min(MAX_ROOM) as usize)].to_vec();
        Answer {
            reply,
            output,
            spoilt,
            moment: self.moment.get(),
        }
    }

    fn locate(&self, address: u64, length: usize) -> Result<Range<usize>, Denied> {
        assert!(
            address % PAGE_SIZE + length as u64 <= PAGE_SIZE,
            "a copy crosses a page"
        );
        (CALL..END).contains(&address).then_some(()).ok_or(Denied)?;
        if address >= LISTS[0]
            && let Some(left) = self.race.take()
        {
            match left.checked_sub(1) {
                None if self.world.dice.one_in(2) => self.spoil(),
                None => self.world.step(self.cpu + 1),
                left => self.race.set(left),
            }
        }
        Ok(place(address, length))
    }

    /// A zygote's log is public, and so is what a function with network rights sends, or else
    /// its I/O trustlet.
    fn may_show_ring_3(&self) -> bool {
        self.target.as_ref().is_some_and(|target| {
            let target = target.borrow();
            let first = target.request.as_ref().map(|request| request.plan[0].0);
            target.role == Role::Zygote || first == Some(NET) || target.in_io
        })
    }
}

fn place(address: u64, length: usize) -> Range<usize> {
    (address - CALL) as usize..(address - CALL) as usize + length
}

impl Platform for Vcpu<'_> {
    fn read_guest(&self, address: u64, bytes: &mut [u8]) -> Result<(), Denied> {
        let place = self.locate(address, bytes.len())?;
        bytes.copy_from_slice(&self.pages.borrow()[place]);
        if address >= INPUT {
            self.input_read.update(|read| read + bytes.len());
            self.moment.set(self.world.moment());
        }
        Ok(())
    }

    fn write_guest(&self, address: u64, bytes: &[u8]) -> Result<(), Denied> {
        let plain = bytes.windows(MARK.len()).any(|part| part == MARK);
        assert!(
            !plain || self.may_show_ring_3(),
            "the guest is shown a tenant's data"
        );
        self.locate(address, bytes.len())?;
        self.poke(address, bytes);
        Ok(())
    }

    fn take_from_guest(&self, address: u64) -> Result<Block, Denied> {
        let taken = self.world.ram.donate(address);
        taken.then(|| Block::conjure_donated(address)).ok_or(Denied)
    }

    fn give_to_guest(&self, block: Block) -> Result<(), Denied> {
        self.world.ram.give_back(block.address());
        self.world.count("block given back");
        Ok(())
    }

    fn dispatch(&self, job: &mut Job) -> Stop {
        let (world, ram) = (self.world, self.world.ram);
        let target = self.target.as_ref().expect("the call has nothing to run");
        let starts = target.borrow_mut().enter(world.new_author(), ram, job);
        let (role, run) = (target.borrow().role, target.borrow().current());
        let author = run.author.into();
        let mut cpu = Ring3::new(world, self.cpu, role, run);
        if starts && role == Role::Zygote {
            cpu.map_arenas();
        } else if target.borrow().in_io {
            cpu.serves = true;
            world.count("I/O trustlet ran");
        }
        ram.gate.store(self.cpu, Relaxed);
        let stop = wallet_dispatch::run(&mut cpu, ram, job);
        ram.gate.store(Watched::NO_GATE, Relaxed);
        job.state.context.registers.r15 = author;
        target.borrow_mut().leave(stop, ram, job);
        stop
    }

    fn tsc(&self) -> u64 {
        self.world.dice.pick(&[0, 0, 0, 1 << 20, u64::MAX])
    }

    fn report(&self, report_data: &[u8; 64]) -> Option<Vec<u8>> {
        Some(report_data.to_vec())
    }

    fn random(&self, bytes: &mut [u8]) {
        self.world.random.borrow_mut().fill(bytes);
    }

    fn heap_has_room(&self, _: usize) -> bool {
        !self.heap_is_full.get()
    }

    fn heap_free(&self) -> usize {
        0
    }
}
