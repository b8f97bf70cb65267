//! The plaintext of one connection: requests and their responses, one at a time.
//!
//! A connection that does not start with an HTTP/1 request passes as it is, and gets no secret.

mod incoming;
mod outgoing;

use std::mem::take;

pub use wallet_http::Request;
use wallet_http::{Headers, Response, Unreadable};

use crate::echo::Scrubber;
use crate::handle::Watch;
use crate::refusal::{Refusal, Result};
use crate::secret::Destination;
use crate::vault::Vault;
use incoming::{Incoming, Progress};
use outgoing::{Outgoing, malformed};

/// The longest body that is held whole, so that its length can change.
const MAX_WHOLE: usize = 1 << 20;

/// How a connection ends for the function, after all that is on its way there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Clean,
    /// The stream ends, but no TLS alert vouches that it is whole.
    Abrupt,
    Reset,
}

/// What is ready for each side.
#[derive(Default)]
pub struct Output {
    pub to_server: Vec<u8>,
    pub to_function: Vec<u8>,
    pub end: Option<End>,
}

enum Mode {
    /// No request has been seen yet.
    Unknown,
    Http,
    Other(Watch, Scrubber),
}

pub struct Filter {
    pub out: Output,
    destination: Destination,
    mode: Mode,
    from_function: Vec<u8>,
    from_server: Vec<u8>,
    outgoing: Option<Outgoing>,
    incoming: Option<Incoming>,
    server_end: Option<End>,
    /// Why the server cannot be talked to. The function is told once it has made a request.
    failure: Option<Refusal>,
}

impl Filter {
    pub fn new(destination: Destination) -> Self {
        Self {
            out: Output::default(),
            destination,
            mode: Mode::Unknown,
            from_function: Vec::new(),
            from_server: Vec::new(),
            outgoing: None,
            incoming: None,
            server_end: None,
            failure: None,
        }
    }

    /// The function's bytes that wait for a response to end.
    pub fn backlog(&self) -> usize {
        self.from_function.len()
    }

    /// Whether those will yet go to the server, even if the function sends no more.
    pub fn holds_request(&self) -> bool {
        self.incoming.is_some() && !self.from_function.is_empty()
    }

    /// The function has stopped sending, for now. Less than a line is then no start of a request.
    pub fn function_pauses(&mut self, vault: &mut Vault) {
        let start = &self.from_function;
        if matches!(self.mode, Mode::Unknown) && !start.is_empty() && !start.contains(&b'\n') {
            self.give_up_on_http(vault);
            self.advance(vault);
        }
    }

    pub fn take_from_function(&mut self, bytes: &[u8], vault: &mut Vault) {
        self.from_function.extend(bytes);
        self.advance(vault);
    }

    /// With an `end`, these bytes are the last.
    pub fn take_from_server(&mut self, bytes: &[u8], end: Option<End>, vault: &mut Vault) {
        self.from_server.extend(bytes);
        self.server_end = self.server_end.or(end);
        self.advance(vault);
    }

    pub fn fail(&mut self, cause: Refusal, vault: &mut Vault) {
        self.failure.get_or_insert(cause);
        self.advance(vault);
    }

    /// The server may still read it as HTTP, or give back what an earlier request left there.
    fn give_up_on_http(&mut self, vault: &Vault) {
        self.mode = Mode::Other(Watch::default(), Scrubber::new(vault, &self.destination));
    }

    fn advance(&mut self, vault: &mut Vault) {
        // Outside HTTP, a server that has stopped sending may still be listening.
        let listens = matches!(self.mode, Mode::Other(..)) && self.out.end != Some(End::Reset);
        if self.out.end.is_none() || listens {
            match self.converse(vault) {
                Ok(()) => self.out.end = self.server_end.filter(|_| self.failure.is_none()),
                Err(refusal) => self.refuse(&refusal),
            }
        }
        if self.out.end.is_some() {
            self.from_function.clear();
            self.from_server.clear();
        }
    }

    fn converse(&mut self, vault: &mut Vault) -> Result<()> {
        if matches!(self.mode, Mode::Unknown) && !self.from_server.is_empty() {
            self.give_up_on_http(vault);
        }
        while !matches!(self.mode, Mode::Other(..)) {
            self.send(vault)?;
            if let Some(failure) = self.failure.as_ref().filter(|_| self.incoming.is_some()) {
                return Err(failure.clone());
            }
            if !self.receive()? && !matches!(self.mode, Mode::Other(..)) {
                return Ok(());
            }
        }
        self.pass_through()
    }

    fn send(&mut self, vault: &mut Vault) -> Result<()> {
        if self.outgoing.is_none() && self.incoming.is_none() {
            match Request::take(&mut self.from_function) {
                Ok(None) => {}
                Err(Unreadable::NotHttp) if matches!(self.mode, Mode::Unknown) => {
                    self.give_up_on_http(vault);
                }
                Err(Unreadable::NotHttp) => return Err(malformed("it is not HTTP/1")),
                Err(Unreadable::Malformed(cause)) => return Err(malformed(cause)),
                Ok(Some(head)) => {
                    self.mode = Mode::Http;
                    self.outgoing = Some(Outgoing::new(head, &mut self.out)?);
                }
            }
        }
        if let Some(outgoing) = &mut self.outgoing {
            let (input, out) = (&mut self.from_function, &mut self.out);
            if let Some(incoming) = outgoing.advance(input, &self.destination, vault, out)? {
                self.incoming = Some(incoming);
            }
            self.outgoing.take_if(|outgoing| outgoing.is_done());
        }
        Ok(())
    }

    /// Says whether a response has ended.
    fn receive(&mut self) -> Result<bool> {
        let Some(incoming) = &mut self.incoming else {
            // Whatever it says unasked, such as that it has timed out, the connection is over.
            if !self.from_server.is_empty() {
                self.server_end.get_or_insert(End::Abrupt);
            }
            return Ok(false);
        };
        let progress = incoming.advance(&mut self.from_server, self.server_end, &mut self.out)?;
        let ended = self.incoming.take_if(|_| progress != Progress::Unfinished);
        if let Some(ended) = ended.filter(|_| progress == Progress::Switched) {
            self.mode = Mode::Other(Watch::default(), ended.scrubber);
        } else if progress == Progress::Finished && !self.from_server.is_empty() {
            self.server_end.get_or_insert(End::Abrupt);
        }
        Ok(progress == Progress::Finished && self.server_end.is_none())
    }

    fn pass_through(&mut self) -> Result<()> {
        let Mode::Other(watch, scrubber) = &mut self.mode else {
            return Ok(());
        };
        let (sent, received) = (take(&mut self.from_function), take(&mut self.from_server));
        if watch.sees_handle(&sent) || scrubber.sees_echo(&received) {
            return Err(Refusal::forbidden("a secret is only for HTTP"));
        }
        self.out.to_server.extend(sent);
        self.out.to_function.extend(received);
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Ends the connection, with a response that says why if there is a place for one.
    fn refuse(&mut self, refusal: &Refusal) {
        let begun = self.incoming.as_ref().is_some_and(Incoming::has_begun);
        if begun || matches!(self.mode, Mode::Other(..)) {
            self.out.end = Some(End::Reset);
            return;
        }
        let reason = format!("Refused by Wallet: {refusal}");
        let mut headers = Headers::default();
        headers.set("Connection", "close");
        headers.set("Content-Type", "text/plain");
        headers.set("Content-Length", reason.len().to_string());
        let head = Response {
            version: 1,
            status: refusal.status,
            reason,
            headers,
        };
        self.out.to_function.extend(head.to_bytes());
        self.out.to_function.extend(head.reason.as_bytes());
        self.out.end = Some(End::Clean);
    }
}
