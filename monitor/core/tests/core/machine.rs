//! A guest and a gate for the core to serve.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use fastrand::Rng;
use wallet_abi::call::{
    Buffer, Call, Cause, Clock, Info, Op, REPLY_OFFSET, Reply, Status, VERSION,
};
use wallet_abi::pal::{FREE_ADDRESS, Inputs, Outcome, Span};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_core::{Denied, Monitor, Platform};
use wallet_dispatch::{Job, Stop};
use wallet_model::tenant::{NET, Terms};
use wallet_paging::mock::MockRam;
use wallet_paging::{Block, Protection};
use zerocopy::{FromBytes, IntoBytes};

use crate::app::{App, manifest, terms};

/// The guest can donate the blocks below this address, and uses the memory from here on.
pub const GUEST: u64 = 2 * LARGE_PAGE_SIZE;
pub const GUEST_SIZE: u64 = 1 << 20;
const INPUT: u64 = GUEST + (128 << 10);
const OUTPUT: u64 = GUEST + (512 << 10);
const INPUTS: u64 = FREE_ADDRESS + (1 << 20);

type Action = Box<dyn FnOnce(&Machine, &mut Job) -> Stop>;

pub struct Machine {
    pub app: App,
    pub evidence: Vec<u8>,
    pub ram: &'static MockRam,
    pub guest: RefCell<Vec<u8>>,
    pub free_heap: Cell<usize>,
    pub now_ms: Cell<u64>,
    /// How long a dispatch takes. By default it uses up any time slice.
    pub dispatch_us: Cell<u64>,
    /// What another vCPU does once the monitor has read the last byte of a call's input.
    pub meanwhile: Cell<Option<fn(&Machine)>>,
    input_end: Cell<u64>,
    tsc: Cell<u64>,
    /// What the next dispatches do. Once it is empty, they stop at a ready point.
    script: RefCell<VecDeque<Action>>,
    donated: RefCell<Vec<u64>>,
    random: RefCell<Rng>,
    monitor: Option<Monitor>,
}

pub struct Answer {
    pub reply: Reply,
    pub output: Vec<u8>,
}

impl Answer {
    pub fn is(&self, status: Status) -> bool {
        self.reply.status == status as u32
    }

    pub fn message(&self) -> &str {
        str::from_utf8(&self.reply.message)
            .unwrap()
            .trim_end_matches('\0')
    }

    #[track_caller]
    pub fn expect(self, status: Status) -> Self {
        assert!(
            self.is(status),
            "status {}: {}",
            self.reply.status,
            self.message()
        );
        self
    }

    #[track_caller]
    pub fn because(self, cause: Cause) {
        assert_eq!(self.reply.cause, cause as u32, "{}", self.message());
    }

    /// The record of a request, and its reply or intermediate.
    #[track_caller]
    pub fn parts(&self) -> (&[u8], &[u8]) {
        assert!(
            self.is(Status::Done),
            "status {}: {}",
            self.reply.status,
            self.message()
        );
        self.output.split_at(self.reply.record as usize)
    }

    #[track_caller]
    pub fn value(self) -> u64 {
        self.expect(Status::Done).reply.value
    }
}

pub fn chunk(number: u8) -> Vec<u8> {
    vec![number + 1; 65536]
}

impl Machine {
    /// An attested monitor with one release and an empty pool.
    pub fn provisioned() -> Self {
        Self::serving(terms())
    }

    fn serving(terms: Terms) -> Self {
        let mut machine = Self {
            app: App::new(1),
            evidence: Vec::new(),
            ram: Box::leak(Box::new(MockRam::new((GUEST / PAGE_SIZE) as usize))),
            guest: RefCell::new(vec![0; GUEST_SIZE as usize]),
            free_heap: Cell::new(usize::MAX),
            now_ms: Cell::new(1),
            dispatch_us: Cell::new(1_000_000),
            meanwhile: Cell::new(None),
            input_end: Cell::new(0),
            tsc: Cell::new(0),
            script: RefCell::default(),
            donated: RefCell::default(),
            random: Rng::with_seed(0).into(),
            monitor: None,
        };
        machine.monitor = Some(Monitor::new(&machine, machine.ram));
        machine.evidence = machine.call(Op::AttestMonitor, 0, &[0; 32]).output;
        machine.deploy(&machine.app, terms);
        machine
    }

    /// With a pool, and the handles of a zygote, its snapshot of [`NET`] and a trustlet.
    pub fn warm() -> (Self, [u64; 3]) {
        Self::warm_with(terms())
    }

    pub fn warm_with(terms: Terms) -> (Self, [u64; 3]) {
        let machine = Self::serving(terms);
        machine.donate(0).value();
        let zygote = machine.ready(Op::CreateZygote, 0, &manifest());
        let function = machine.ready(Op::CreateFunction, zygote, &machine.bundle(NET));
        let trustlet = machine.call(Op::CreateTrustlet, function, &[]).value();
        (machine, [zygote, function, trustlet])
    }

    pub fn ready(&self, op: Op, parent: u64, input: &[u8]) -> u64 {
        let handle = self.call(op, parent, input).value();
        self.call(Op::Run, handle, &[]).value();
        handle
    }

    pub fn donate(&self, address: u64) -> Answer {
        self.send(Call {
            argument: address,
            ..self.prepare(Op::Donate, 0, &[], 0)
        })
    }

    pub fn fill(&self, handle: u64, first: u64, chunks: &[u8]) -> Answer {
        self.send(Call {
            argument: first,
            ..self.prepare(Op::FillZygote, handle, chunks, 0)
        })
    }

    pub fn invoke(&self, trustlet: u64) -> Answer {
        self.call(Op::Invoke, trustlet, &self.one_shot(NET).message)
    }

    pub fn info(&self) -> Info {
        Info::read_from_bytes(&self.call(Op::Info, 0, &[]).output).unwrap()
    }

    pub fn then(&self, action: impl FnOnce(&Machine, &mut Job) -> Stop + 'static) {
        self.script.borrow_mut().push_back(Box::new(action));
    }

    pub fn forget_script(&self) {
        self.script.borrow_mut().clear();
    }

    /// Puts `bytes` in new pages of the process.
    pub fn place(&self, job: &mut Job, bytes: &[u8]) -> Span {
        let mut editor = job.state.memory.edit(self.ram, &mut job.free);
        editor
            .put(FREE_ADDRESS, bytes, Protection::READ_WRITE)
            .unwrap();
        Span {
            address: FREE_ADDRESS,
            length: bytes.len() as u64,
        }
    }

    /// What the process was given at `address`, by the length that its PAL call returned.
    pub fn received(&self, job: &Job, address: u64) -> Vec<u8> {
        let mut bytes = vec![0; job.state.context.registers.rax as usize];
        job.state
            .memory
            .read(self.ram, address, &mut bytes)
            .unwrap();
        bytes
    }

    /// A ready point with room for the [`Inputs`] of each request.
    pub fn await_inputs(&self, job: &mut Job) -> Stop {
        let mut editor = job.state.memory.edit(self.ram, &mut job.free);
        editor.put(INPUTS, &[0], Protection::READ_WRITE).unwrap();
        job.state.context.registers.rsi = INPUTS;
        Stop::Ready
    }

    pub fn inputs(&self, job: &Job) -> Inputs {
        let mut inputs = Inputs::default();
        (job.state
            .memory
            .read(self.ram, INPUTS, inputs.as_mut_bytes()))
        .unwrap();
        inputs
    }

    pub fn finish(&self, job: &mut Job, output: &[u8]) -> Stop {
        Stop::Finished(Outcome {
            output: self.place(job, output),
            ..Outcome::default()
        })
    }

    pub fn call(&self, op: Op, handle: u64, input: &[u8]) -> Answer {
        self.send(self.prepare(op, handle, input, 16 << 10))
    }

    /// Buffers start off a page boundary, as a user's would.
    pub fn prepare(&self, op: Op, handle: u64, input: &[u8], room: u64) -> Call {
        let buffer = |pages: u64, start: u64, length| {
            let list: Vec<u64> = (0..90).map(|page| start + page * PAGE_SIZE).collect();
            self.write_guest(pages, list.as_bytes()).unwrap();
            Buffer {
                pages,
                offset: 7,
                length,
            }
        };
        self.guest.borrow_mut()[(INPUT + 7 - GUEST) as usize..][..input.len()]
            .copy_from_slice(input);
        self.input_end.set(INPUT + 7 + input.len() as u64);
        Call {
            version: VERSION,
            op: op as u32,
            handle,
            argument: 0,
            input: buffer(GUEST + PAGE_SIZE, INPUT, input.len() as u64),
            output: buffer(GUEST + 2 * PAGE_SIZE, OUTPUT, room),
            clock: Clock {
                unix_ns: 1,
                tsc: self.now_ms.get() * 1000,
                tsc_khz: 1000,
            },
        }
    }

    pub fn send(&self, call: Call) -> Answer {
        self.write_guest(GUEST, call.as_bytes()).unwrap();
        self.serve(GUEST).unwrap();
        let guest = self.guest.borrow();
        let reply = Reply::read_from_prefix(&guest[REPLY_OFFSET as usize..])
            .unwrap()
            .0;
        let output = guest[(OUTPUT + 7 - GUEST) as usize..]
            .iter()
            .take(reply.written as usize);
        Answer {
            reply,
            output: output.copied().collect(),
        }
    }

    pub fn serve(&self, address: u64) -> Result<(), Denied> {
        self.monitor.as_ref().unwrap().serve(self, address)
    }

    pub fn guest_holds(&self, bytes: &[u8]) -> bool {
        self.guest
            .borrow()
            .windows(bytes.len())
            .any(|window| window == bytes)
    }
}

fn locate(address: u64, length: usize) -> Result<std::ops::Range<usize>, Denied> {
    assert!(
        address % PAGE_SIZE + length as u64 <= PAGE_SIZE,
        "a copy crosses a page"
    );
    let start = address
        .checked_sub(GUEST)
        .filter(|&start| start < GUEST_SIZE)
        .ok_or(Denied)?;
    Ok(start as usize..start as usize + length)
}

impl Platform for Machine {
    fn read_guest(&self, address: u64, bytes: &mut [u8]) -> Result<(), Denied> {
        bytes.copy_from_slice(&self.guest.borrow()[locate(address, bytes.len())?]);
        if address + bytes.len() as u64 == self.input_end.get()
            && let Some(other) = self.meanwhile.take()
        {
            other(self);
        }
        Ok(())
    }

    fn write_guest(&self, address: u64, bytes: &[u8]) -> Result<(), Denied> {
        self.guest.borrow_mut()[locate(address, bytes.len())?].copy_from_slice(bytes);
        Ok(())
    }

    fn take_from_guest(&self, address: u64) -> Result<Block, Denied> {
        let mut donated = self.donated.borrow_mut();
        if address >= GUEST || donated.contains(&address) {
            return Err(Denied);
        }
        donated.push(address);
        Ok(Block::conjure_donated(address))
    }

    fn give_to_guest(&self, block: Block) -> Result<(), Denied> {
        let mut donated = self.donated.borrow_mut();
        let at = donated
            .iter()
            .position(|&address| address == block.address());
        donated.remove(at.expect("only a donation goes back, and once"));
        Ok(())
    }

    fn dispatch(&self, job: &mut Job) -> Stop {
        self.tsc.update(|tsc| tsc + self.dispatch_us.get());
        let action = self.script.borrow_mut().pop_front();
        action.map_or(Stop::Ready, |action| action(self, job))
    }

    fn tsc(&self) -> u64 {
        self.tsc.get()
    }

    fn report(&self, data: &[u8; 64]) -> Option<Vec<u8>> {
        Some(data.to_vec())
    }

    fn random(&self, bytes: &mut [u8]) {
        self.random.borrow_mut().fill(bytes);
    }

    fn heap_has_room(&self, bytes: usize) -> bool {
        bytes <= self.free_heap.get()
    }

    fn heap_free(&self) -> usize {
        self.free_heap.get()
    }
}
