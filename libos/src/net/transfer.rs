//! Sending and receiving on a socket, and its readiness for either.

use linux_raw_sys::net::*;
use wallet_libos_pal::io;

use super::queue::{Ancillary, CAPACITY, Message, Queue, Received};
use super::{Address, Socket, State, interfaces, options, resolver};
use crate::file::{READABLE, Stream, WRITABLE, events_where};
use crate::memory::{Sink, Source};
use crate::prelude::*;

const MAX_UDP: usize = 65_507;

impl Socket {
    /// Asks the guest for news, if there can be any.
    pub(super) fn refresh(&self) {
        if matches!(*self.state.borrow(), State::Relayed(_)) || !self.remotes.borrow().is_empty() {
            self.kernel.network.relay.refresh(self.kernel);
        }
    }

    pub fn check_error(&self) -> Result<()> {
        self.inbox.error.take().map_or(Ok(()), Err)
    }

    fn window(&self, outbox: &Queue) -> (usize, usize) {
        outbox.window(self.stored(SOL_SOCKET, SO_SNDBUF)[0])
    }

    /// Takes `ancillary` along with the first bytes that it sends.
    pub fn send(
        &self,
        from: &mut dyn Source,
        to: Option<&Address>,
        ancillary: &mut Ancillary,
    ) -> Result<usize> {
        self.check_error()?;
        ensure(!self.done_sending.get() && !self.inbox.reset.get(), EPIPE)?;
        let length = from.left();
        if self.family == AF_NETLINK {
            let reply = interfaces::answer(&from.take_up_to(CAPACITY)?)?;
            self.reply(reply, Address::Netlink(0));
            return Ok(length - from.left());
        }
        let is_udp = self.kind == SOCK_DGRAM && self.family != AF_UNIX;
        ensure(
            self.kind == SOCK_STREAM || length <= if is_udp { MAX_UDP } else { CAPACITY },
            EMSGSIZE,
        )?;
        let to = to.filter(|_| self.kind == SOCK_DGRAM);
        let outbox = match &*self.state.borrow() {
            State::Connected(outbox) if to.is_none() => outbox.clone(),
            State::Relayed(remote) => {
                if !remote.writable.get() {
                    self.refresh();
                    self.check_error()?;
                }
                return remote.send(from);
            }
            _ if self.kind != SOCK_DGRAM => {
                return Err(if self.family == AF_UNIX {
                    ENOTCONN
                } else {
                    EPIPE
                });
            }
            _ => {
                let peer = self.peer.borrow();
                let target = to.or(peer.as_ref()).ok_or(EDESTADDRREQ)?.clone().concrete();
                drop(peer);
                return self.send_datagram(from, &target, is_udp, ancillary);
            }
        };
        if outbox.ended.get() && (outbox.abandoned.get() || self.family == AF_UNIX) {
            // TCP learns that its peer is gone only from the answer to one more write.
            ensure(
                self.family != AF_UNIX,
                if self.kind == SOCK_DGRAM {
                    ECONNREFUSED
                } else {
                    EPIPE
                },
            )?;
            self.done_sending.set(true);
            return Ok(from.take_up_to(CAPACITY)?.len());
        }
        let (room, whole) = self.window(&outbox);
        let limit = match (self.kind, self.family) {
            // Linux never splits a short write here, and programs that frame messages count on it.
            (SOCK_STREAM, AF_UNIX) => room.max(whole / 4),
            (SOCK_STREAM, _) => room,
            _ => length,
        };
        if self.kind == SOCK_STREAM && length == 0 {
            return Ok(0);
        }
        ensure(room != 0, EAGAIN)?;
        let bytes = from.take_up_to(limit)?;
        let count = bytes.len();
        if self.family != AF_UNIX {
            self.kernel.network.traffic.looped.add(count as u64);
        }
        outbox.push(Message {
            bytes: bytes.into(),
            ancillary: core::mem::take(ancillary),
            sender: None,
        });
        Ok(count)
    }

    fn send_datagram(
        &self,
        from: &mut dyn Source,
        target: &Address,
        is_udp: bool,
        ancillary: &mut Ancillary,
    ) -> Result<usize> {
        self.bind_any()?;
        if !target.is_local() {
            return self.send_outside(from, target);
        }
        let length = from.left();
        if *target == resolver::ADDRESS {
            let resolve = |name: &str| self.kernel.network.relay.resolve(self.kernel, name);
            if let Some(reply) = resolver::answer(&from.take_up_to(length)?, resolve) {
                self.reply(reply, resolver::ADDRESS);
            }
            return Ok(length);
        }
        let sender = self.source_for(target);
        let receiver = match self.kernel.network.route(self, target) {
            Err(ECONNREFUSED) if is_udp => {
                self.inbox
                    .error
                    .set(self.peer.borrow().as_ref().map(|_| ECONNREFUSED));
                self.inbox.changed();
                None
            }
            found => Some(found?),
        };
        // UDP drops what cannot be delivered, where a Unix socket waits.
        let full = receiver
            .as_ref()
            .is_some_and(|receiver| receiver.inbox.room() == 0);
        ensure(is_udp || !full, EAGAIN)?;
        let bytes = from.take_up_to(length)?.into();
        if is_udp {
            self.kernel.network.traffic.looped.add(length as u64);
        }
        if let Some(receiver) = receiver.filter(|_| !full) {
            if matches!(target, Address::Inet(to) if to.is_ipv6()) {
                self.complete_header(ancillary);
            }
            let sender = sender.is_bound().then_some(sender);
            receiver.inbox.push(Message {
                bytes,
                ancillary: core::mem::take(ancillary),
                sender,
            });
        }
        Ok(length)
    }

    /// Delivers an answer of the LibOS's own, unless too many are unread.
    fn reply(&self, bytes: Vec<u8>, sender: Address) {
        if self.inbox.room() != 0 {
            self.inbox.push(Message {
                bytes: bytes.into(),
                ancillary: Ancillary::default(),
                sender: Some(sender),
            });
        }
    }

    fn send_outside(&self, from: &mut dyn Source, target: &Address) -> Result<usize> {
        ensure(self.protocol == options::UDP, ENETUNREACH)?;
        self.refresh();
        let mut remotes = self.remotes.borrow_mut();
        remotes.retain(|remote| !remote.closed.get());
        if let Some(remote) = remotes.iter().find(|remote| remote.peer == *target) {
            return remote.send(from);
        }
        let remote = self.kernel.network.relay.connect(
            self.kernel,
            io::Kind::ConnectUdp,
            target,
            &self.inbox,
        )?;
        remotes.push(remote.clone());
        remote.send(from)
    }

    pub fn receive(&self, to: &mut dyn Sink, peek: bool) -> Result<Received> {
        if self.inbox.is_empty() {
            self.refresh();
        }
        let was_refused = self.inbox.ended.get();
        ensure(
            self.kind == SOCK_DGRAM || self.is_connected() || was_refused,
            ENOTCONN,
        )?;
        if self.inbox.is_empty() {
            self.check_error()?;
            ensure(
                self.inbox.ended.get() || (to.room() == 0 && self.kind == SOCK_STREAM),
                EAGAIN,
            )?;
        }
        let mut received = self.inbox.receive(to, self.kind != SOCK_STREAM, peek)?;
        self.select_header(&mut received.ancillary);
        Ok(received)
    }
}

impl Stream for Socket {
    fn read(&self, to: &mut dyn Sink) -> Result<usize> {
        Ok(self.receive(to, false)?.copied)
    }

    fn write(&self, from: &mut dyn Source) -> Result<usize> {
        self.send(from, None, &mut Ancillary::default())
    }

    fn events(&self) -> u32 {
        self.refresh();
        let ended = self.inbox.ended.get();
        let (writable, hung_up) = match &*self.state.borrow() {
            State::Listening(waiting) => return events_where([(READABLE, !waiting.is_empty())]),
            State::Relayed(remote) => (remote.writable.get(), ended && self.done_sending.get()),
            State::Idle => (true, self.kind != SOCK_DGRAM),
            State::Connected(outbox) => {
                let unheard =
                    self.done_sending.get() || (outbox.ended.get() && self.family == AF_UNIX);
                let (room, whole) = self.window(outbox);
                (room >= whole / 4 || unheard, ended && unheard)
            }
        };
        events_where([
            (READABLE, ended || !self.inbox.is_empty()),
            (WRITABLE, writable),
            (linux::POLLRDHUP, ended),
            (linux::POLLHUP, hung_up || self.inbox.reset.get()),
            (linux::POLLERR, self.inbox.error.get().is_some()),
        ])
    }

    fn changes(&self) -> u64 {
        match &*self.state.borrow() {
            State::Connected(outbox) => self.inbox.changes.get() + outbox.changes.get(),
            _ => self.inbox.changes.get(),
        }
    }

    fn available(&self) -> Result<usize> {
        Ok(self.inbox.available(self.kind == SOCK_DGRAM))
    }

    fn control(&self, thread: &Thread, request: u32, argument: u64) -> Result {
        interfaces::control(thread, request, argument)
    }

    fn patience(&self, writing: bool) -> u64 {
        match self.stored(
            SOL_SOCKET,
            if writing {
                SO_SNDTIMEO_OLD
            } else {
                SO_RCVTIMEO_OLD
            },
        ) {
            [0, 0] => NEVER,
            [seconds, micros] => seconds
                .saturating_mul(SECOND)
                .saturating_add(micros.saturating_mul(1000)),
        }
    }

    fn format(&self) -> u32 {
        linux::S_IFSOCK
    }
}
