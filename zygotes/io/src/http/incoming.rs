//! One response on its way from the server to the function.

use std::mem::take;

use wallet_http::{Decoder, Framing, Request, Response};

use super::{End, MAX_WHOLE, Output};
use crate::echo::Scrubber;
use crate::refusal::{Refusal, Result};

pub struct Incoming {
    pub scrubber: Scrubber,
    /// Of its request.
    method: String,
    /// The head, while it waits for the length that the body will have.
    held: Option<(Response, Vec<u8>)>,
    /// Once the head has come.
    decoder: Option<Decoder>,
}

#[derive(PartialEq)]
pub enum Progress {
    Unfinished,
    Finished,
    /// What follows, in both directions, is not HTTP.
    Switched,
}

fn malformed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::bad_server(format_args!("the response is malformed: {cause}"))
}

impl Incoming {
    pub fn new(request: &Request, scrubber: Scrubber) -> Self {
        Self {
            scrubber,
            method: request.method.clone(),
            held: None,
            decoder: None,
        }
    }

    /// Whether the function has had a part of it.
    pub fn has_begun(&self) -> bool {
        self.decoder.is_some() && self.held.is_none()
    }

    /// Takes what `input` has of it. With an `end`, no more will come.
    pub fn advance(
        &mut self,
        input: &mut Vec<u8>,
        end: Option<End>,
        out: &mut Output,
    ) -> Result<Progress> {
        while self.decoder.is_none() {
            let Some(head) = Response::take(input).map_err(malformed)? else {
                return Ok(Progress::Unfinished);
            };
            if let Some(progress) = self.begin(head, out)? {
                return Ok(progress);
            }
        }
        self.pass_body(input, end, out)
    }

    /// Says how the response has ended, if it has no more than this head.
    fn begin(&mut self, head: Response, out: &mut Output) -> Result<Option<Progress>> {
        let framing = match (self.method.as_str(), head.status) {
            (_, 101) | ("CONNECT", 200..300) => Err(Some(Progress::Switched)),
            (_, 100..200) => Err(None),
            (_, 204 | 304) | ("HEAD", _) => Err(Some(Progress::Finished)),
            _ => Ok(head
                .headers
                .framing()
                .map_err(malformed)?
                .unwrap_or(Framing::UntilClose)),
        };
        let framing = match framing {
            Ok(framing) => framing,
            Err(progress) => return self.pass_head(&head, out).map(|()| progress),
        };
        let searched = !self.scrubber.is_idle() && framing != Framing::Length(0);
        let encoded = head.headers.has("content-encoding")
            && !head.headers.is("content-encoding", "identity");
        if searched && encoded {
            return Err(Refusal::bad_server(
                "the response is compressed, which could hide a secret",
            ));
        }
        match framing {
            Framing::Length(length) if searched && length <= MAX_WHOLE as u64 => {
                self.held = Some((head, Vec::new()));
            }
            _ => self.pass_head(&head, out)?,
        }
        self.decoder = Some(Decoder::new(framing));
        Ok(None)
    }

    fn pass_head(&mut self, head: &Response, out: &mut Output) -> Result<()> {
        out.to_function
            .extend(self.scrubber.scrub(head.to_bytes(), true)?);
        self.scrubber.replaced = false;
        Ok(())
    }

    fn pass_body(
        &mut self,
        input: &mut Vec<u8>,
        end: Option<End>,
        out: &mut Output,
    ) -> Result<Progress> {
        let Some(decoder) = &mut self.decoder else {
            return Ok(Progress::Unfinished);
        };
        let (piece, framing) = (decoder.take(input).map_err(malformed)?, decoder.framing);
        let end = end.filter(|_| framing == Framing::UntilClose);
        let last = decoder.is_done() || end == Some(End::Clean);
        if let Some((_, body)) = &mut self.held {
            body.extend(piece);
            if let Some((mut head, body)) = self.held.take_if(|_| last) {
                let body = self.scrubber.scrub(body, true)?;
                head.headers.set("Content-Length", body.len().to_string());
                self.pass_head(&head, out)?;
                out.to_function.extend(body);
            }
        } else {
            let piece = self.scrubber.scrub(piece, last)?;
            // The function has been told a length, which a handle would change.
            if take(&mut self.scrubber.replaced) && matches!(framing, Framing::Length(_)) {
                return Err(Refusal::bad_server("a response of over 1 MiB has a secret"));
            }
            framing.write(&piece, last, &mut out.to_function);
            // The guest can cut a stream inside an echo, whose start would then match nothing.
            if end == Some(End::Abrupt) && self.scrubber.holds_back() {
                return Err(Refusal::bad_server("the response may have been cut short"));
            }
        }
        Ok(if last {
            Progress::Finished
        } else {
            Progress::Unfinished
        })
    }
}
