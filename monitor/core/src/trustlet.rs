//! A trustlet: one request at a time, each stage of it starting from its function's snapshot.

use alloc::boxed::Box;
use alloc::sync::Arc;

use spin::Mutex;
use wallet_protocol::Protocol;

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::instance::Turn;
use crate::process::{Template, claim};
use crate::request::{Request, Step};
use crate::spares::Spares;

pub struct Trustlet {
    own: Arc<Template>,
    /// Its own snapshot, then its links. All are of one app.
    links: Box<[Arc<Template>]>,
    state: Mutex<State>,
}

/// By default it holds no page.
#[derive(Default)]
struct State {
    request: Option<Box<Request>>,
    spares: Spares,
}

impl Trustlet {
    pub fn new(own: &Arc<Template>, others: &[Arc<Template>]) -> Result<Self, Halt> {
        if (others.iter()).any(|other| other.function.app != own.function.app) {
            return Err(Halt::refused("link refused: it is another app's function"));
        }
        Ok(Self {
            own: own.clone(),
            links: [own].into_iter().chain(others).cloned().collect(),
            state: Mutex::default(),
        })
    }

    pub fn own(&self) -> &Template {
        &self.own
    }

    pub fn roll_back(&self) -> Result<(), Halt> {
        let State { request, spares } = &mut *claim(&self.state)?;
        if let Some(abandoned) = request.take() {
            abandoned.retire(false, spares);
        }
        spares.roll_back();
        Ok(())
    }

    pub fn park(&self) -> Result<(), Halt> {
        *claim(&self.state)? = State::default();
        Ok(())
    }

    /// Takes the request in `input` if it is `new`, and goes on with it. Once that is answered,
    /// says whether state is kept. Its pages are rolled back later, so as not to delay the answer.
    pub fn serve<'b>(
        &self,
        new: bool,
        protocol: &Protocol,
        turn: Turn,
        input: &mut GuestBuffer<'b>,
        output: &mut GuestBuffer<'b>,
    ) -> Result<bool, Halt> {
        let State { request, spares } = &mut *claim(&self.state)?;
        let step = &mut Step {
            links: &self.links,
            spares,
            protocol,
            turn,
            input,
            output,
        };
        let current = match (&mut *request, new) {
            (Some(current), false) => current,
            (None, true) => request.insert(Box::new(Request::open(self.own(), step)?)),
            (Some(_), true) => return Err(Halt::invalid("the trustlet is serving a request")),
            (None, false) => return Err(Halt::invalid("the trustlet has no request")),
        };
        current.advance(step).map_err(|halt| Halt {
            // The request has been taken, and must not be sent again.
            resume: halt.resume || new,
            ..halt
        })?;
        Ok(request.take().is_some_and(|done| done.retire(true, spares)))
    }
}
