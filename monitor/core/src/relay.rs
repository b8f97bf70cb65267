//! A request's network and storage, which the guest carries out if the policy allows them.
//!
//! No other call shows the guest a trustlet's bytes. A function that wants to can still signal to
//! it, by when it sleeps and which chunks it touches. The requests of a function with secrets go to
//! its I/O trustlet instead, whose own requests go to the guest with that function's rights.

use wallet_abi::call::Status;
use wallet_abi::io::{Header, Kind, MAX_DATA, MAX_NAME, MAX_SOCKETS, Request};
use wallet_abi::pal::Span;
use wallet_protocol::{Binding, Digest, Function, Protocol, Source};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::answer::Halt;
use crate::buffer::{GuestBuffer, Joined, copy};
use crate::instance::{Deadline, Ending, Instance};
use crate::request::Step;
use crate::usage::NO_ROOM;

/// The longest answer: a result, and data.
const MAX_ANSWER: u64 = size_of::<i64>() as u64 + MAX_DATA;

/// Whose requests a relay takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Party {
    /// A function that is not yet sealed.
    Import,
    Function,
    IoTrustlet,
}

/// How far a process's I/O has got. Until it is answered, its result is that it is forbidden.
pub struct Relay {
    party: Party,
    state: State,
    /// Whether the policy has allowed a connection in this request.
    connected: bool,
    /// What the process has just asked the receipt to list.
    pub cited: Option<Digest>,
}

#[derive(Clone, Copy)]
enum State {
    Idle,
    /// Allowed, and not yet shown to whoever is to answer.
    Allowed(Peer, Request),
    /// An answer is owed, which goes here.
    Asked(Peer, Span),
    /// The monitor owes a key, which goes here.
    KeyAsked(Key, Span),
    /// An I/O trustlet has an answer for the function, and room for its next request.
    Answered(Request),
    /// An I/O trustlet waits for the function's next request, which goes here.
    Waiting(Span),
}

#[derive(Clone, Copy)]
enum Peer {
    Guest,
    IoTrustlet,
}

#[derive(Clone, Copy)]
enum Key {
    Storage,
    State(Binding),
    Handles,
    Readable,
    /// No key: the request is only answered.
    Nothing,
}

impl Relay {
    pub fn new(party: Party) -> Self {
        Self {
            party,
            state: State::Idle,
            connected: false,
            cited: None,
        }
    }

    /// Gives `instance` what it is owed and runs it, with the rights of `function`. It pauses at
    /// each I/O request, so its ending is never one.
    pub fn run(
        &mut self,
        instance: &mut Instance,
        function: &Function,
        deadline: Deadline,
        step: &mut Step,
    ) -> Result<Ending, Halt> {
        let left_ns = deadline.left_ns(step.turn.clock);
        self.give_key(step.protocol, function, instance)?;
        self.take_answer(instance, step.input)?;
        self.ask_guest(instance, left_ns, step.output)?;
        match instance.run(step.turn, Some(deadline))? {
            Ending::Io(request) => {
                self.admit(request, function, instance);
                self.ask_guest(instance, left_ns, step.output)?;
                Err(Halt::HANDOVER)
            }
            ending => Ok(ending),
        }
    }

    /// Takes a request, and drops it unless this party may make it for `function`.
    pub fn admit(&mut self, request: Request, function: &Function, instance: &Instance) {
        let judged = self.judge(request, function, instance);
        self.state = judged.unwrap_or(State::Idle);
    }

    fn judge(
        &mut self,
        request: Request,
        function: &Function,
        instance: &Instance,
    ) -> Option<State> {
        let Request {
            header,
            data,
            answer,
        } = request;
        let kind = Kind::try_read_from_bytes(header.kind.as_bytes()).ok()?;
        let most = match kind {
            Kind::Serve => MAX_ANSWER,
            _ => MAX_DATA,
        };
        (header.socket < MAX_SOCKETS && instance.can_read(data, most)).then_some(())?;
        // The process does not run again before its data is taken, so the name that is passed on
        // is the one checked here.
        let mut name = [0; MAX_NAME as usize];
        let mut short_data = || {
            let name = name.get_mut(..data.length as usize)?;
            instance
                .reader(data)
                .read(name)
                .ok()
                .map(|()| name.to_vec())
        };
        let key = |key| Some(State::KeyAsked(key, answer));
        let peer = match self.party == Party::Function && function.has_secrets() {
            true => Peer::IoTrustlet,
            false => Peer::Guest,
        };
        let allowed = match (self.party, kind) {
            (Party::Import | Party::Function, Kind::Handles) => return key(Key::Handles),
            (Party::Import | Party::Function, Kind::Readable) => return key(Key::Readable),
            (Party::Import, Kind::StorageKey) => function.storage,
            (Party::Function, Kind::StorageKey) => return key(Key::Storage),
            (Party::Function, Kind::StateKey) => {
                let bindings = [Binding::Code, Binding::Name, Binding::EarlierCode];
                return key(Key::State(*bindings.get(header.argument as usize)?));
            }
            (Party::Function, Kind::Cite) if function.storage => {
                self.cited = Some(short_data()?.try_into().ok()?);
                return key(Key::Nothing);
            }
            (Party::Function, Kind::Secrets | Kind::StartTls) => function.has_secrets(),
            (Party::IoTrustlet, Kind::Serve) => return Some(State::Answered(request)),
            (_, Kind::StorageKey | Kind::StateKey | Kind::Handles | Kind::Cite) => false,
            (_, Kind::Secrets | Kind::StartTls | Kind::Serve | Kind::Readable) => false,
            (_, Kind::Resolve) => function.allows_host(&short_data()?),
            (_, Kind::ConnectTcp | Kind::ConnectUdp) => {
                function.allows_destination(&short_data()?, header.argument.try_into().ok()?)
            }
            (_, Kind::ConnectStorage) => function.storage,
            _ => self.connected,
        };
        if self.party == Party::Import {
            return key(Key::Nothing).filter(|_| allowed);
        }
        self.connected |=
            allowed && !matches!(kind, Kind::Resolve | Kind::Secrets | Kind::StartTls);
        allowed.then_some(State::Allowed(peer, request))
    }

    /// Gives `instance` the key that it has asked for, if `function` may have it.
    pub fn give_key(
        &mut self,
        protocol: &Protocol,
        function: &Function,
        instance: &mut Instance,
    ) -> Result<(), Halt> {
        let State::KeyAsked(which, room) = self.state else {
            return Ok(());
        };
        let key = match which {
            Key::Storage => protocol.storage_keys(function),
            Key::State(binding) => protocol.state_keys(function, binding),
            Key::Handles => protocol.handles(function),
            Key::Readable => protocol.readable(function),
            Key::Nothing => Some(Default::default()),
        };
        if let Some(key) = key {
            let mut answer = Joined(0_i64.as_bytes(), key.as_slice());
            if answer.remaining() <= room.length {
                put(&mut answer, instance, room)?;
            }
        }
        self.state = State::Idle;
        Ok(())
    }

    /// Shows the guest the request that is for it, if there is one.
    fn ask_guest(
        &mut self,
        instance: &Instance,
        left_ns: u64,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let State::Allowed(Peer::Guest, request) = self.state else {
            return Ok(());
        };
        output.require_room(size_of::<Header>() as u64 + request.data.length)?;
        output.write_answer(request.header.as_bytes())?;
        let data = &mut instance.reader(request.data);
        copy(data, request.data.length, output)?;
        self.state = State::Asked(Peer::Guest, request.answer);
        Err(Halt::paused(Status::Io, left_ns))
    }

    /// Gives `instance` the guest's answer, if one is owed.
    fn take_answer(
        &mut self,
        instance: &mut Instance,
        input: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let State::Asked(Peer::Guest, room) = self.state else {
            return Ok(());
        };
        if input.remaining() < size_of::<i64>() as u64 {
            return Err(Halt::invalid(
                "the trustlet is waiting for the answer to its I/O",
            ));
        }
        let length = room.length.min(MAX_ANSWER);
        put(input, instance, Span { length, ..room })?;
        self.state = State::Idle;
        Ok(())
    }

    /// Whether this function cannot go on before its I/O trustlet has answered.
    pub fn awaits_io_trustlet(&self) -> bool {
        matches!(
            self.state,
            State::Allowed(Peer::IoTrustlet, _) | State::Asked(Peer::IoTrustlet, _)
        )
    }

    /// Gives this function's request to its I/O trustlet, if that waits for one.
    pub fn forward(
        &mut self,
        function: &Instance,
        io_relay: &mut Self,
        io: &mut Instance,
    ) -> Result<(), Halt> {
        if let State::Allowed(Peer::IoTrustlet, request) = self.state
            && let State::Waiting(room) = io_relay.state
        {
            let data = function.reader(request.data);
            put(&mut Joined(request.header.as_bytes(), data), io, room)?;
            self.state = State::Asked(Peer::IoTrustlet, request.answer);
            io_relay.state = State::Idle;
        }
        Ok(())
    }

    /// Gives this I/O trustlet's answer to its function, and says whether there was one for it.
    pub fn deliver(
        &mut self,
        io: &Instance,
        function_relay: &mut Self,
        function: &mut Instance,
    ) -> Result<bool, Halt> {
        let State::Answered(request) = self.state else {
            return Ok(false);
        };
        if let State::Asked(Peer::IoTrustlet, room) = function_relay.state {
            put(&mut io.reader(request.data), function, room)?;
            function_relay.state = State::Idle;
        }
        self.state = State::Waiting(request.answer);
        Ok(!function_relay.awaits_io_trustlet())
    }
}

/// Makes as much of `answer` as `room` takes the result of the request that `instance` stopped in.
fn put(answer: &mut impl Source, instance: &mut Instance, room: Span) -> Result<(), Halt> {
    let length = answer.remaining().min(room.length);
    let filled = instance.fill(room.address, length, |to| Ok(copy(answer, length, to)?));
    match filled? {
        // The call can be repeated, with the same answer, once the guest has made room.
        None if instance.may_wait_for_room() => Err(NO_ROOM),
        _ => Ok(()),
    }
}
