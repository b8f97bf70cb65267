//! One request on its way from the function to the server.

use std::mem::take;

use wallet_http::{Decoder, Framing, Request};

use super::incoming::Incoming;
use super::{MAX_WHOLE, Output};
use crate::handle::Watch;
use crate::refusal::{Refusal, Result};
use crate::secret::Destination;
use crate::substitute;
use crate::vault::Vault;

pub struct Outgoing {
    /// Until it has been sent.
    head: Option<Request>,
    decoder: Decoder,
    /// What has come of the body while the head waits.
    body: Vec<u8>,
    watch: Watch,
}

pub fn malformed(cause: impl std::fmt::Display) -> Refusal {
    Refusal::malformed(format_args!("the request is malformed: {cause}"))
}

impl Outgoing {
    pub fn new(mut head: Request, out: &mut Output) -> Result<Self> {
        let framing = head.headers.framing().map_err(malformed)?;
        if head.version == 0 && framing == Some(Framing::Chunked) {
            return Err(malformed("HTTP/1.0 has no chunks"));
        }
        // The server cannot be asked, since it gets the head only once the body has been checked.
        if head.headers.is("expect", "100-continue") {
            head.headers.remove("expect");
            out.to_function.extend(b"HTTP/1.1 100 Continue\r\n\r\n");
        }
        Ok(Self {
            head: Some(head),
            decoder: Decoder::new(framing.unwrap_or(Framing::Length(0))),
            body: Vec::new(),
            watch: Watch::default(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.decoder.is_done()
    }

    /// Takes what `input` has of the body. As the head is sent, this gives what awaits the response.
    pub fn advance(
        &mut self,
        input: &mut Vec<u8>,
        destination: &Destination,
        vault: &mut Vault,
        out: &mut Output,
    ) -> Result<Option<Incoming>> {
        self.body
            .extend(self.decoder.take(input).map_err(malformed)?);
        let long = self.body.len() > MAX_WHOLE;
        let whole = self.is_done() && !long && self.head.is_some();
        if self.head.is_some() && !whole && !long {
            return Ok(None);
        }
        let mut body = take(&mut self.body);
        if !whole && self.watch.sees_handle(&body) {
            return Err(Refusal::forbidden(
                "a secret cannot be put in a body of over 1 MiB",
            ));
        }
        let mut incoming = None;
        if let Some(mut head) = self.head.take() {
            let body = whole.then_some(&mut body);
            let scrubber = substitute::rewrite(&mut head, body, destination, vault)?;
            out.to_server.extend(head.to_bytes());
            incoming = Some(Incoming::new(&head, scrubber));
        }
        (self.decoder.framing).write(&body, self.is_done(), &mut out.to_server);
        Ok(incoming)
    }
}
