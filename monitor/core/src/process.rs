//! What a handle stands for, and the life of zygotes and function snapshots.

use alloc::sync::Arc;
use alloc::vec;

use spin::{Mutex, MutexGuard, Once};
use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Clock, MAX_ANSWER, Status};
use wallet_abi::pal::{FUNCTION_ADDRESS, Outcome, Span};
use wallet_protocol::{Function, Protocol, Source};

use crate::answer::Halt;
use crate::buffer::GuestBuffer;
use crate::image::Image;
use crate::instance::{Deadline, Ending, Instance, Turn};
use crate::trustlet::Trustlet;

pub struct Process {
    pub image: Arc<Image>,
    pub role: Role,
}

pub enum Role {
    Zygote(Snapshot),
    Function(Snapshot, Arc<Function>),
    Trustlet(Trustlet),
}

/// Takes the lock of a process, which only one vCPU may run.
pub fn claim<T>(lock: &Mutex<T>) -> Result<MutexGuard<'_, T>, Halt> {
    lock.try_lock().ok_or(Halt::error(
        Status::Busy,
        "the handle is in use on another vCPU",
    ))
}

impl Process {
    pub fn zygote(image: Image) -> Result<Self, Halt> {
        let image = Arc::new(image);
        Ok(Self {
            role: Role::Zygote(Snapshot::new(Instance::zygote(&image)?, None)),
            image,
        })
    }

    /// A child of this zygote that holds the function in `bundle`, if its policy allows that.
    pub fn new_function(
        &self,
        protocol: &Protocol,
        bundle: &mut GuestBuffer,
        clock: Clock,
    ) -> Result<Self, Halt> {
        let Role::Zygote(zygote) = &self.role else {
            return Err(Halt::invalid("the handle is not a zygote"));
        };
        // The limit is known only once the bundle is open. None of it has run by then.
        let mut instance = zygote.sealed()?.child(u64::MAX);
        let function = instance.receive(FUNCTION_ADDRESS, bundle.remaining(), |archive| {
            protocol.open_bundle(&self.image.measurement, bundle, archive)
        })?;
        instance.set_limit(function.limits.memory_bytes / PAGE_SIZE);
        let deadline = Deadline::after(clock, function.limits.deadline_ms);
        let role = Role::Function(Snapshot::new(instance, Some(deadline)), Arc::new(function));
        Ok(Self {
            image: self.image.clone(),
            role,
        })
    }

    pub fn new_trustlet(&self) -> Result<Self, Halt> {
        let Role::Function(snapshot, function) = &self.role else {
            return Err(Halt::invalid("the handle is not a function snapshot"));
        };
        let role = Role::Trustlet(Trustlet::new(snapshot.sealed()?.clone(), function.clone()));
        Ok(Self {
            image: self.image.clone(),
            role,
        })
    }

    pub fn function(&self) -> Option<&Function> {
        match &self.role {
            Role::Zygote(_) => None,
            Role::Function(_, function) => Some(function),
            Role::Trustlet(trustlet) => Some(&trustlet.function),
        }
    }

    pub fn trustlet(&self) -> Result<&Trustlet, Halt> {
        match &self.role {
            Role::Trustlet(trustlet) => Ok(trustlet),
            _ => Err(Halt::invalid("the handle is not a trustlet")),
        }
    }

    pub fn run(
        &self,
        protocol: &Protocol,
        turn: Turn,
        input: &mut GuestBuffer,
        output: &mut GuestBuffer,
    ) -> Result<(), Halt> {
        match &self.role {
            // A zygote is public, so the guest may read its log. It must not depend on the guest,
            // so it gets neither the guest's time nor its choice of time slice.
            Role::Zygote(zygote) => zygote.run(
                Turn {
                    clock: Clock::default(),
                    slice_us: 0,
                    ..turn
                },
                Some(output),
            ),
            Role::Function(snapshot, _) => snapshot.run(turn, None),
            Role::Trustlet(trustlet) => trustlet.run(protocol, turn, input, output),
        }
    }
}

/// A process that runs to its ready point, and is then sealed for good.
pub struct Snapshot {
    starting: Mutex<Option<Instance>>,
    deadline: Option<Deadline>,
    sealed: Once<Arc<Instance>>,
}

impl Snapshot {
    fn new(instance: Instance, deadline: Option<Deadline>) -> Self {
        Self {
            starting: Mutex::new(Some(instance)),
            deadline,
            sealed: Once::new(),
        }
    }

    fn sealed(&self) -> Result<&Arc<Instance>, Halt> {
        self.sealed
            .get()
            .ok_or(Halt::invalid("the handle has not reached its ready point"))
    }

    fn run(&self, turn: Turn, log: Option<&mut GuestBuffer>) -> Result<(), Halt> {
        let failed = |cause| Halt::error(Status::Failed, cause);
        let mut starting = claim(&self.starting)?;
        let ending = starting
            .as_mut()
            .map(|instance| instance.run(turn, self.deadline));
        match ending.transpose()?.zip(starting.take()) {
            None => self
                .sealed()
                .map(drop)
                .map_err(|_| failed("it has failed before")),
            Some((Ending::Ready, instance)) => {
                self.sealed.call_once(|| Arc::new(instance));
                Ok(())
            }
            Some((Ending::Io(_), instance)) => {
                *starting = Some(instance);
                Err(Halt::paused(Status::Again, 0))
            }
            Some((Ending::Killed(cause), _)) => Err(failed(cause)),
            Some((Ending::Finished(outcome), instance)) => {
                log.map_or(Ok(()), |log| copy_log(&instance, outcome, log))?;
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
