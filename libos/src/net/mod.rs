//! Sockets: Unix sockets, TCP and UDP on loopback, and those that the guest relays.
//!
//! There are no packets. A socket has an inbox, and to send within the trustlet is to append to
//! another's.

mod address;
mod interfaces;
mod options;
mod queue;
mod raw_relay;
pub mod relay;
mod resolver;
pub mod tables;
mod transfer;

use core::net::Ipv4Addr;
use core::ops::RangeInclusive;

pub use address::Address;
use linux_raw_sys::net::*;
pub use options::IPV6;
use queue::Queue;
pub use queue::{Ancillary, Received};
pub use raw_relay::RawRelay;
use relay::{Relay, Remote};
pub use relay::{cite, key};
use wallet_libos_pal::io;

use crate::prelude::*;

/// The path of the Unix socket that leads to the node's storage service.
pub const STORAGE: &[u8] = b"/dev/wallet/storage";
/// What a relayed socket shows as its own address: RFC 7600's dummy.
const OUTWARD: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 8);
const EPHEMERAL_PORTS: RangeInclusive<u16> = 32768..=60999;
/// Connections that may wait to be accepted, whatever `listen` asks for.
const BACKLOG: usize = 4096;

#[derive(Default)]
pub struct Network {
    pub relay: Relay,
    bound: RefCell<Vec<Weak<Socket>>>,
    ports_tried: Cell<usize>,
    traffic: Traffic,
}

/// What TCP and UDP have carried: within the trustlet, into it and out of it.
#[derive(Default)]
struct Traffic {
    looped: Tally,
    received: Tally,
    sent: Tally,
}

impl Network {
    fn find(&self, wanted: impl Fn(&Socket) -> bool) -> Option<Rc<Socket>> {
        let mut bound = self.bound.borrow_mut();
        bound.retain(|socket| socket.strong_count() != 0);
        bound
            .iter()
            .filter_map(Weak::upgrade)
            .find(|socket| wanted(socket))
    }

    /// The socket that takes the connections or datagrams of `from` for `target`.
    fn route(&self, from: &Socket, target: &Address) -> Result<Rc<Socket>> {
        let sender = from.source_for(target);
        let open = |socket: &Socket| match (socket.kind, &*socket.peer.borrow()) {
            (SOCK_DGRAM, Some(peer)) => socket.family == AF_UNIX || *peer == sender,
            (kind, _) => kind == SOCK_DGRAM || socket.is_listening(),
        };
        let found = self.find(|socket| from.meets(socket) && open(socket) && socket.covers(target));
        let socket = found.ok_or(ECONNREFUSED)?;
        ensure(socket.kind == from.kind, EPROTOTYPE)?;
        Ok(socket)
    }
}

enum State {
    Idle,
    /// With the connections that wait to be accepted.
    Listening(VecDeque<Rc<Socket>>),
    /// With the peer's inbox.
    Connected(Rc<Queue>),
    /// A stream to the outside.
    Relayed(Rc<Remote>),
}

pub struct Socket {
    kernel: &'static Kernel,
    this: Weak<Socket>,
    pub family: u32,
    pub kind: u32,
    protocol: u32,
    pub local: RefCell<Address>,
    pub peer: RefCell<Option<Address>>,
    process: u32,
    peer_process: Cell<u32>,
    state: RefCell<State>,
    inbox: Rc<Queue>,
    /// For each outside peer that it has sent datagrams to, the guest's socket.
    remotes: RefCell<Vec<Rc<Remote>>>,
    /// Whether it was shut down for writing.
    done_sending: Cell<bool>,
    options: RefCell<BTreeMap<(u32, u32), [u64; 2]>>,
}

impl Socket {
    pub fn new(
        kernel: &'static Kernel,
        process: u32,
        family: u32,
        kind: u32,
        protocol: u32,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            kernel,
            this: this.clone(),
            family,
            kind,
            protocol,
            local: RefCell::new(Address::unbound(family)),
            peer: RefCell::default(),
            process,
            peer_process: Cell::new(0),
            state: RefCell::new(State::Idle),
            inbox: Rc::default(),
            remotes: RefCell::default(),
            done_sending: Cell::new(false),
            options: RefCell::default(),
        })
    }

    /// Makes two sockets each other's peers.
    pub fn join(&self, other: &Self) {
        for (one, two) in [(self, other), (other, self)] {
            one.state.replace(State::Connected(two.inbox.clone()));
            one.peer.replace(Some(two.local.borrow().clone()));
            one.peer_process.set(two.process);
            one.inbox.changed();
        }
    }

    /// Nothing unless it is connected, which a reset ends.
    pub fn peer_address(&self) -> Option<Address> {
        let open = !self.inbox.reset.get() && !self.is_connecting();
        self.peer.borrow().clone().filter(|_| open)
    }

    fn is_listening(&self) -> bool {
        matches!(*self.state.borrow(), State::Listening(_))
    }

    fn is_connected(&self) -> bool {
        matches!(
            *self.state.borrow(),
            State::Connected(_) | State::Relayed(_)
        )
    }

    /// Whether the two draw on the same names: TCP and UDP have their own ports.
    fn meets(&self, other: &Self) -> bool {
        self.protocol == other.protocol
    }

    fn is_dual(&self) -> bool {
        self.stored(IPV6, IPV6_V6ONLY) == [0; 2]
    }

    fn covers(&self, target: &Address) -> bool {
        self.local.borrow().covers(target, self.is_dual())
    }

    fn is_taken(&self, address: &Address) -> bool {
        let both = |other: &Self, name| {
            [self, other]
                .iter()
                .all(|s| s.stored(SOL_SOCKET, name) != [0; 2])
        };
        let shares = |other: &Self| {
            self.family != AF_UNIX
                && (both(other, SO_REUSEPORT)
                    || (both(other, SO_REUSEADDR) && !other.is_listening()))
        };
        let overlaps = |other: &Self| {
            other.covers(address) || address.covers(&other.local.borrow(), self.is_dual())
        };
        self.kernel
            .network
            .find(|other| self.meets(other) && overlaps(other) && !shares(other))
            .is_some()
    }

    /// Port 0, or an empty name, asks for any that is free.
    pub fn bind(&self, mut address: Address) -> Result<()> {
        ensure(!self.local.borrow().is_bound(), EINVAL)?;
        ensure(address.is_local(), EADDRNOTAVAIL)?;
        let network = &self.kernel.network;
        let mut attempts = if address.is_bound() {
            0
        } else {
            EPHEMERAL_PORTS.len()
        };
        while !address.is_bound() || self.is_taken(&address) {
            attempts = attempts.checked_sub(1).ok_or(EADDRINUSE)?;
            network
                .ports_tried
                .update(|tried| (tried + 1) % EPHEMERAL_PORTS.len());
            let port = EPHEMERAL_PORTS.start() + network.ports_tried.get() as u16;
            match &mut address {
                Address::Inet(address) => address.set_port(port),
                Address::Netlink(_) => return Err(EADDRINUSE),
                Address::Unix { name, .. } => *name = format!("\0{port:05x}").into(),
            }
        }
        self.local.replace(address);
        network.bound.borrow_mut().push(self.this.clone());
        Ok(())
    }

    /// Gives a TCP or UDP socket a port, unless it has one.
    fn bind_any(&self) -> Result<()> {
        let local = self.local.borrow().clone();
        if self.family == AF_UNIX || local.is_bound() {
            Ok(())
        } else {
            self.bind(local)
        }
    }

    /// Its address, as `target` sees it.
    fn source_for(&self, target: &Address) -> Address {
        match (self.local.borrow().clone(), target) {
            (Address::Inet(own), Address::Inet(to)) if own.ip().is_unspecified() => {
                let ip = if target.is_local() {
                    to.ip()
                } else {
                    OUTWARD.into()
                };
                Address::Inet((ip, own.port()).into())
            }
            (own, _) => own,
        }
    }

    pub fn listen(&self) -> Result<()> {
        ensure(self.kind != SOCK_DGRAM, EOPNOTSUPP)?;
        self.bind_any()?;
        ensure(
            self.local.borrow().is_bound() && !self.is_connected(),
            EINVAL,
        )?;
        if !self.is_listening() {
            self.state.replace(State::Listening(VecDeque::new()));
        }
        Ok(())
    }

    pub fn accept(&self) -> Result<Rc<Self>> {
        match &mut *self.state.borrow_mut() {
            State::Listening(waiting) => waiting.pop_front().ok_or(EAGAIN),
            _ => Err(if self.kind == SOCK_DGRAM {
                EOPNOTSUPP
            } else {
                EINVAL
            }),
        }
    }

    /// Within the trustlet this succeeds or fails at once. Otherwise see `connection_outcome`.
    pub fn connect(&self, target: Address) -> Result<()> {
        let target = target.concrete();
        ensure(!self.is_connecting(), EALREADY)?;
        ensure(self.kind == SOCK_DGRAM || !self.is_connected(), EISCONN)?;
        ensure(!self.is_listening(), EINVAL)?;
        if self.kind == SOCK_STREAM {
            // An earlier attempt may have failed.
            self.inbox.ended.set(false);
        }
        let is_storage = target.path() == Some(STORAGE)
            || (self.kind == SOCK_STREAM && self.kernel.gramine.is_storage(&target));
        if !target.is_local() || is_storage {
            return self.connect_outside(target);
        }
        let found = self.kernel.network.route(self, &target);
        if let Err(error) = found {
            // UDP needs nobody to be there yet.
            ensure(
                error == ECONNREFUSED && self.kind == SOCK_DGRAM && self.family != AF_UNIX,
                error,
            )?;
        }
        self.bind_any()?;
        self.local.replace(self.source_for(&target));
        match found {
            Ok(listener) if self.kind != SOCK_DGRAM => listener.admit(self, target),
            _ => {
                self.state.replace(State::Idle);
                self.peer.replace(Some(target));
                Ok(())
            }
        }
    }

    fn connect_outside(&self, target: Address) -> Result<()> {
        let kind = match (self.family, self.kind) {
            (AF_UNIX, SOCK_STREAM) => Some(io::Kind::ConnectStorage),
            (AF_UNIX, _) => return Err(EPROTOTYPE),
            (_, SOCK_STREAM) if target.is_local() => Some(io::Kind::ConnectStorage),
            (_, SOCK_STREAM) => Some(io::Kind::ConnectTcp),
            // Not until it sends: the C library connects UDP sockets only to rank addresses.
            _ => None,
        };
        self.bind_any()?;
        if let Some(kind) = kind {
            let remote =
                self.kernel
                    .network
                    .relay
                    .connect(self.kernel, kind, &target, &self.inbox)?;
            self.state.replace(State::Relayed(remote));
        }
        self.local.replace(self.source_for(&target));
        self.peer.replace(Some(target));
        Ok(())
    }

    fn is_connecting(&self) -> bool {
        matches!(&*self.state.borrow(), State::Relayed(remote) if remote.connecting.get())
    }

    /// Keeps the failure of a `connect` that does not block for `SO_ERROR`, as TCP does.
    pub fn fail_later(&self, error: Errno) {
        self.inbox.error.set(Some(error));
        self.inbox.end();
    }

    /// How `connect` ended, or `EAGAIN` if it has not.
    pub fn connection_outcome(&self) -> Result<()> {
        if self.is_connecting() {
            self.refresh();
        }
        ensure(!self.is_connecting(), EAGAIN)?;
        self.check_error()
    }

    fn admit(&self, client: &Self, target: Address) -> Result<()> {
        let server = Self::new(
            self.kernel,
            self.process,
            self.family,
            self.kind,
            self.protocol,
        );
        server.options.replace(self.options.borrow().clone());
        server.inbox.buffer.set(self.inbox.buffer.get());
        server.local.replace(if self.family == AF_UNIX {
            self.local.borrow().clone()
        } else {
            target
        });
        match &mut *self.state.borrow_mut() {
            State::Listening(waiting) if waiting.len() < BACKLOG => {
                waiting.push_back(server.clone())
            }
            _ => return Err(ECONNREFUSED),
        }
        server.join(client);
        self.inbox.changed();
        Ok(())
    }

    pub fn shutdown(&self, how: u32) -> Result<()> {
        ensure(how <= SHUT_RDWR, EINVAL)?;
        if self.is_listening() && how != SHUT_WR {
            self.state.replace(State::Idle);
            return Ok(());
        }
        ensure(
            self.peer.borrow().is_some() && !self.inbox.reset.get(),
            ENOTCONN,
        )?;
        if let State::Relayed(remote) = &*self.state.borrow() {
            remote.shutdown(how)?;
        }
        if how != SHUT_WR {
            self.inbox.end();
        }
        if how != SHUT_RD {
            self.done_sending.set(true);
            if let State::Connected(outbox) = &*self.state.borrow() {
                outbox.end();
            }
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if let State::Connected(outbox) = &*self.state.borrow()
            && self.kind != SOCK_DGRAM
        {
            // On, with no time to linger.
            let aborts = self.stored(SOL_SOCKET, SO_LINGER) == [1, 0];
            if aborts || !self.inbox.is_empty() {
                outbox.error.set(Some(ECONNRESET));
                outbox.reset.set(self.family != AF_UNIX);
            }
            outbox.end();
        }
        self.inbox.abandon();
    }
}
