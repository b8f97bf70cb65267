//! A request's network and storage, which the guest carries out if the policy allows them.
//!
//! No other call shows the guest a trustlet's bytes. A function that wants to can still signal to
//! it, by when it sleeps and which chunks it touches.

use wallet_abi::call::Status;
use wallet_abi::io::{Kind, MAX_DATA, MAX_NAME, MAX_SOCKETS, Request};
use wallet_abi::pal::Span;
use wallet_protocol::{Function, Protocol, Sink, Source};
use zerocopy::{IntoBytes, TryFromBytes};

use crate::answer::Halt;
use crate::buffer::{GuestBuffer, copy};
use crate::instance::Instance;

/// How far a trustlet's I/O has got. Until it is answered, its result is that it is forbidden.
#[derive(Default)]
pub struct Relay {
    step: Step,
    /// Whether the policy has allowed a connection in this request.
    connected: bool,
}

#[derive(Clone, Copy, Default)]
enum Step {
    #[default]
    Idle,
    /// Allowed, and not yet shown to the guest.
    Allowed(Request),
    /// The guest owes an answer, which goes here.
    Asked(Span),
    /// The monitor owes a key, which goes here.
    KeyAsked(Key, Span),
}

#[derive(Clone, Copy)]
enum Key {
    Storage,
    State { by_name: bool },
}

impl Relay {
    /// Takes a request, and drops it unless `function` may make it.
    pub fn admit(&mut self, request: Request, function: &Function, instance: &Instance) {
        self.step = self.judge(request, function, instance).unwrap_or_default();
    }

    fn judge(
        &mut self,
        request: Request,
        function: &Function,
        instance: &Instance,
    ) -> Option<Step> {
        let Request {
            header,
            data,
            answer,
        } = request;
        let kind = Kind::try_read_from_bytes(header.kind.as_bytes()).ok()?;
        (header.socket < MAX_SOCKETS && instance.can_read(data, MAX_DATA)).then_some(())?;
        // The trustlet does not run again before the guest has its data, so the name that the
        // guest gets is the one checked here.
        let mut name = [0; MAX_NAME as usize];
        let mut host = || {
            let name = name.get_mut(..data.length as usize)?;
            instance
                .reader(data)
                .read(name)
                .ok()
                .map(|()| name.to_vec())
        };
        let allowed = match kind {
            Kind::StorageKey => return Some(Step::KeyAsked(Key::Storage, answer)),
            Kind::StateKey => {
                let by_name = header.argument.try_into().ok()?;
                return Some(Step::KeyAsked(Key::State { by_name }, answer));
            }
            Kind::Resolve => function.allows_host(&host()?),
            Kind::ConnectTcp | Kind::ConnectUdp => {
                function.allows_destination(&host()?, header.argument.try_into().ok()?)
            }
            Kind::ConnectStorage => function.storage,
            _ => self.connected,
        };
        self.connected |= allowed && kind != Kind::Resolve;
        allowed.then_some(Step::Allowed(request))
    }

    /// Shows the guest the request that has been allowed, if there is one.
    pub fn ask(
        &mut self,
        instance: &Instance,
        left_ns: u64,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        let Step::Allowed(Request {
            header,
            data,
            answer,
        }) = self.step
        else {
            return Ok(());
        };
        output.require_room(size_of_val(&header) as u64 + data.length)?;
        output.write_answer(header.as_bytes())?;
        copy(&mut instance.reader(data), data.length, output)?;
        self.step = Step::Asked(answer);
        Err(Halt::paused(Status::Io, left_ns))
    }

    /// Gives the trustlet the answer that it is owed, if any.
    pub fn answer(
        &mut self,
        protocol: &Protocol,
        function: &Function,
        instance: &mut Instance,
        input: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        match self.step {
            Step::Asked(_) if input.remaining() < size_of::<i64>() as u64 => {
                return Err(Halt::invalid(
                    "the trustlet is waiting for the answer to its I/O",
                ));
            }
            Step::Asked(room) => {
                let length = input
                    .remaining()
                    .min(room.length)
                    .min(size_of::<i64>() as u64 + MAX_DATA);
                instance.fill(room.address, length, |writer| {
                    Ok(copy(input, length, writer)?)
                })?;
            }
            Step::KeyAsked(which, room) => {
                let key = match which {
                    Key::Storage => protocol.storage_key(function),
                    Key::State { by_name } => protocol.state_key(function, by_name),
                };
                if let Some(key) = key {
                    let answer = [0_i64.as_bytes(), key.as_slice()];
                    let length = answer.iter().map(|part| part.len() as u64).sum();
                    if length <= room.length {
                        instance.fill(room.address, length, |writer| {
                            Ok(answer.iter().try_for_each(|part| writer.write(part))?)
                        })?;
                    }
                }
            }
            Step::Idle | Step::Allowed(_) => return Ok(()),
        }
        self.step = Step::Idle;
        Ok(())
    }
}
