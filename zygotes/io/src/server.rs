//! Answers a function's relay requests as the guest would. TCP goes through a [`Connection`], and
//! all else straight on to the guest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wallet_abi::io::{Header, Kind, MAX_SOCKETS};
use zerocopy::{FromBytes, IntoBytes, TryFromBytes};

use crate::connection::Connection;
use crate::operations;
use crate::relay::{Answer, Errno, Guest, PollEntry, encode, events};
use crate::vault::Vault;

/// As many as the guest takes.
const MAX_POLL_ENTRIES: usize = 4 * MAX_SOCKETS as usize;
/// How often one request asks the guest for news that is none for the function. Like the guest's
/// waits, it may end early, and the LibOS then asks again.
const MAX_ROUNDS: usize = 64;
/// In a poll, an entry that stands for nothing.
const NO_SOCKET: u32 = u32::MAX;

pub struct Server<G> {
    vault: Vault,
    guest: G,
    /// The guest knows each by the function's own number for it.
    connections: BTreeMap<u32, Box<Connection>>,
}

impl<G: Guest> Server<G> {
    pub fn new(vault: Vault, guest: G) -> Self {
        Self {
            vault,
            guest,
            connections: BTreeMap::new(),
        }
    }

    pub fn guest(&mut self) -> &mut G {
        &mut self.guest
    }

    /// The answer to one request, which the monitor has checked against the function's policy.
    pub fn answer(&mut self, header: Header, data: &[u8]) -> Vec<u8> {
        let kind = Kind::try_read_from_bytes(header.kind.as_bytes()).or(Err(Errno::INVALID));
        encode(kind.and_then(|kind| self.serve(kind, header.socket, header.argument, data)))
    }

    fn serve(&mut self, kind: Kind, socket: u32, argument: u64, data: &[u8]) -> Answer {
        let (guest, vault) = (&mut self.guest, &mut self.vault);
        match (kind, self.connections.get_mut(&socket)) {
            (Kind::Secrets, _) => Ok((0, operations::answer(data, vault))),
            (Kind::Poll, _) => self.poll(data, Duration::from_nanos(argument)),
            (
                Kind::StorageKey | Kind::StateKey | Kind::Handles | Kind::Readable | Kind::Serve,
                _,
            ) => Err(Errno::INVALID),
            // A number stands for one connection, with one destination, until it is closed.
            (Kind::ConnectTcp | Kind::ConnectUdp | Kind::ConnectStorage, Some(_)) => {
                Err(Errno::INVALID)
            }
            (Kind::ConnectTcp, None) if socket >= MAX_SOCKETS => Err(Errno::INVALID),
            (Kind::ConnectTcp, None) => {
                let host = str::from_utf8(data).or(Err(Errno::INVALID))?;
                let port = argument.try_into().or(Err(Errno::INVALID))?;
                let answer = guest.ask(kind, socket, argument, data)?;
                let connection = Connection::new(socket, host, port);
                self.connections.insert(socket, Box::new(connection));
                Ok(answer)
            }
            (Kind::StartTls, Some(it)) => it.start_tls(data, argument == 1, guest, vault),
            (Kind::StartTls, None) => Err(Errno::INVALID),
            (Kind::Send, Some(connection)) => connection.send(data, guest, vault),
            (Kind::Shutdown, Some(connection)) => connection.shut_down(argument, guest, vault),
            (Kind::Error, Some(connection)) => connection.error(),
            (Kind::Receive, Some(_)) => {
                let wait = Duration::from_nanos(u64::read_from_bytes(data).unwrap_or(0));
                self.await_input(socket, wait)?;
                let connection = self.connections.get_mut(&socket);
                connection.ok_or(Errno::INVALID)?.receive(argument)
            }
            (Kind::Close, Some(_)) => {
                if let Some(connection) = self.connections.remove(&socket) {
                    connection.close(guest, vault);
                }
                guest.ask(kind, socket, argument, &[])
            }
            // Whatever the guest takes for a socket's number, no secret is in these.
            _ => guest.ask(kind, socket, argument, data),
        }
    }

    /// As a poll of one connection, but it asks for the data at once, which saves a round trip.
    fn await_input(&mut self, socket: u32, timeout: Duration) -> Result<(), Errno> {
        let (wanted, events) = (events::IN, 0);
        let entry = &mut [PollEntry {
            socket,
            wanted,
            events,
        }];
        self.wait(entry, timeout, |server, entry, left| {
            match server.connections.get_mut(&socket) {
                Some(connection) if connection.wanted() == events::IN => {
                    Ok(connection.fetch(left, &mut server.guest, &mut server.vault))
                }
                _ => server.poll_guest(entry, left),
            }
        })?;
        Ok(())
    }

    fn poll(&mut self, list: &[u8], timeout: Duration) -> Answer {
        let entries = <[PollEntry]>::ref_from_bytes(list).ok();
        let entries = entries.filter(|entries| entries.len() <= MAX_POLL_ENTRIES);
        let mut entries = entries.ok_or(Errno::INVALID)?.to_vec();
        entries.iter_mut().for_each(|entry| entry.events = 0);
        let ready = self.wait(&mut entries, timeout, Self::poll_guest)?;
        Ok((ready as u64, entries.as_bytes().into()))
    }

    /// Moves bytes until one of `entries` has events, and says how many have. `ask` waits for the
    /// guest once, and says whether it had any news.
    fn wait(
        &mut self,
        entries: &mut [PollEntry],
        timeout: Duration,
        ask: impl Fn(&mut Self, &mut [PollEntry], Duration) -> Result<bool, Errno>,
    ) -> Result<usize, Errno> {
        let (began, waits) = (Instant::now(), !timeout.is_zero());
        let mut ready = self.mark(entries, waits);
        for _ in 0..MAX_ROUNDS {
            // Among several sockets, one that is always ready must not keep the rest from the guest.
            let left = match ready {
                0 => timeout.saturating_sub(began.elapsed()),
                _ if ready < entries.len() => Duration::ZERO,
                _ => break,
            };
            let had_news = ask(self, entries, left)?;
            ready = self.mark(entries, waits);
            if ready != 0 || !had_news || left.is_zero() {
                break;
            }
        }
        Ok(ready)
    }

    /// Fills in the entries that are connections, and counts all that have events.
    fn mark(&mut self, entries: &mut [PollEntry], waits: bool) -> usize {
        for entry in &mut *entries {
            if let Some(connection) = self.connections.get_mut(&{ entry.socket }) {
                if waits && entry.wanted == events::IN {
                    connection.note_waiting(&mut self.vault);
                }
                entry.events = connection.events() & (entry.wanted | events::ERROR);
            }
        }
        entries.iter().filter(|entry| entry.events != 0).count()
    }

    fn poll_guest(&mut self, entries: &mut [PollEntry], timeout: Duration) -> Result<bool, Errno> {
        let translate = |entry: &PollEntry| {
            let connection = self.connections.get(&{ entry.socket });
            let (socket, wanted) = match connection.map(|it| it.wanted()) {
                // Left out, or its hang-up would end every wait.
                Some(0) => (NO_SOCKET, 0),
                wanted => (entry.socket, wanted.unwrap_or(entry.wanted)),
            };
            PollEntry {
                socket,
                wanted,
                events: 0,
            }
        };
        let asked: Vec<_> = entries.iter().map(translate).collect();
        let nanoseconds = timeout.as_nanos() as u64;
        let (_, answer) = (self.guest).ask(Kind::Poll, 0, nanoseconds, asked.as_bytes())?;
        let answers = <[PollEntry]>::ref_from_bytes(&answer).unwrap_or_default();

        let mut had_news = false;
        // Only the events are taken from the guest, and not which sockets they are of.
        for ((entry, asked), answer) in entries.iter_mut().zip(&asked).zip(answers) {
            if answer.events != 0 && asked.socket != NO_SOCKET {
                had_news = true;
                match self.connections.get_mut(&{ asked.socket }) {
                    Some(it) => it.update(answer.events, &mut self.guest, &mut self.vault),
                    None => entry.events = answer.events,
                }
            }
        }
        Ok(had_news)
    }
}
