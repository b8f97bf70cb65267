//! An app's provider and callers, and what they send to a [`Machine`].

use std::cell::{Cell, RefCell};

use wallet_abi::call::{Op, Status};
use wallet_abi::image::{CHUNK_SIZE, Header, IMAGE_MAGIC, IMAGE_VERSION, Segment};
use wallet_abi::pal::COMMON_BASE;
use wallet_model::caller::{Address, Caller, Channel, Sent};
use wallet_model::journal::{self, Journal, Record};
use wallet_model::tenant::{NAMES, Release, Roster, Tenant, Terms};
use wallet_model::wire::hash;
use zerocopy::IntoBytes;

use crate::machine::{Answer, Machine, chunk};

pub const INPUT: &[u8] = b"the input of a request";
pub const SECRETS: &[u8] = b"the secrets of the app";

pub fn manifest() -> Vec<u8> {
    let mut header = Header {
        magic: IMAGE_MAGIC,
        version: IMAGE_VERSION,
        chunks: 2,
        segments: Default::default(),
    };
    header.segments[0] = Segment {
        address: COMMON_BASE,
        length: 2 * CHUNK_SIZE,
        protection: 7,
        offset: 0,
    };
    [header.as_bytes(), &hash(&chunk(0)), &hash(&chunk(1))].concat()
}

/// The defaults: private, with logs for nobody, and on a zygote of its own.
pub fn terms() -> Terms {
    Terms {
        zygote: hash(&manifest()),
        share_zygote: false,
        ..Terms::default()
    }
}

pub fn padded(name: &str) -> [u8; 64] {
    std::array::from_fn(|at| name.as_bytes().get(at).copied().unwrap_or(0))
}

pub struct App {
    pub tenant: Tenant,
    pub caller: Caller,
    pub trial: Caller,
    /// What the next roster has.
    pub secrets: RefCell<Vec<u8>>,
    pub readable: RefCell<Vec<u8>>,
    pub revoked: RefCell<Vec<[u8; 16]>>,
    current: RefCell<Option<Release>>,
    rosters: Cell<u64>,
    requests: Cell<u64>,
}

impl App {
    pub fn new(seed: u8) -> Self {
        let tenant = Tenant::new(seed);
        Self {
            caller: Caller::certified(&tenant, "a-caller", &[], false),
            trial: Caller::certified(&tenant, "the-provider", &[], true),
            secrets: RefCell::new(SECRETS.into()),
            readable: RefCell::default(),
            revoked: RefCell::default(),
            current: RefCell::default(),
            rosters: Cell::default(),
            requests: Cell::default(),
            tenant,
        }
    }

    /// The release that was last deployed.
    pub fn current(&self) -> Release {
        self.current.borrow().clone().unwrap()
    }

    pub fn bundle(&self, function: usize) -> Vec<u8> {
        self.tenant.bundle(&terms().zygote, function)
    }

    fn address<'a>(&'a self, release: &'a Release, name: usize) -> Address<'a> {
        Address {
            tenant: &self.tenant,
            policy: &release.digest,
            name: NAMES[name],
        }
    }
}

impl Machine {
    pub fn stage(&self, app: &App, release: &Release) -> Answer {
        let version = app.rosters.get() + 1;
        let provision = (app.tenant).provision(&self.evidence, version, &release.policy);
        self.call(Op::LoadPolicy, 0, &provision)
    }

    pub fn switch(&self, app: &App, releases: &[&Release]) -> Answer {
        app.rosters.update(|count| count + 1);
        let roster = app.tenant.roster(&Roster {
            version: app.rosters.get(),
            releases: releases.iter().map(|release| release.digest).collect(),
            revoked: app.revoked.borrow().clone(),
            secrets: app.secrets.borrow().clone(),
            readable: app.readable.borrow().clone(),
        });
        self.call(Op::LoadPolicy, 0, &roster)
    }

    /// Has a release with these terms serve, and no other.
    pub fn deploy(&self, app: &App, terms: Terms) {
        let release = app.tenant.release(terms);
        self.stage(app, &release).value();
        self.switch(app, &[&release]).value();
        app.current.replace(Some(release));
    }

    pub fn bundle(&self, function: usize) -> Vec<u8> {
        self.app.bundle(function)
    }

    /// A new request of the usual caller's, for the current release.
    pub fn one_shot(&self, name: usize) -> Sent {
        self.seal_one_shot(&self.app.caller, &self.app.current(), name)
    }

    pub fn seal_one_shot(&self, caller: &Caller, release: &Release, name: usize) -> Sent {
        let app = &self.app;
        app.requests.update(|count| count + 1);
        caller.one_shot(app.address(release, name), app.requests.get(), INPUT)
    }

    pub fn connect(&self, caller: &Caller) -> Channel {
        let hello = caller.hello(&self.app.tenant, &self.evidence);
        let welcome = self.call(Op::OpenChannel, 0, &hello).expect(Status::Done);
        Channel::new(&self.app.tenant, &hello, &welcome.output)
    }

    pub fn seal_call(&self, channel: &Channel, release: &Release, name: usize) -> Sent {
        channel.call(self.app.address(release, name), INPUT)
    }

    /// How many records the monitor proves the app to have.
    pub fn records(&self) -> u64 {
        journal::count(&self.journal())
    }

    pub fn open_record(&self, record: &[u8]) -> Record {
        Journal::new(&self.app.tenant, &self.journal()).open(record)
    }

    fn journal(&self) -> Vec<u8> {
        let answer = self.call(Op::Journal, 0, &journal::query(&self.app.tenant));
        answer.expect(Status::Done).output
    }
}
