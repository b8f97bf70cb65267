//! The providers' steps, and which releases and callers the monitor ought to admit after each.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeSet;

use wallet_abi::call::{Cause, Op, Status};

use crate::World;
use crate::caller::{Caller, Channel};
use crate::expected::{Request, Role};
use crate::journal::{self, Journal};
use crate::tenant::{FUNCTIONS, IO, LINE, NEW, Readers, Release, Roster, Tenant, Terms};
use crate::vcpu::{Answer, MAX_ROOM, Vcpu};
use crate::wire::bytes_of;

/// Each app's releases: whether it is public, and who reads its logs. The last alone lists [`NEW`].
pub const RELEASES: [(bool, Readers); 5] = [
    (false, Readers::Nobody),
    (true, Readers::Provider),
    (false, Readers::Caller),
    (true, Readers::Nobody),
    (false, Readers::Provider),
];
const WITH_NEW: usize = RELEASES.len() - 1;
/// Each app's callers. One may call everything, and one only [`GRANTED`].
pub const ANONYMOUS: usize = 0;
pub const FREE: usize = 1;
pub const BOUND: usize = 2;
pub const TRIAL: usize = 3;
const GRANTED: [usize; 2] = [0, LINE];

pub struct App {
    pub tenant: Tenant,
    pub releases: Vec<Release>,
    pub bundles: Vec<Vec<u8>>,
    pub callers: [Caller; 4],
    /// One for each caller.
    pub channels: OnceCell<Vec<Channel>>,
    pub journal: RefCell<Option<Journal>>,
    /// How many answers the guest has had that need a record, and the numbers that it has seen.
    pub answers: Cell<u64>,
    pub numbers: RefCell<BTreeSet<u64>>,
    /// All that its provider has signed.
    orders: RefCell<Vec<(Order, Vec<u8>)>>,
}

impl App {
    pub fn new(seed: u8) -> Self {
        let (tenant, usual) = (Tenant::new(seed), Terms::default());
        let release = |(at, (public, logs))| {
            tenant.release(Terms {
                version: 1 + at as u64,
                public,
                logs,
                has_new: at == WITH_NEW,
                ..usual
            })
        };
        let bundle = |function| tenant.bundle(&usual.zygote, function);
        Self {
            releases: RELEASES.into_iter().enumerate().map(release).collect(),
            bundles: (0..FUNCTIONS).map(bundle).collect(),
            callers: [
                Caller::anonymous(),
                Caller::certified(&tenant, "free", &[], false),
                Caller::certified(&tenant, "bound", &GRANTED, false),
                Caller::certified(&tenant, "trial", &[], true),
            ],
            channels: OnceCell::new(),
            journal: RefCell::default(),
            answers: Cell::default(),
            numbers: RefCell::default(),
            orders: RefCell::default(),
            tenant,
        }
    }

    pub fn channel(&self, caller: usize) -> &Channel {
        &self.channels.get().unwrap()[caller]
    }
}

#[derive(Clone, Default, PartialEq)]
struct Lineup {
    version: u64,
    releases: Vec<usize>,
    revoked: Option<usize>,
}

#[derive(Clone)]
enum Order {
    Provision { version: u64, release: usize },
    Roster(Lineup),
}

/// What a monitor holds of an app.
#[derive(Clone, Default)]
pub struct Standing {
    roster: Lineup,
    pub serving: Vec<usize>,
    pub staged: BTreeSet<usize>,
    staged_for: u64,
}

impl Standing {
    fn held(&self) -> impl Iterator<Item = usize> {
        self.serving.iter().chain(&self.staged).copied()
    }

    pub fn lists(&self, function: usize) -> bool {
        self.held().any(|it| function != NEW || it == WITH_NEW)
    }

    /// Only a roster that has a release here can be opened, and so revoke.
    fn knows(&self, caller: usize, release: usize) -> bool {
        let revoked = self.roster.revoked == Some(caller) && !self.serving.is_empty();
        !revoked && (caller != ANONYMOUS || RELEASES[release].0)
    }

    pub fn welcomes(&self, caller: usize) -> bool {
        self.held().any(|release| self.knows(caller, release))
    }

    /// Whether it gives `cause` as a reason to refuse `request`.
    pub fn objects(&self, request: &Request, cause: Cause) -> bool {
        let Request {
            release,
            caller,
            name,
            ..
        } = *request;
        let trial = caller == TRIAL && request.channel.is_some();
        match cause {
            Cause::Stale => {
                !(self.serving.contains(&release) || trial && self.staged.contains(&release))
            }
            Cause::Caller => {
                request.forged
                    || !self.knows(caller, release)
                    || (caller == BOUND && !GRANTED.contains(&name))
                    || (caller == TRIAL && !trial)
            }
            _ => name == IO || (name == NEW && release != WITH_NEW) || (trial && name >= FUNCTIONS),
        }
    }

    /// What follows from `order`, unless it is to be refused.
    fn after(mut self, order: &Order) -> Option<Self> {
        match *order {
            Order::Provision { version, release } => {
                (version >= self.roster.version && version >= self.staged_for).then_some(())?;
                self.staged.retain(|_| version == self.staged_for);
                self.staged.insert(release);
                self.staged_for = version;
                (self.staged.len() <= 4).then_some(self)
            }
            Order::Roster(ref roster) => {
                (roster.version > self.roster.version || *roster == self.roster).then_some(())?;
                let mut held = self.serving;
                if roster.version >= self.staged_for {
                    held.extend(std::mem::take(&mut self.staged));
                }
                self.serving = roster.releases.clone();
                self.serving.retain(|release| held.contains(release));
                self.roster = roster.clone();
                Some(self)
            }
        }
    }
}

impl World {
    pub(crate) fn moment(&self) -> usize {
        self.history.borrow().len() - 1
    }

    pub(crate) fn standing(&self, app: usize) -> Standing {
        self.history.borrow()[self.moment()][app].clone()
    }

    /// A call that nobody disturbs, though other vCPUs may be in the middle of theirs.
    pub(crate) fn tell(&self, cpu: usize, op: Op, message: &[u8]) -> Answer {
        let vcpu = Vcpu::new(self, cpu, None);
        vcpu.prepare(op, [0, 0], message, MAX_ROOM).serve()
    }

    /// Has three releases serve, and opens the journal and each caller's channel.
    pub(crate) fn deploy(&self, at: usize) {
        let (app, version, releases) = (&self.apps[at], 1, vec![0, 1, 2]);
        for &release in &releases {
            self.sign(0, at, Order::Provision { version, release });
        }
        let roster = Lineup {
            version,
            releases,
            revoked: None,
        };
        self.sign(0, at, Order::Roster(roster));
        let proof = self.ask(Op::Journal, [0, 0], &journal::query(&app.tenant));
        app.journal.replace(Some(Journal::new(&app.tenant, &proof)));
        let channel = |caller: &Caller| {
            let hello = caller.hello(&app.tenant, &self.evidence);
            let welcome = self.ask(Op::OpenChannel, [0, 0], &hello);
            Channel::new(&app.tenant, &hello, &welcome)
        };
        (app.channels).get_or_init(|| app.callers.iter().map(channel).collect());
    }

    /// An app, and mostly the version of its next roster.
    fn next_version(&self) -> (usize, u64) {
        let app = self.dice.one_in(8).into();
        let latest = self.standing(app).roster.version;
        (app, latest + self.dice.pick(&[2, 2, 2, 2, 2, 3, 1, 0]) - 1)
    }

    pub(crate) fn stage(&self, cpu: usize) {
        let (app, version) = self.next_version();
        let any = self.dice.below(RELEASES.len() as u64) as usize;
        let release = self.dice.pick(&[any, any, WITH_NEW]);
        self.sign(cpu, app, Order::Provision { version, release });
    }

    pub(crate) fn switch(&self, cpu: usize) {
        let (app, version) = self.next_version();
        // One that serves stays, since the first snapshots are slow to make again.
        let mut releases = Vec::from_iter(self.standing(app).serving.pop());
        for release in 0..RELEASES.len() {
            if !releases.contains(&release) && releases.len() < 4 && !self.dice.one_in(4) {
                releases.push(release);
            }
        }
        let revoked = self.dice.one_in(3);
        let roster = Lineup {
            version,
            releases,
            revoked: revoked.then(|| self.dice.pick(&[BOUND, BOUND, FREE, TRIAL])),
        };
        self.sign(cpu, app, Order::Roster(roster));
    }

    pub(crate) fn withdraw(&self, cpu: usize) {
        let roster = Lineup {
            version: self.standing(1).roster.version + 1,
            ..Lineup::default()
        };
        self.sign(cpu, 1, Order::Roster(roster));
    }

    /// Replays one of a provider's last messages.
    pub(crate) fn send_again(&self, cpu: usize) {
        let app = usize::from(self.dice.one_in(8));
        let (order, message): (Order, Vec<u8>) = self.dice.pick(&self.apps[app].orders.borrow());
        self.carry(cpu, app, &order, &message);
    }

    fn sign(&self, cpu: usize, at: usize, order: Order) {
        let app = &self.apps[at];
        let message = match &order {
            Order::Provision { version, release } => {
                (app.tenant).provision(&self.evidence, *version, &app.releases[*release].policy)
            }
            Order::Roster(roster) => app.tenant.roster(&Roster {
                readable: Vec::new(),
                version: roster.version,
                releases: (roster.releases.iter().map(|&it| app.releases[it].digest)).collect(),
                revoked: Vec::from_iter(roster.revoked.map(|it| app.callers[it].id)),
                secrets: Vec::new(),
            }),
        };
        self.carry(cpu, at, &order, &message);
        let mut orders = app.orders.borrow_mut();
        orders.insert(0, (order, message));
        orders.truncate(8);
    }

    fn carry(&self, cpu: usize, app: usize, order: &Order, message: &[u8]) {
        let answer = self.tell(cpu, Op::LoadPolicy, message);
        if cpu > 0 && answer.reply.cause == Cause::HandleInUse as u32 {
            return;
        }
        let Some(standing) = self.standing(app).after(order) else {
            answer.require_refusal(Status::Refused);
            return self.count("order refused");
        };
        assert!(answer.is(Status::Done), "a provider is refused");
        if let Order::Roster(_) = order {
            let digest = |&release: &usize| self.apps[app].releases[release].digest;
            let serving: Vec<u8> = standing.serving.iter().flat_map(digest).collect();
            assert!(
                bytes_of(&answer.output, "serving") == serving,
                "other releases serve"
            );
            self.count("roster switched");
        } else {
            self.count("release staged");
        }
        self.forget(|_, process| {
            let retired = matches!(process.role, Role::Function(it) if !standing.lists(it));
            (retired && process.app == Some(app))
                .then(|| self.count("function retired"))
                .is_some()
        });
        let mut history = self.history.borrow_mut();
        let mut both = history.last().unwrap().clone();
        both[app] = standing;
        history.push(both);
    }

    pub(crate) fn query_journal(&self, cpu: usize, app: usize) {
        let app = &self.apps[app];
        let count = journal::count(
            &self
                .tell(cpu, Op::Journal, &journal::query(&app.tenant))
                .output,
        );
        assert!(
            app.answers.get() <= count && app.numbers.borrow().last() < Some(&count),
            "the journal does not count an answer"
        );
    }
}
