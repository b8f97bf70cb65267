//! What a handle stands for, and the life of zygotes and function snapshots.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;

use spin::{Mutex, MutexGuard, Once};
use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Call, Cause, Clock, MAX_ANSWER, Status};
use wallet_abi::pal::{FUNCTION_ADDRESS, Outcome, Span};
use wallet_protocol::{Digest, Function, Protocol, Source};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::image::Image;
use crate::instance::{Deadline, Ending, Instance, Turn};
use crate::pool::Pool;
use crate::relay::{Party, Relay};
use crate::trustlet::Trustlet;
use crate::usage::{Ledger, Usage};

/// A zygote's start is one long computation, so it gets longer slices than the default, for fewer
/// VMPL switches. The guest's other work waits for at most this long.
const ZYGOTE_SLICE_US: u64 = 25_000;

pub struct Process {
    pub image: Arc<Image>,
    pub role: Role,
}

pub enum Role {
    /// With the one app that it is given to, or `None` for those that agree to share it. Its
    /// children have its stack canary, pointer guard and hash seed.
    Zygote(Snapshot, Once<Option<Box<Digest>>>),
    Function(Box<FunctionSnapshot>),
    Trustlet(Trustlet),
}

pub struct FunctionSnapshot {
    snapshot: Snapshot,
    pub function: Function,
    usage: Usage,
    template: Once<Arc<Template>>,
}

/// A function snapshot that is sealed: what the stages of requests start from.
pub struct Template {
    instance: Arc<Instance>,
    pub function: Function,
    pub usage: Usage,
}

impl Template {
    pub fn new_instance(&self) -> Instance {
        let limit = self.function.limits.memory_bytes / PAGE_SIZE;
        let mut instance = self.instance.child();
        instance.limit(limit.saturating_sub(self.instance.owned()), &self.usage);
        instance
    }

    pub fn pool(&self) -> &Arc<Pool> {
        self.instance.pool()
    }
}

/// Takes the lock of a process, which only one vCPU may run.
pub fn claim<T>(lock: &Mutex<T>) -> Result<MutexGuard<'_, T>, Halt> {
    lock.try_lock().ok_or(Halt::busy(
        Cause::HandleInUse,
        "the handle is in use on another vCPU",
    ))
}

impl Process {
    pub fn zygote(image: Image) -> Result<Self, Halt> {
        let image = Arc::new(image);
        Ok(Self {
            role: Role::Zygote(Snapshot::new(Instance::zygote(&image)?, None), Once::new()),
            image,
        })
    }

    /// A child of this zygote that holds the function in `bundle`, if its policy allows that.
    pub fn new_function(
        &self,
        protocol: &Protocol,
        ledger: &Mutex<Ledger>,
        bundle: &mut GuestBuffer,
        call: &Call,
    ) -> Result<Self, Halt> {
        let Role::Zygote(zygote, owner) = &self.role else {
            return Err(Halt::invalid("the handle is not a zygote"));
        };
        // The limit is known only once the bundle is open. None of it has run by then.
        let mut instance = zygote.sealed()?.child();
        let function = instance.receive(FUNCTION_ADDRESS, bundle.remaining(), |archive| {
            protocol.open_bundle(&self.image.measurement, call.argument, bundle, archive)
        })?;
        let wanted = (!function.shares_zygote).then(|| Box::new(function.app));
        if *owner.call_once(|| wanted.clone()) != wanted {
            return Err(Halt::refused(
                "zygote refused: it has been given to other apps' functions, so start another",
            ));
        }
        let usage = ledger.lock().usage(&function);
        instance.limit(function.limits.memory_bytes / PAGE_SIZE, &usage);
        instance.limit_spaces(function.limits.processes);
        let deadline = Deadline::after(call.clock, function.limits.deadline_ms);
        Ok(self.descendant(Role::Function(Box::new(FunctionSnapshot {
            snapshot: Snapshot::new(instance, Some(deadline)),
            function,
            usage,
            template: Once::new(),
        }))))
    }

    pub fn new_trustlet(&self, links: &[Arc<Template>]) -> Result<Self, Halt> {
        Ok(self.descendant(Role::Trustlet(Trustlet::new(&self.template()?, links)?)))
    }

    fn descendant(&self, role: Role) -> Self {
        let image = self.image.clone();
        Self { image, role }
    }

    pub fn template(&self) -> Result<Arc<Template>, Halt> {
        let Role::Function(own) = &self.role else {
            return Err(Halt::invalid("the handle is not a function snapshot"));
        };
        let instance = own.snapshot.sealed()?;
        let template = own.template.call_once(|| {
            Arc::new(Template {
                instance: instance.clone(),
                function: own.function.clone(),
                usage: own.usage.clone(),
            })
        });
        Ok(template.clone())
    }

    pub fn function(&self) -> Option<&Function> {
        match &self.role {
            Role::Zygote(..) => None,
            Role::Function(own) => Some(&own.function),
            Role::Trustlet(trustlet) => Some(&trustlet.own().function),
        }
    }

    pub fn trustlet(&self) -> Result<&Trustlet, Halt> {
        match &self.role {
            Role::Trustlet(trustlet) => Ok(trustlet),
            _ => Err(Halt::invalid("the handle is not a trustlet")),
        }
    }

    /// Runs a zygote or a function snapshot towards its ready point.
    pub fn start(
        &self,
        protocol: &Protocol,
        turn: Turn,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        match &self.role {
            // A zygote is public, so the guest may read its log. It must not depend on the guest,
            // so it gets neither the guest's time nor its choice of time slice.
            Role::Zygote(zygote, _) => zygote.run(
                Turn {
                    clock: Clock::default(),
                    slice_us: ZYGOTE_SLICE_US,
                    ..turn
                },
                Starter::Zygote { log: output },
            ),
            Role::Function(own) => {
                (own.snapshot).run(turn, Starter::Function(protocol, &own.function))
            }
            Role::Trustlet(_) => Err(Halt::invalid("a trustlet has no ready point")),
        }
    }
}

/// What is on its way to its ready point.
enum Starter<'a, 'b> {
    Zygote { log: &'a mut GuestBuffer<'b> },
    Function(&'a Protocol, &'a Function),
}

/// A process that runs to its ready point, and is then sealed for good.
pub struct Snapshot {
    starting: Mutex<Option<(Instance, Relay)>>,
    deadline: Option<Deadline>,
    sealed: Once<Arc<Instance>>,
}

impl Snapshot {
    fn new(instance: Instance, deadline: Option<Deadline>) -> Self {
        Self {
            starting: Mutex::new(Some((instance, Relay::new(Party::Import)))),
            deadline,
            sealed: Once::new(),
        }
    }

    fn sealed(&self) -> Result<&Arc<Instance>, Halt> {
        self.sealed
            .get()
            .ok_or(Halt::invalid("the handle has not reached its ready point"))
    }

    fn run(&self, turn: Turn, starter: Starter) -> Result<(), Halt> {
        let failed = |cause| Halt::error(Status::Failed, cause);
        let mut starting = claim(&self.starting)?;
        let ending = starting.as_mut().map(|(instance, relay)| {
            if let Starter::Function(protocol, function) = starter {
                relay.give_key(protocol, function, instance)?;
            }
            instance.run(turn, self.deadline)
        });
        match ending.transpose()?.zip(starting.take()) {
            None => self
                .sealed()
                .map(drop)
                .map_err(|_| failed("it has failed before")),
            Some((Ending::Ready, (instance, _))) => {
                self.sealed.call_once(|| Arc::new(instance));
                Ok(())
            }
            Some((Ending::Io(request), (instance, mut relay))) => {
                if let Starter::Function(_, function) = starter {
                    relay.admit(request, function, &instance);
                }
                *starting = Some((instance, relay));
                Err(Halt::paused(Status::Again, 0))
            }
            Some((Ending::Killed(cause), _)) => Err(failed(cause)),
            Some((Ending::Finished(outcome), (instance, _))) => {
                if let Starter::Zygote { log } = starter {
                    copy_log(&instance, outcome, log)?;
                }
                Err(failed("it ended before its ready point"))
            }
        }
    }
}

/// Copies the end of the log and of the cause of failure, as far as `output` has room.
fn copy_log(instance: &Instance, outcome: Outcome, output: &mut GuestBuffer) -> Result<(), Halt> {
    let room = output.remaining().min(MAX_ANSWER) / 2;
    for span in [outcome.log, outcome.output] {
        let length = span.length.min(room);
        let end = Span {
            address: span.address.saturating_add(span.length - length),
            length,
        };
        let mut text = vec![0; length as usize];
        if instance.reader(end).read(&mut text).is_ok() {
            output.write_answer(&text)?;
        }
    }
    Ok(())
}
