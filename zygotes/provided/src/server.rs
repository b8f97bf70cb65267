//! An HTTP/1.1 server on loopback, in one thread. A call may wait for its reply as long as it must.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::BorrowedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wallet_http::{Decoder, Framing, Headers, Request, Unreadable};

/// Lambda's own.
pub const ADDRESS: &str = "127.0.0.1:9001";
/// AWS's clients put up to 1 MiB about an error into one header.
const MAX_HEAD: usize = 2 << 20;
const MAX_BODY: usize = 256 << 20;
const MAX_CONNECTIONS: usize = 256;
const READ_SIZE: usize = 64 << 10;

/// A whole request.
pub struct Call {
    pub peer: Peer,
    pub head: Request,
    pub body: Vec<u8>,
    pub trailers: Headers,
}

/// The right to reply to one call.
pub struct Peer(u64);

pub enum News {
    Call(Call),
    /// The descriptor that was to be watched is readable, and no connection has more to say.
    Watched,
    TimeIsUp,
}

pub struct Server {
    listener: TcpListener,
    connections: BTreeMap<u64, Connection>,
    accepted: u64,
    room: Box<[u8]>,
}

impl Server {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            listener: TcpListener::bind(ADDRESS)?,
            connections: BTreeMap::new(),
            accepted: 0,
            room: vec![0; READ_SIZE].into(),
        })
    }

    /// Moves bytes until there is news. A request that cannot be read is an error.
    pub fn wait(&mut self, watched: BorrowedFd, deadline: Option<Instant>) -> io::Result<News> {
        loop {
            for (&id, connection) in &mut self.connections {
                if let Some(call) = connection.take(Peer(id)).map_err(io::Error::other)? {
                    return Ok(News::Call(call));
                }
            }
            self.connections.retain(|_, it| !it.is_finished());

            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if left.is_some_and(|it| it.is_zero()) {
                return Ok(News::TimeIsUp);
            }
            let mut polled = vec![
                PollFd::new(&watched, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            let mut ids = Vec::new();
            for (&id, connection) in &self.connections {
                if !connection.interest().is_empty() {
                    polled.push(PollFd::new(&connection.stream, connection.interest()));
                    ids.push(id);
                }
            }
            let left = left.and_then(|it| Timespec::try_from(it).ok());
            let count = rustix::io::retry_on_intr(|| poll(&mut polled, left.as_ref()))?;
            let ready: Vec<_> = polled.iter().map(|it| !it.revents().is_empty()).collect();
            if ready[0] && count == 1 {
                return Ok(News::Watched);
            }
            if ready[1] {
                self.accept()?;
            }
            for (id, _) in ids.iter().zip(&ready[2..]).filter(|it| *it.1) {
                if let Some(connection) = self.connections.get_mut(id) {
                    connection.send();
                    connection.receive(&mut self.room);
                }
            }
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        if self.connections.len() == MAX_CONNECTIONS {
            let cause = format!("over {MAX_CONNECTIONS} connections are open");
            return Err(io::Error::other(cause));
        }
        let (stream, _) = self.listener.accept()?;
        stream.set_nonblocking(true)?;
        self.accepted += 1;
        self.connections
            .insert(self.accepted, Connection::new(stream));
        Ok(())
    }

    /// `status` is a code and its reason.
    pub fn reply(&mut self, peer: Peer, status: &str, headers: &[(&str, &str)], body: &[u8]) {
        let Some(connection) = self.connections.get_mut(&peer.0) else {
            return;
        };
        let mut head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n", body.len());
        let closing = connection.is_last.then_some(&("Connection", "close"));
        for (name, value) in headers.iter().chain(closing) {
            head.extend([name, ": ", value, "\r\n"]);
        }
        for part in [head.as_bytes(), b"\r\n", body] {
            connection.output.extend(part);
        }
        connection.awaits_reply = false;
        connection.send();
    }

    /// Ends a connection without a reply.
    pub fn hang_up(&mut self, peer: Peer) {
        self.connections.remove(&peer.0);
    }

    /// Drops every connection, those that are still to be accepted included.
    pub fn reset(&mut self) -> io::Result<()> {
        self.connections.clear();
        self.listener.set_nonblocking(true)?;
        while self.listener.accept().is_ok() {}
        self.listener.set_nonblocking(false)
    }
}

struct Connection {
    stream: TcpStream,
    input: Vec<u8>,
    /// Whether nothing more will be added to `input`.
    has_ended: bool,
    /// A request whose body is on its way, and that body so far.
    begun: Option<(Request, Decoder, Vec<u8>)>,
    awaits_reply: bool,
    /// Whether the client has asked for the connection to end after this reply.
    is_last: bool,
    output: Vec<u8>,
    /// How much of `output` has gone.
    sent: usize,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            input: Vec::new(),
            has_ended: false,
            begun: None,
            awaits_reply: false,
            is_last: false,
            output: Vec::new(),
            sent: 0,
        }
    }

    fn interest(&self) -> PollFlags {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, !self.has_ended && !self.awaits_reply);
        flags.set(PollFlags::OUT, !self.output.is_empty());
        flags
    }

    fn is_finished(&self) -> bool {
        (self.has_ended || self.is_last) && !self.awaits_reply && self.output.is_empty()
    }

    fn receive(&mut self, room: &mut [u8]) {
        match self.stream.read(room) {
            Ok(count @ 1..) => self.input.extend(&room[..count]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.has_ended = true,
        }
    }

    fn send(&mut self) {
        while self.sent < self.output.len() {
            match self.stream.write(&self.output[self.sent..]) {
                Ok(count) => self.sent += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => break,
            }
        }
        (self.output, self.sent) = (Vec::new(), 0);
    }

    /// The next request, once all of it is there.
    fn take(&mut self, peer: Peer) -> Result<Option<Call>, String> {
        if self.begun.is_none() && !self.awaits_reply && !self.is_last {
            self.begin()?;
        }
        let Some((_, decoder, body)) = &mut self.begun else {
            return Ok(None);
        };
        body.extend(decoder.take(&mut self.input)?);
        check_length(body.len() as u64)?;
        let Some((head, decoder, body)) = self.begun.take_if(|it| it.1.is_done()) else {
            return match self.has_ended {
                true => Err("its connection ended in the middle of its body".into()),
                false => Ok(None),
            };
        };
        let trailers = match decoder.trailers.filter(|lines| !lines.is_empty()) {
            Some(lines) => Headers::parse(&lines).ok_or("its trailers are malformed")?,
            None => Headers::default(),
        };
        self.awaits_reply = true;
        self.is_last = head.version == 0 || head.headers.is("connection", "close");
        Ok(Some(Call {
            peer,
            head,
            body,
            trailers,
        }))
    }

    fn begin(&mut self) -> Result<(), String> {
        let head = match Request::take_within(&mut self.input, MAX_HEAD) {
            Ok(Some(head)) => head,
            Ok(None) => return Ok(()),
            Err(Unreadable::NotHttp) => return Err("it is not HTTP/1".into()),
            Err(Unreadable::Malformed(cause)) => return Err(cause),
        };
        let framing = head.headers.framing()?.unwrap_or(Framing::Length(0));
        if let Framing::Length(length) = framing {
            check_length(length)?;
        }
        if head.headers.is("expect", "100-continue") {
            self.output.extend(b"HTTP/1.1 100 Continue\r\n\r\n");
            self.send();
        }
        self.begun = Some((head, Decoder::with_trailers(framing, MAX_HEAD), Vec::new()));
        Ok(())
    }
}

fn check_length(length: u64) -> Result<(), String> {
    match length > MAX_BODY as u64 {
        true => Err(format!("its body is over {} MiB", MAX_BODY >> 20)),
        false => Ok(()),
    }
}
