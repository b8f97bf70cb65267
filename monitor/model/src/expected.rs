//! What each handle ought to hold, and what each of its runs ought to start from and see.

use std::cell::Cell;
use std::rc::Rc;

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::Reply;
use wallet_abi::io::{self, Kind};
use wallet_abi::pal::{FREE_ADDRESS, INPUT_ADDRESS, INPUT_STRIDE, MAX_INPUTS, Span};
use wallet_dispatch::{Job, Stop};
use wallet_paging::{Fault, Ram};

use crate::caller::Sent;
use crate::deploying::TRIAL;
use crate::tenant::{IO, KEEP, MAX_VALUE, PAY};

/// Ring 3 works on this many pages at each of these addresses, and writes at these offsets.
pub const ARENA_PAGES: u64 = 12;
pub const ARENAS: [u64; 2] = [0x1F_C000, FREE_ADDRESS];
pub const OFFSETS: [u64; 3] = [0, 2048, 4088];

/// More of an output or a log than any answer has room for.
const MOST_READ: u64 = 256 << 10;

/// Whoever wrote a word: a snapshot, a stage, or a request's user.
pub type Author = u16;
/// The bytes that follow the author in each word that it writes.
pub const MARK: [u8; 6] = *b"\xC5tamp\xE9";

pub fn stamp(author: Author) -> [u8; 8] {
    [&author.to_le_bytes()[..], &MARK]
        .concat()
        .try_into()
        .unwrap()
}

/// One run of ring 3. It leaves its author in R15.
#[derive(Clone)]
pub struct Run {
    pub author: Author,
    /// The authors whose words it may come across.
    pub sees: Vec<Author>,
}

impl Run {
    fn after(author: Author, earlier: &[Author]) -> Self {
        let sees = [earlier, &[author]].concat();
        Self { author, sees }
    }

    /// Lets it see the words that another run passes in `request`, and no others of that run's.
    fn is_shown(&mut self, request: io::Request, ram: &dyn Ram, job: &Job) {
        let Span { address, length } = request.data;
        let data = read(ram, job, address, length.min(2 * io::MAX_DATA)).unwrap_or_default();
        let words = data.windows(8).filter(|word| word[2..] == MARK);
        self.sees
            .extend(words.map(|word| Author::from_le_bytes([word[0], word[1]])));
        self.sees.sort_unstable();
        self.sees.dedup();
    }
}

/// A snapshot as it was sealed.
pub struct Sealed {
    run: Run,
    samples: Vec<Option<Vec<u8>>>,
}

impl Sealed {
    fn child(&self, author: Author, ram: &dyn Ram, job: &Job) -> Run {
        let r15 = job.state.context.registers.r15;
        assert_eq!(
            r15,
            self.run.author.into(),
            "the registers are not the snapshot's"
        );
        assert!(
            samples(ram, job) == self.samples,
            "the memory is not the snapshot's"
        );
        Run::after(author, &self.run.sees)
    }
}

fn read(ram: &dyn Ram, job: &Job, address: u64, length: u64) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; length as usize];
    job.state.memory.read(ram, address, &mut bytes)?;
    Ok(bytes)
}

fn samples(ram: &dyn Ram, job: &Job) -> Vec<Option<Vec<u8>>> {
    let pages = ARENAS.map(|arena| (0..ARENA_PAGES).map(move |page| arena + page * PAGE_SIZE));
    let places = pages
        .into_iter()
        .flatten()
        .flat_map(|page| OFFSETS.map(|at| page + at));
    let sample = |address| match read(ram, job, address, 8) {
        Err(Fault::NeedImagePage(page)) => Some(vec![page as u8 + 1; 8]),
        other => other.ok(),
    };
    places.map(sample).collect()
}

/// An input, or a stage's output.
#[derive(Clone)]
pub struct Value {
    pub bytes: Vec<u8>,
    /// Where it starts in its first page.
    pub offset: u64,
    pub authors: Vec<Author>,
}

#[derive(Clone)]
pub struct Request {
    pub app: usize,
    pub release: usize,
    pub caller: usize,
    pub name: usize,
    /// Each caller has one.
    pub channel: Option<usize>,
    /// Whether its sender lacks the key of the certificate that it shows.
    pub forged: bool,
    pub sent: Sent,
    /// Whether the monitor has taken or cancelled this message, or a copy of it.
    pub spent: Rc<Cell<bool>>,
    /// The stage that it starts at.
    pub position: usize,
    /// What its stages have printed.
    pub logs: Vec<u8>,
    /// How many bytes of a failure are meant for the caller, and all of them.
    pub failure: Option<(u64, Vec<u8>)>,
    pub plan: Vec<(usize, Vec<u64>)>,
    pub values: Vec<Value>,
}

impl Request {
    /// The functions of the stages that have yet to finish.
    pub fn remaining(&self) -> impl Iterator<Item = usize> {
        self.plan[self.values.len() - 1..]
            .iter()
            .map(|stage| stage.0)
    }

    /// The longest output that it can be answered with.
    pub fn most(&self) -> u64 {
        match self.caller {
            TRIAL => MOST_READ,
            _ => MAX_VALUE,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    #[default]
    Zygote,
    Function(usize),
    Trustlet,
}

#[derive(Default)]
pub struct Process {
    pub role: Role,
    pub app: Option<usize>,
    pub parents: Vec<u64>,
    /// What it starts from: a function's zygote, or each function that a trustlet can run.
    pub origins: Vec<(usize, Rc<Sealed>)>,
    pub sealed: Option<Rc<Sealed>>,
    pub request: Option<Request>,
    pub run: Option<Run>,
    /// The I/O trustlet of a stage with secrets, and whether that was the last to be dispatched.
    pub io: Option<Run>,
    pub in_io: bool,
    /// What the I/O trustlet may see, from the stage's first I/O on.
    pub shown_to_io: Option<Run>,
    /// It, or its request, must not run again.
    pub over: bool,
    /// The channel for which a trustlet keeps state, and the run that left it.
    pub kept: Option<(usize, Run)>,
    pub last_reply: Option<Reply>,
    /// A vCPU is serving a call on it; and has entered its ring 3.
    pub in_call: bool,
    pub dispatched: bool,
}

impl Process {
    pub fn is_starting(&self) -> bool {
        self.role != Role::Trustlet && !self.over
    }

    pub fn is_busy(&self) -> bool {
        self.request.is_some() || self.in_call
    }

    /// Checks that it may be dispatched and, if a run starts, what that finds. Says whether one does.
    pub fn enter(&mut self, author: Author, ram: &dyn Ram, job: &Job) -> bool {
        assert!(!self.over, "a process runs after its end");
        assert!(!self.dispatched, "a process runs on two vCPUs");
        self.dispatched = true;
        let r15 = job.state.context.registers.r15;
        self.in_io = self
            .run
            .as_ref()
            .is_some_and(|run| r15 != run.author.into());
        if self.in_io {
            self.enter_io(author, ram, job);
        }
        if self.run.is_some() {
            return false;
        }
        self.run = Some(match self.role {
            Role::Zygote => Run::after(author, &[]),
            Role::Function(_) => self.origins[0].1.child(author, ram, job),
            Role::Trustlet => self.start_stage(author, ram, job),
        });
        true
    }

    fn enter_io(&mut self, author: Author, ram: &dyn Ram, job: &Job) {
        let shown = self.shown_to_io.as_ref().expect("another run was resumed");
        let io = self.io.get_or_insert_with(|| {
            let origin = self.origins.iter().find(|origin| origin.0 == IO);
            let origin = origin.expect("an I/O trustlet runs without its link");
            origin.1.child(author, ram, job)
        });
        let r15 = job.state.context.registers.r15;
        assert!(
            io.author == author || r15 == io.author.into(),
            "another I/O trustlet was resumed"
        );
        io.sees.extend(&shown.sees);
    }

    /// The run that is, or was last, in ring 3.
    pub fn current(&self) -> Run {
        let run = if self.in_io { &self.io } else { &self.run };
        run.clone().unwrap()
    }

    fn start_stage(&self, author: Author, ram: &dyn Ram, job: &Job) -> Run {
        let request = self
            .request
            .as_ref()
            .expect("a trustlet runs without a request");
        let (function, inputs) = &request.plan[request.values.len() - 1];
        let mut run = match &self.kept {
            Some((channel, kept)) if *function == KEEP && request.channel == Some(*channel) => {
                let r15 = job.state.context.registers.r15;
                assert_eq!(r15, kept.author.into(), "the state was not kept");
                Run::after(author, &kept.sees)
            }
            _ => {
                let origin = self.origins.iter().find(|origin| origin.0 == *function);
                origin
                    .expect("a stage runs without its link")
                    .1
                    .child(author, ram, job)
            }
        };
        for (slot, &number) in (0..MAX_INPUTS as u64).zip(inputs) {
            let value = &request.values[number as usize];
            let mut pages = [&vec![0; value.offset as usize][..], &value.bytes].concat();
            pages.resize(pages.len().next_multiple_of(PAGE_SIZE as usize), 0);
            let found = read(
                ram,
                job,
                INPUT_ADDRESS + slot * INPUT_STRIDE,
                pages.len() as u64,
            );
            assert!(
                value.bytes.is_empty() || found == Ok(pages),
                "an input is wrong"
            );
            run.sees.extend(&value.authors);
        }
        run.sees.sort_unstable();
        run.sees.dedup();
        run
    }

    /// Follows the gate's answer.
    pub fn leave(&mut self, stop: Stop, ram: &dyn Ram, job: &Job) {
        self.dispatched = false;
        let run = self.run.clone().unwrap();
        match (stop, &mut self.request) {
            (Stop::Io(asked), _) if self.in_io && asked.header.kind == Kind::Serve as u32 => {
                self.run.as_mut().unwrap().is_shown(asked, ram, job);
            }
            (Stop::Io(_), _) if self.in_io => {}
            (Stop::Io(asked), Some(request)) if request.plan[0].0 == PAY => {
                let shown = self.shown_to_io.get_or_insert(Run {
                    sees: Vec::new(),
                    ..run
                });
                shown.is_shown(asked, ram, job);
            }
            (Stop::Finished(_), _) if self.in_io => self.over = true,
            (Stop::Ready, None) => {
                let samples = samples(ram, job);
                (self.sealed, self.over) = (Some(Rc::new(Sealed { run, samples })), true);
            }
            (Stop::Finished(outcome), Some(request)) => {
                let Span { address, length } = outcome.output;
                let text = |span: Span| {
                    read(ram, job, span.address, span.length.min(MOST_READ)).unwrap_or_default()
                };
                request.logs.extend(text(outcome.log));
                request.failure =
                    (outcome.failed.checked_sub(1)).map(|public| (public, text(outcome.output)));
                let passes = outcome.failed == 0 && length <= request.most();
                let bytes = passes
                    .then(|| read(ram, job, address, length).ok())
                    .flatten();
                self.over = bytes.is_none() || request.remaining().count() == 1;
                request.values.extend(bytes.map(|bytes| Value {
                    bytes,
                    offset: address % PAGE_SIZE,
                    authors: run.sees,
                }));
                self.run.take_if(|_| !self.over);
            }
            (Stop::Ready | Stop::Finished(_) | Stop::Killed(_), _) => self.over = true,
            _ => {}
        }
    }

    /// Ends its request, and gives that and the last run.
    pub fn retire(&mut self) -> (Option<Request>, Option<Run>) {
        (self.over, self.io, self.shown_to_io) = (false, None, None);
        (self.request.take(), self.run.take())
    }
}
