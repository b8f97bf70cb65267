//! Sockets that the guest relays to the network or to its storage service.
//!
//! Asking the guest is slow, so readiness is remembered. One poll covers all relayed sockets, and
//! what has arrived goes straight to their inboxes. The guest can answer anything.

use core::net::{IpAddr, SocketAddr};

use linux::{POLLERR, POLLHUP, POLLIN, POLLOUT, pollfd};
use wallet_libos_pal::io::{Header, Kind, MAX_SOCKETS};

use super::Address;
use super::queue::{Ancillary, Message, Queue};
use crate::memory::{Plain, Source};
use crate::prelude::*;

/// The most that one request sends or receives. Any datagram fits.
const MAX_TRANSFER: usize = 128 << 10;
/// How stale the known readiness may get while threads are running.
const POLL_INTERVAL: u64 = SECOND / 100;
/// Linux's highest error number that has a meaning.
const MAX_ERRNO: i64 = 133;

#[derive(Default)]
pub struct Relay {
    /// By the number that the guest knows them by.
    remotes: RefCell<Vec<Weak<Remote>>>,
    /// The names that have been resolved, latest first. A policy lists names, not addresses.
    names: RefCell<VecDeque<(IpAddr, String)>>,
    polled: Cell<u64>,
}

/// The guest's answer, a result and at most `room` bytes of data, or nothing if it is forbidden.
fn ask(
    kernel: &Kernel,
    kind: Kind,
    (socket, argument): (u32, u64),
    data: &[u8],
    room: usize,
) -> Option<Result<(usize, Vec<u8>)>> {
    let header = Header {
        kind: kind as u32,
        socket,
        argument,
    };
    let answer = kernel
        .request
        .relay(header, data, size_of::<i64>() + room)?;
    if kernel.request.is_sealed() || kind == Kind::Readable {
        return Some(decode(answer));
    }
    // The monitor has done nothing, and only says that a request would be allowed this.
    if !kernel.request.is_rehearsing() {
        let host = str::from_utf8(data).ok().filter(|host| !host.is_empty());
        kernel.snapshot.put_off(kernel, host.unwrap_or("storage"));
    }
    None
}

/// The text of /dev/wallet/readable.
pub fn readable(kernel: &Kernel, _: u32) -> Result<Vec<u8>> {
    const ROOM: usize = 129 << 10;
    Ok(ask(kernel, Kind::Readable, (0, 0), &[], ROOM)
        .ok_or(EACCES)??
        .1)
}

fn decode(mut answer: Vec<u8>) -> Result<(usize, Vec<u8>)> {
    match i64::from_le_bytes(*answer.first_chunk().ok_or(EIO)?) {
        result @ 0.. => Ok((result as usize, answer.split_off(size_of::<i64>()))),
        error if error >= -MAX_ERRNO => Err(Errno(-error as u32)),
        _ => Err(EIO),
    }
}

/// Says in the log why `host` is out of reach, if that is someone's choice.
fn explain<T>(kernel: &Kernel, host: &str, answer: Option<Result<T>>) -> Result<T> {
    let reason = match answer {
        None if kernel.request.is_rehearsing() => "a warm-up has no network",
        None => "the function's `network` in wallet.toml does not list it",
        Some(Err(ENETUNREACH)) => {
            "the node does not allow it (see `wallet up --network`, or `--subnet` if it is private)"
        }
        Some(result) => return result,
    };
    kernel
        .request
        .note(format_args!("cannot reach {host}: {reason}"));
    answer.unwrap_or(Err(EACCES))
}

/// Keys that the monitor holds for the function.
pub fn key(kernel: &Kernel, kind: Kind, argument: u64) -> Result<Vec<u8>> {
    // The longest answer has the key of names, and then 256 epochs with their keys.
    const ROOM: usize = 32 + 256 * (8 + 32);
    Ok(ask(kernel, kind, (0, argument), &[], ROOM)
        .ok_or(EACCES)??
        .1)
}

/// Has the monitor put `citation` in the request's receipt.
pub fn cite(kernel: &Kernel, citation: &[u8]) -> Result<()> {
    ask(kernel, Kind::Cite, (0, 0), citation, 0).ok_or(EACCES)??;
    Ok(())
}

impl Relay {
    /// The IPv4 addresses of `name`: at most 16, so that they fit in a DNS reply.
    pub fn resolve(&self, kernel: &Kernel, name: &str) -> Result<Vec<[u8; 4]>> {
        let (_, data) = explain(
            kernel,
            name,
            ask(kernel, Kind::Resolve, (0, 0), name.as_bytes(), 16 * 4),
        )?;
        let addresses = data.as_chunks().0.to_vec();
        let mut names = self.names.borrow_mut();
        for &address in &addresses {
            let entry = (address.into(), name.into());
            names.retain(|other| *other != entry);
            names.push_front(entry);
        }
        Ok(addresses)
    }

    fn free_number(&self) -> Result<u32> {
        let mut remotes = self.remotes.borrow_mut();
        let number = remotes
            .iter()
            .position(|remote| remote.strong_count() == 0)
            .unwrap_or(remotes.len());
        ensure(number < MAX_SOCKETS as usize, EMFILE)?;
        if number == remotes.len() {
            remotes.push(Weak::new());
        }
        Ok(number as u32)
    }

    /// Starts a connection of the `kind` given, to `peer` or, for a Unix address, to storage.
    pub(super) fn connect(
        &self,
        kernel: &'static Kernel,
        kind: Kind,
        peer: &Address,
        inbox: &Rc<Queue>,
    ) -> Result<Rc<Remote>> {
        let number = self.free_number()?;
        match peer {
            Address::Inet(peer) if kind != Kind::ConnectStorage => {
                self.connect_host(kernel, kind, number, *peer)?;
            }
            _ => drop(ask(kernel, kind, (number, 0), &[], 0).ok_or(EACCES)??),
        }
        // Only a TCP connection can still fail once the guest has answered.
        let (datagrams, connecting) = (kind == Kind::ConnectUdp, kind == Kind::ConnectTcp);
        let remote = Rc::new(Remote {
            kernel,
            number,
            peer: peer.clone(),
            datagrams,
            inbox: inbox.clone(),
            connecting: Cell::new(connecting),
            writable: Cell::new(!connecting),
            closed: Cell::new(false),
        });
        self.remotes.borrow_mut()[number as usize] = Rc::downgrade(&remote);
        Ok(remote)
    }

    fn connect_host(
        &self,
        kernel: &Kernel,
        kind: Kind,
        number: u32,
        peer: SocketAddr,
    ) -> Result<()> {
        ensure(peer.is_ipv4(), ENETUNREACH)?;
        let (names, dotted) = (self.names.borrow(), format!("{}", peer.ip()));
        let known = || {
            names
                .iter()
                .filter(|(ip, _)| *ip == peer.ip())
                .map(|(_, name)| name)
        };
        let attempt = |host: &String| {
            ask(
                kernel,
                kind,
                (number, peer.port().into()),
                host.as_bytes(),
                0,
            )
        };
        let answer = known().chain([&dotted]).find_map(attempt);
        let host = format!("{}:{}", known().next().unwrap_or(&dotted), peer.port());
        explain(kernel, &host, answer).map(drop)
    }

    /// Shows the program that the guest has closed all its sockets, as the end of a request does.
    pub fn reset(&self) {
        for remote in self.remotes.take().iter().filter_map(Weak::upgrade) {
            remote.closed.set(true);
            remote.connecting.set(false);
            remote.writable.set(true);
            if !remote.datagrams {
                remote.fail(ECONNRESET);
            }
        }
    }

    /// Brings all relayed sockets up to date, unless that was done just now.
    pub fn refresh(&self, kernel: &Kernel) {
        if kernel.clock.now() - self.polled.get() >= POLL_INTERVAL {
            self.poll(kernel, 0);
        }
    }

    /// Waits for news, for at most `timeout`. Gives false at once if there can be none.
    pub fn poll(&self, kernel: &Kernel, timeout: u64) -> bool {
        let mut remotes: Vec<_> = self
            .remotes
            .borrow()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        remotes.retain(|remote| remote.awaited() != 0);
        let (mut timeout, began) = (timeout.min(SECOND), kernel.clock.now());
        match &remotes[..] {
            [] => return false,
            // To ask for the data at once saves a round trip. The wait may end early.
            [only] if only.awaited() == POLLIN => {
                let news = only.receive(&timeout.to_le_bytes());
                timeout = timeout.saturating_sub(kernel.clock.now() - began);
                if !news && timeout != 0 {
                    Self::poll_all(kernel, &remotes, timeout);
                }
            }
            _ => Self::poll_all(kernel, &remotes, timeout),
        }
        self.polled.set(kernel.clock.now());
        kernel.scheduler.note_progress();
        true
    }

    fn poll_all(kernel: &Kernel, remotes: &[Rc<Remote>], timeout: u64) {
        let mut list = Vec::new();
        for remote in remotes {
            list.extend(
                pollfd {
                    fd: remote.number as i32,
                    events: remote.awaited() as i16,
                    revents: 0,
                }
                .bytes(),
            );
        }
        let answer = ask(kernel, Kind::Poll, (0, timeout), &list, list.len());
        let (_, list) = answer.and_then(Result::ok).unwrap_or_default();
        for (remote, entry) in remotes.iter().zip(list.chunks_exact(size_of::<pollfd>())) {
            remote.update(u16::from_le_bytes([entry[6], entry[7]]).into());
        }
    }
}

/// One socket of the guest's.
pub struct Remote {
    kernel: &'static Kernel,
    number: u32,
    pub peer: Address,
    datagrams: bool,
    inbox: Rc<Queue>,
    pub connecting: Cell<bool>,
    pub writable: Cell<bool>,
    /// Whether the guest has closed it, at the end of an earlier request.
    pub closed: Cell<bool>,
}

impl Remote {
    fn ask(&self, kind: Kind, argument: u64, data: &[u8], room: usize) -> Result<(usize, Vec<u8>)> {
        ensure(!self.closed.get(), ECONNRESET)?;
        ask(self.kernel, kind, (self.number, argument), data, room).ok_or(EACCES)?
    }

    fn awaited(&self) -> u32 {
        let receives = !self.connecting.get() && !self.inbox.ended.get() && self.inbox.room() != 0;
        crate::file::events_where([(POLLIN, receives), (POLLOUT, !self.writable.get())])
    }

    fn update(&self, events: u32) {
        let events = if events & (POLLERR | POLLHUP) == 0 {
            events
        } else {
            self.awaited()
        };
        if events & POLLOUT != 0 {
            self.writable.set(true);
            self.inbox.changed();
            if self.connecting.take() {
                match self.ask(Kind::Error, 0, &[], 0) {
                    Ok((0, _)) => {}
                    Ok((error, _)) => self.fail(Errno(error.min(MAX_ERRNO as usize) as u32)),
                    Err(error) => self.fail(error),
                }
            }
        }
        if events & self.awaited() & POLLIN != 0 {
            self.receive(&[]);
        }
    }

    /// Tells whether there was any news. `wait` is the data of [`Kind::Receive`].
    fn receive(&self, wait: &[u8]) -> bool {
        match self.ask(Kind::Receive, MAX_TRANSFER as u64, wait, MAX_TRANSFER) {
            Ok((_, bytes)) if bytes.is_empty() && !self.datagrams => self.inbox.end(),
            Ok((_, bytes)) => {
                self.count(&self.kernel.network.traffic.received, bytes.len());
                let sender = self.datagrams.then(|| self.peer.clone());
                self.inbox.push(Message {
                    bytes: bytes.into(),
                    ancillary: Ancillary::default(),
                    sender,
                });
            }
            Err(EAGAIN) => return false,
            Err(error) => self.fail(error),
        }
        true
    }

    fn fail(&self, error: Errno) {
        self.inbox.error.set(Some(error));
        if self.datagrams {
            self.inbox.changed()
        } else {
            self.inbox.reset.set(true);
            self.inbox.end()
        }
    }

    pub fn send(&self, from: &mut dyn Source) -> Result<usize> {
        ensure(self.writable.get(), EAGAIN)?;
        let bytes = from.peek(MAX_TRANSFER)?;
        let sent = self
            .ask(Kind::Send, 0, &bytes, 0)
            .map(|(count, _)| count.min(bytes.len()));
        if sent.map_or_else(|error| error == EAGAIN, |count| count < bytes.len()) {
            self.writable.set(false);
        }
        // The storage service answers only what it has been sent, so there is no news of it yet.
        let relay = &self.kernel.network.relay;
        if !matches!(self.peer, Address::Inet(_)) && relay.remotes.borrow().len() == 1 {
            relay.polled.set(self.kernel.clock.now());
        }
        let count = sent?;
        self.count(&self.kernel.network.traffic.sent, count);
        from.skip(count);
        Ok(count)
    }

    fn count(&self, tally: &Tally, bytes: usize) {
        if let Address::Inet(_) = self.peer {
            tally.add(bytes as u64);
        }
    }

    pub fn start_tls(&self, is_http: u32, name: &[u8]) -> Result<()> {
        self.ask(Kind::StartTls, is_http.into(), name, 0).map(drop)
    }

    pub fn shutdown(&self, how: u32) -> Result<()> {
        self.ask(Kind::Shutdown, how.into(), &[], 0).map(drop)
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        drop(self.ask(Kind::Close, 0, &[], 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guest_cannot_answer_with_an_error_of_the_libos() {
        let answer = |result: i64| decode([&result.to_le_bytes()[..], b"data"].concat());
        assert_eq!(answer(4), Ok((4, b"data".into())));
        assert_eq!(answer(-11), Err(EAGAIN));
        assert_eq!(answer(-i64::from(RESTART.0)), Err(EIO));
        assert_eq!(answer(i64::MIN), Err(EIO));
        assert_eq!(decode(vec![0; 7]), Err(EIO));
    }
}
