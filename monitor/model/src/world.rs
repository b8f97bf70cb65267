//! A monitor with two apps, the model's record of its handles, and the checks between plays.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use wallet_abi::call::{Info, Op, Status};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_core::Monitor;
use zerocopy::FromBytes;

use crate::Dice;
use crate::deploying::{App, Standing};
use crate::expected::{Author, Process, Request, Role};
use crate::ram::{BLOCKS, Watched};
use crate::tenant::{self, CHUNKS, NEW};
use crate::vcpu::{MAX_ROOM, Vcpu};

pub type Handle = Rc<RefCell<Process>>;

pub struct World {
    pub(crate) dice: Dice,
    pub(crate) ram: &'static Watched,
    pub(crate) random: RefCell<Rng>,
    pub(crate) apps: Vec<App>,
    /// What the monitor ought to hold of each app, after each provision or roster of this play.
    pub(crate) history: RefCell<Vec<[Standing; 2]>>,
    pub(crate) evidence: Vec<u8>,
    pub(crate) manifest: Vec<u8>,
    /// Nobody misbehaves while the first snapshots are made.
    pub(crate) founding: Cell<bool>,
    pub(crate) live: RefCell<BTreeMap<u64, Handle>>,
    pub(crate) last_handle: Cell<u64>,
    /// Intermediates, and requests that have been sent.
    pub(crate) handed_on: RefCell<Vec<(Vec<u8>, Request)>>,
    pub(crate) sent: RefCell<Vec<(Vec<u8>, Request)>>,
    /// The last of the first snapshots, and the frames that they hold.
    pub(crate) founded: (u64, u64),
    /// The pages of the longest request for which the first app then has room.
    room: u64,
    authors: Cell<Author>,
    seen: RefCell<BTreeMap<&'static str, u64>>,
    monitor: OnceCell<Monitor>,
}

thread_local! {
    /// The core wants memory that lives for ever. Each world leaves it to the next, all zeros.
    static RAM: &'static Watched = Box::leak(Box::new(Watched::new()));
}

impl World {
    /// A provisioned monitor with a zygote, the functions of one app, and one of another.
    pub fn new(seed: u64) -> Self {
        let mut world = Self {
            dice: Dice::default(),
            ram: RAM.with(|ram| *ram),
            random: Rng::with_seed(seed).into(),
            apps: Vec::new(),
            history: vec![Default::default()].into(),
            evidence: Vec::new(),
            manifest: tenant::manifest(),
            founding: true.into(),
            live: RefCell::default(),
            last_handle: 0.into(),
            handed_on: RefCell::default(),
            sent: RefCell::default(),
            founded: (0, 0),
            room: 0,
            authors: 0.into(),
            seen: RefCell::default(),
            monitor: OnceCell::new(),
        };
        let monitor = Monitor::new(&Vcpu::new(&world, 0, None), world.ram);
        world.monitor = monitor.into();
        world.evidence = world.ask(Op::AttestMonitor, [0, 0], &[0; 32]);
        world.apps = [1, 2].map(App::new).into();
        (0..2).for_each(|app| world.deploy(app));
        world.found();
        let info = world.info();
        world.founded = (world.last_handle.get(), info.pool_pages - info.free_pages);
        let sizes: Vec<u64> = (1..1024).collect();
        world.room = sizes.partition_point(|&pages| world.has_room(pages)) as u64;
        assert!((1..1023).contains(&world.room), "the app has no limit");
        world
    }

    /// Whether the first app's limits admit a request of this size, which shows what it is charged.
    fn has_room(&self, pages: u64) -> bool {
        let create = Vcpu::new(self, 0, None).prepare(Op::CreateTrustlet, [2, 0], &[], 0);
        let trustlet = [create.serve().reply.value, 0];
        let invoke = Vcpu::new(self, 0, None).prepare(Op::Invoke, trustlet, &[], 0);
        let busy = invoke
            .claim_input(pages * PAGE_SIZE)
            .serve()
            .is(Status::Busy);
        self.ask(Op::Delete, trustlet, &[]);
        self.last_handle.set(trustlet[0]);
        !busy
    }

    fn found(&self) {
        let mut choices = [0; 4096];
        self.random.borrow_mut().fill(&mut choices);
        self.dice.load(&choices);
        for block in 0..BLOCKS {
            self.ask(Op::Donate, [0, block * LARGE_PAGE_SIZE], &[]);
        }
        self.create_zygote(0);
        for number in 0..CHUNKS {
            self.ask(Op::FillZygote, [1, number], &tenant::chunk(number));
        }
        self.go_on(0, 1);
        for (app, function) in (0..NEW).map(|at| (0, at)).chain([(1, 0)]) {
            self.create_function(0, 1, app, function);
            self.go_on(0, self.last_handle.get());
        }
        let sealed = |process: &&Handle| process.borrow().sealed.is_some();
        assert_eq!(self.live.borrow().values().filter(sealed).count(), NEW + 2);
        self.founding.set(false);
    }

    /// Lets `choices` play, then deletes what they made. Says whether the world is as it was.
    pub fn play(&self, choices: &[u8]) -> bool {
        self.dice.load(choices);
        while !self.dice.is_empty() {
            self.step(0);
        }
        let (info, (last, frames)) = (self.info(), self.founded);
        let roles: Vec<_> = self
            .live
            .borrow()
            .values()
            .map(|it| it.borrow().role)
            .collect();
        let count = |role| roles.iter().filter(|&&found| found == role).count() as u64;
        let counts = [
            count(Role::Zygote),
            count(Role::Trustlet),
            roles.len() as u64,
        ];
        let all = info.zygotes + info.functions + info.trustlets;
        assert_eq!(
            [info.zygotes, info.trustlets, all],
            counts,
            "the handles are not the model's"
        );

        (0..2).for_each(|app| self.query_journal(0, app));
        self.delete_above(last);
        self.handed_on.take();
        self.sent.take();
        self.history
            .replace_with(|all| all.split_off(all.len() - 1));
        let (info, intact) = (self.info(), self.live.borrow().len() as u64 == last);
        assert!(
            !intact || info.pool_pages - info.free_pages == frames,
            "frames are lost"
        );
        let charged_as_before = || self.has_room(self.room) && !self.has_room(self.room + 1);
        assert!(
            !intact || charged_as_before(),
            "the app is charged for what it does not hold"
        );
        intact && self.authors.get() < Author::MAX / 2
    }

    /// Deletes everything and takes all memory back. Gives how often each kind of event was seen.
    pub fn end(self) -> BTreeMap<&'static str, u64> {
        self.delete_above(0);
        let seen = self.seen.take();
        while !self.ask(Op::Release, [0, 0], &[]).is_empty() {}
        assert_eq!(self.info().pool_pages, 0, "frames are lost");
        seen
    }

    fn delete_above(&self, last: u64) {
        for handle in self
            .live
            .borrow_mut()
            .split_off(&(last + 1))
            .into_keys()
            .rev()
        {
            self.ask(Op::Delete, [handle, 0], &[]);
        }
    }

    /// A call that nobody disturbs, and that must succeed.
    pub(crate) fn ask(&self, op: Op, numbers: [u64; 2], input: &[u8]) -> Vec<u8> {
        let answer = Vcpu::new(self, 0, None)
            .prepare(op, numbers, input, MAX_ROOM)
            .serve();
        assert!(
            answer.is(Status::Done),
            "{op:?}: {}",
            answer.reply.message.escape_ascii()
        );
        answer.output
    }

    fn info(&self) -> Info {
        Info::read_from_bytes(&self.ask(Op::Info, [0, 0], &[])).unwrap()
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        self.monitor.get().unwrap()
    }

    pub(crate) fn new_author(&self) -> Author {
        self.authors.update(|last| last + 1);
        self.authors.get()
    }

    pub(crate) fn count(&self, event: &'static str) {
        *self.seen.borrow_mut().entry(event).or_default() += 1;
    }
}
