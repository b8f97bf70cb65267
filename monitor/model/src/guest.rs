//! The guest's steps, each checked against what the model expects of it.

use std::cell::RefCell;
use std::rc::Rc;

use wallet_abi::LARGE_PAGE_SIZE;
use wallet_abi::call::{Op, Status};
use zerocopy::IntoBytes;

use crate::World;
use crate::expected::{Process, Role};
use crate::ram::BLOCKS;
use crate::tenant::{self, CHUNKS, FUNCTIONS, IO, KEEP, NEW, PAY};
use crate::vcpu::{Answer, MAX_ROOM, Vcpu};
use crate::world::Handle;

const CPUS: usize = 3;

impl World {
    /// One call or a few on `cpu`. The vCPUs below it are in the middle of theirs.
    pub(crate) fn step(&self, cpu: usize) {
        if cpu == CPUS || self.founding.get() {
            return;
        }
        let dice = &self.dice;
        let trustlet = || self.pick(|it| it.role == Role::Trustlet);
        match dice.byte() {
            0..100 => self.go_on(
                cpu,
                self.pick(|it| it.request.is_some() || it.is_starting()),
            ),
            100..103 => self.stage(cpu),
            103..106 => self.switch(cpu),
            106 => self.send_again(cpu),
            107 => self.cancel(cpu),
            108 => self.greet(cpu),
            109 => self.query_journal(cpu, dice.below(2) as usize),
            110..180 => self.invoke(
                cpu,
                self.pick(|it| it.role == Role::Trustlet && !it.is_busy()),
            ),
            180..186 => self.invoke(cpu, trustlet()),
            186..200 => self.create_trustlet(cpu),
            200..212 => self.roll_back(cpu, Op::Rollback, trustlet()),
            212..216 => self.roll_back(cpu, Op::Park, trustlet()),
            216..220 => self.delete(cpu, self.pick(|it| it.dispatched)),
            220..226 => self.delete(cpu, self.pick(|_| true)),
            226..230 => self.create_zygote(cpu),
            230..236 => {
                let zygote = self.pick(|it| it.role == Role::Zygote);
                let function = dice.pick(&[NEW, dice.below(FUNCTIONS as u64) as usize]);
                self.create_function(cpu, zygote, dice.one_in(4).into(), function);
            }
            236..242 => self.donate(cpu, dice.below(BLOCKS + 1)),
            242..248 => drop(self.call(cpu, Op::Release, [0, dice.below(4) << 21], &[], None)),
            248..251 => self.fill(cpu, self.pick(|_| true), dice.below(CHUNKS + 1)),
            251..255 => {
                let ops = [
                    Op::Info,
                    Op::AttestMonitor,
                    Op::Attest,
                    Op::OpenChannel,
                    Op::LoadPolicy,
                    Op::Journal,
                ];
                self.call(
                    cpu,
                    dice.pick(&ops),
                    [self.pick(|_| true), 0],
                    &[0; 32],
                    None,
                );
            }
            255 if dice.one_in(16) => self.withdraw(cpu),
            255 => self.go_on(cpu, self.pick(|_| true)),
        }
    }

    /// Mostly a handle that suits, and else any that there is, was or will be.
    fn pick(&self, suits: impl Fn(&Process) -> bool) -> u64 {
        let live = self.live.borrow();
        let suiting = live.iter().filter(|(_, process)| suits(&process.borrow()));
        let handles: Vec<u64> = suiting.map(|(&handle, _)| handle).collect();
        match handles.is_empty() || self.dice.one_in(16) {
            true => (self.last_handle.get() + 1).saturating_sub(self.dice.below(12)),
            false => self.dice.pick(&handles),
        }
    }

    pub(crate) fn find(&self, handle: u64) -> Option<Handle> {
        self.live.borrow().get(&handle).cloned()
    }

    fn call(
        &self,
        cpu: usize,
        op: Op,
        numbers: [u64; 2],
        input: &[u8],
        on: Option<Handle>,
    ) -> Answer {
        let vcpu = Vcpu::new(self, cpu, on);
        if self.founding.get() {
            return vcpu.prepare(op, numbers, input, MAX_ROOM).serve();
        }
        let no_handle = [Op::Info, Op::Donate, Op::Release, Op::CreateZygote];
        let of_protocol = [
            Op::AttestMonitor,
            Op::LoadPolicy,
            Op::OpenChannel,
            Op::Journal,
        ];
        let named = !no_handle.contains(&op) && !of_protocol.contains(&op);
        let stale = named && self.find(numbers[0]).is_none();
        let vcpu = vcpu.prepare(
            op,
            numbers,
            input,
            match self.dice.one_in(12) {
                true => self.dice.below(300),
                false => MAX_ROOM,
            },
        );
        if !stale {
            return vcpu.provoke().serve();
        }
        // Not raced, since another vCPU might make this very handle.
        let answer = vcpu.serve();
        let link_first = op == Op::CreateTrustlet && answer.is(Status::Invalid);
        answer.require_refusal(if link_first {
            Status::Invalid
        } else {
            Status::NoSuchHandle
        });
        self.count("stale handle");
        answer
    }

    /// A call that needs its process to itself. None unless it got that far.
    pub(crate) fn claim(
        &self,
        cpu: usize,
        op: Op,
        handle: u64,
        input: &[u8],
    ) -> Option<(Handle, Answer)> {
        let unrelated = || self.call(cpu, op, [handle, 0], input, None);
        let Some(process) = self.find(handle) else {
            unrelated();
            return None;
        };
        if op != Op::Run && process.borrow().role != Role::Trustlet {
            unrelated().require_refusal(Status::Invalid);
        } else if process.borrow().dispatched {
            unrelated().require_refusal(Status::Busy);
            self.count("busy handle");
        } else if !process.borrow().in_call {
            process.borrow_mut().in_call = true;
            let answer = self.call(cpu, op, [handle, 0], input, Some(process.clone()));
            process.borrow_mut().in_call = false;
            process.borrow_mut().last_reply = Some(answer.reply);
            return Some((process, answer));
        }
        None
    }

    fn admit(&self, answer: &Answer, process: Process) {
        let handle = answer.reply.value;
        assert!(
            handle > self.last_handle.replace(handle),
            "a handle is used again"
        );
        let orphan = process
            .parents
            .iter()
            .any(|&parent| self.find(parent).is_none());
        assert!(!orphan, "a child outlives its parent's handle");
        self.live
            .borrow_mut()
            .insert(handle, Rc::new(RefCell::new(process)));
    }

    pub(crate) fn create_zygote(&self, cpu: usize) {
        let mut manifest = self.manifest.clone();
        while !self.founding.get() && self.dice.one_in(2) {
            let at = self.dice.below(manifest.len() as u64 / 8) as usize * 8;
            manifest[at..][..8].copy_from_slice(self.dice.awkward(&[4096, 3]).as_bytes());
        }
        let answer = self.call(cpu, Op::CreateZygote, [0, 0], &manifest, None);
        if answer.is(Status::Done) {
            self.admit(&answer, Process::default());
        }
    }

    pub(crate) fn create_function(&self, cpu: usize, zygote: u64, app: usize, function: usize) {
        let bundle = &self.apps[app].bundles[function];
        let answer = self.call(cpu, Op::CreateFunction, [zygote, 0], bundle, None);
        if answer.is(Status::Done) {
            let parent = self
                .find(zygote)
                .expect("a child outlives its parent's handle");
            assert!(parent.borrow().role == Role::Zygote);
            assert!(self.standing(app).lists(function), "no release lists it");
            let sealed = parent.borrow().sealed.clone();
            let process = Process {
                role: Role::Function(function),
                app: Some(app),
                parents: vec![zygote],
                origins: vec![(function, sealed.expect("a child of what is not sealed"))],
                ..Process::default()
            };
            self.admit(&answer, process);
        }
    }

    fn create_trustlet(&self, cpu: usize) {
        let function = || self.pick(|it| matches!(it.role, Role::Function(_)));
        // The first snapshots of `a`, `b` and `c` make both chains.
        let first = |function: usize| 2 + function as u64;
        let mut parents = vec![if self.dice.one_in(4) {
            first(PAY)
        } else {
            function()
        }];
        parents.extend(
            [0, 1, 2, IO]
                .map(first)
                .into_iter()
                .filter(|_| !self.dice.one_in(4)),
        );
        parents.extend(self.dice.one_in(4).then(function));
        let answer = self.call(
            cpu,
            Op::CreateTrustlet,
            [parents[0], 0],
            parents[1..].as_bytes(),
            None,
        );
        if !answer.is(Status::Done) {
            return self.count("link refused");
        }
        if answer.spoilt {
            // Which links it has is not known.
            self.last_handle.set(answer.reply.value);
            return drop(self.ask(Op::Delete, [answer.reply.value, 0], &[]));
        }
        let mut trustlet = Process {
            role: Role::Trustlet,
            parents,
            ..Process::default()
        };
        for &handle in &trustlet.parents {
            let link = self.find(handle).expect("a link is stale");
            let link = link.borrow();
            let (Role::Function(function), Some(sealed)) = (link.role, link.sealed.clone()) else {
                panic!("a link is not a sealed function");
            };
            assert!(
                trustlet.app.is_none() || trustlet.app == link.app,
                "a link is another app's"
            );
            trustlet.app = link.app;
            trustlet.origins.push((function, sealed));
        }
        self.admit(&answer, trustlet);
    }

    /// Gives a process what it last asked for, and runs it.
    pub(crate) fn go_on(&self, cpu: usize, handle: u64) {
        let last = self
            .find(handle)
            .and_then(|process| process.borrow().last_reply);
        let asked = |status| last.filter(|reply| reply.status == status as u32);
        let mut input = Vec::new();
        if let Some(reply) = asked(Status::NeedChunk) {
            self.fill(cpu, handle, reply.value);
        } else if asked(Status::NeedMemory).is_some() {
            let free = (0..BLOCKS).find(|block| !self.ram.is_donated(block * LARGE_PAGE_SIZE));
            self.donate(cpu, free.unwrap_or(0));
        } else if asked(Status::Io).is_some() {
            input = vec![self.dice.byte(); self.dice.pick(&[8, 12, 7, 5000])];
            self.count("I/O relayed");
        }
        if let Some((process, answer)) = self.claim(cpu, Op::Run, handle, &input) {
            self.conclude(&process, &answer);
        }
    }

    pub(crate) fn conclude(&self, process: &Handle, answer: &Answer) {
        let mut process = process.borrow_mut();
        if !answer.is(Status::Done) {
            return;
        } else if process.role != Role::Trustlet {
            return assert!(process.sealed.is_some(), "a snapshot is ready too soon");
        }
        let (request, run) = process.retire();
        let request = request.expect("an answer to no request");
        let keeps = answer.reply.value == 1;
        assert!(
            !keeps || request.plan[0].0 == KEEP,
            "state is kept without the right"
        );
        if request.plan[0].0 == KEEP {
            process.kept = keeps.then(|| (request.channel.unwrap(), run.unwrap()));
            self.count(if keeps { "state kept" } else { "state dropped" });
        }
        self.check_answer(request, answer);
    }

    fn roll_back(&self, cpu: usize, op: Op, handle: u64) {
        if let Some((process, answer)) = self.claim(cpu, op, handle, &[]) {
            assert!(
                answer.spoilt || answer.is(Status::Done),
                "a rollback is refused"
            );
            if answer.is(Status::Done) {
                process.borrow_mut().retire();
                process.borrow_mut().kept = None;
            }
        }
    }

    fn delete(&self, cpu: usize, handle: u64) {
        // The first snapshots are slow to make again.
        if handle <= self.founded.0 && !self.dice.one_in(128) {
            return;
        }
        if self
            .call(cpu, Op::Delete, [handle, 0], &[], None)
            .is(Status::Done)
        {
            self.forget(|found, _| found == handle);
        }
    }

    /// Drops the handles that are `gone`, and their descendants, whose handles are higher.
    pub(crate) fn forget(&self, gone: impl Fn(u64, &Process) -> bool) {
        let mut removed = Vec::new();
        self.live.borrow_mut().retain(|&handle, process| {
            let process = process.borrow();
            if !gone(handle, &process) && !process.parents.iter().any(|it| removed.contains(it)) {
                return true;
            }
            removed.push(handle);
            self.count(if process.dispatched {
                "deleted in ring 3"
            } else {
                "deleted"
            });
            false
        });
    }

    fn fill(&self, cpu: usize, handle: u64, number: u64) {
        self.call(
            cpu,
            Op::FillZygote,
            [handle, number],
            &tenant::chunk(number),
            None,
        );
    }

    fn donate(&self, cpu: usize, block: u64) {
        self.call(cpu, Op::Donate, [0, block * LARGE_PAGE_SIZE], &[], None);
    }
}
