//! A request on its way through its stages, from being opened to being answered.
//!
//! A call of one function is a chain of one stage. The stages run one at a time, in the policy's
//! order, and the guest has no say in which comes next or what it takes.

use alloc::sync::Arc;
use alloc::vec::Vec;

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Clock, Status};
use wallet_abi::pal::{Context, MAX_PUBLIC, Outcome, Span};
use wallet_paging::Fault;
use wallet_protocol::{Entry, Error, Part, PendingReply, Protocol, Source, Status as Verdict};

use crate::answer::Halt;
use crate::buffer::{GuestBuffer, Joined};
use crate::instance::{Deadline, Turn};
use crate::platform::{Random, require_heap};
use crate::pool::frames_for;
use crate::process::Template;
use crate::spares::{Condition, Spare, Spares};
use crate::stage::{End, Stage};
use crate::usage::Seat;
use crate::values::Values;

/// A stage that owns more frames than this is freed before the next starts, not after the reply.
const LARGE_STAGE: u64 = (64 << 20) / PAGE_SIZE;
const AGAIN: Halt = Halt::paused(Status::Again, 0);
/// Handovers in one call, whatever the time stamp counter says.
const MOST_HANDOVERS: usize = 64;

pub struct Request {
    pending: PendingReply,
    /// The caller's, over all stages.
    timeout: Deadline,
    /// From this vCPU's time stamp counter to the guest's.
    tsc_offset: u64,
    values: Values,
    /// How many stages have passed on their output.
    position: usize,
    /// The stage at that position, once it has started.
    stage: Option<Stage>,
    /// Why the chain cannot go on to another node.
    stuck: Option<&'static str>,
    used: Vec<Spare>,
    _seat: Seat,
}

/// What a step of a request works with.
pub struct Step<'a, 'b> {
    /// The trustlet's own snapshot, then its links.
    pub links: &'a [Arc<Template>],
    pub spares: &'a mut Spares,
    pub protocol: &'a Protocol,
    pub turn: Turn<'a>,
    pub input: &'a mut GuestBuffer<'b>,
    pub output: &'a mut GuestBuffer<'b>,
}

impl Request {
    /// Opens the message in the step's input. After an error it has not been taken.
    pub fn open(own: &Template, step: &mut Step) -> Result<Self, Halt> {
        let length = step.input.remaining();
        let seat = own.usage.admit(frames_for(length))?;
        let mut values = Values::new(own.pool(), own.usage.charge());
        let pending = values.receive(length, |values| {
            let offered = |function: &_| step.links.iter().any(|link| link.function == *function);
            step.protocol
                .open_request(offered, now_ms(step), step.input, values)
        })?;
        Ok(Self {
            timeout: Deadline::after(step.turn.clock, pending.timeout_ms().unwrap_or(u64::MAX)),
            tsc_offset: 0,
            position: pending.first(),
            pending,
            values,
            stage: None,
            stuck: None,
            used: Vec::new(),
            _seat: seat,
        })
    }

    /// Goes on for at most one time slice. Success means that the answer is in the step's output.
    pub fn advance(&mut self, step: &mut Step) -> Result<(), Halt> {
        let (turn, start_tsc) = (step.turn, step.turn.platform.tsc());
        self.tsc_offset = turn.clock.tsc.wrapping_sub(start_tsc);
        let mut outcome = self.proceed(step);
        for _ in 0..MOST_HANDOVERS {
            let at_once = outcome.is_err_and(|halt| halt.at_once);
            let Some(rest) = at_once.then(|| turn.rest(start_tsc)).flatten() else {
                break;
            };
            step.turn = rest;
            outcome = self.proceed(step);
        }
        outcome.map_err(|halt| Halt {
            stage: self.position as u32,
            link: self.stage.as_ref().map_or(0, Stage::active_link) as u32,
            ..halt
        })
    }

    /// Leaves its instances to `spares`, and says whether one keeps its state. Only a request
    /// that was `answered` can.
    pub fn retire(mut self, answered: bool, spares: &mut Spares) -> bool {
        let mut condition = Condition::Dirty;
        if let Some(mut stage) = self.stage {
            if answered
                && let [only] = self.pending.stages()
                && only.function.keep_state
                && let Some(Ok(_)) = stage.end
                && stage.instance.awaits_inputs()
            {
                condition = self.pending.channel().map_or(condition, Condition::Kept);
            }
            if let Some(mut io) = stage.dismiss_io() {
                // No rollback follows a request that keeps its state.
                if condition != Condition::Dirty {
                    io.clean();
                }
                self.used.push(io);
            }
            self.used.push(Spare {
                link: stage.link,
                instance: stage.instance,
                condition,
            });
        }
        spares.put(self.used);
        condition != Condition::Dirty
    }

    fn proceed(&mut self, step: &mut Step) -> Result<(), Halt> {
        let planned = self.pending.stages().get(self.position);
        let function = &planned.ok_or(Error::Internal)?.function;
        let stage = match &mut self.stage {
            Some(stage) => stage,
            None => match step.links.iter().position(|it| it.function == *function) {
                Some(link) => {
                    let stage = self.start(link, step)?;
                    self.stage.insert(stage)
                }
                None => return self.hand_on(step),
            },
        };
        let function = &step.links.get(stage.link).ok_or(Error::Internal)?.function;
        let end = stage.run(function, &mut self.pending, step)?;
        match end {
            Ok(outcome)
                if outcome.failed == 0 && self.position + 1 < self.pending.stages().len() =>
            {
                if outcome.output.length > function.limits.object_bytes {
                    stage.end = Some(Err("its output is over the policy's limit for an object"));
                } else {
                    self.pass_on(outcome)?;
                }
                Err(Halt::HANDOVER)
            }
            Ok(outcome)
                if outcome.failed == 0 && outcome.output.length > self.pending.most(function) =>
            {
                stage.end = Some(Err("its output is over the policy's limit"));
                Err(Halt::HANDOVER)
            }
            _ => self.reply(self.position + 1, end, step),
        }
    }

    /// Makes the next stage's instance, and gives it its inputs.
    fn start(&mut self, link: usize, step: &mut Step) -> Result<Stage, Halt> {
        require_heap(step.turn.platform)?;
        let template = step.links.get(link).ok_or(Error::Internal)?;
        let planned = self.pending.stages().get(self.position);
        let (taken, next) = (planned.ok_or(Error::Internal)?.inputs, self.position + 1);
        let wanted_again = |value| self.pending.live_values(next).any(|live| live == value);
        let inputs = taken.iter().map(|value| (value, wanted_again(value)));
        let frames = self.values.frames_to_deliver(inputs.clone());
        let mut loan = template.pool().lend(frames)?;

        let spare = step.spares.take(link, self.pending.channel());
        let mut instance = spare.unwrap_or_else(|| template.new_instance());
        let context = Context {
            trial: self.pending.is_trial().into(),
            request: self.pending.id(),
            caller: *self.pending.caller().padded(),
        };
        let delivered = self
            .values
            .deliver(inputs, context, &mut instance, &mut loan.frames);
        let mut stage = Stage::new(link, instance, self.deadline(template, step.turn.clock));
        stage.end = delivered.err().map(|_| Err(stage.instance.over_limit()));
        Ok(stage)
    }

    fn deadline(&self, template: &Template, clock: Clock) -> Deadline {
        let left_ms = self.timeout.left_ms(clock);
        Deadline::after(clock, left_ms.min(template.function.limits.deadline_ms))
    }

    /// Takes the output of the current stage, and moves on to the next.
    fn pass_on(&mut self, outcome: Outcome) -> Result<(), Halt> {
        let next = self.position + 1;
        if let Some(stage) = &mut self.stage
            && let Err(fault) = self.values.collect(next, outcome, &mut stage.instance)?
        {
            stage.end = Some(Err(match fault {
                Fault::OverLimit => stage.instance.over_limit(),
                _ => "its output could not be handed over",
            }));
        } else if let Some(mut stage) = self.stage.take() {
            self.position = next;
            let io = stage.dismiss_io();
            let both = io
                .into_iter()
                .chain([Spare::dirty(stage.link, stage.instance)]);
            (self.used).extend(both.filter(|spare| spare.instance.owned() <= LARGE_STAGE));
        }
        Ok(())
    }

    /// Seals what the remaining stages need, for a trustlet that has the next.
    fn hand_on(&mut self, step: &mut Step) -> Result<(), Halt> {
        if let Some(cause) = self.stuck {
            return self.reply(self.position, Err(cause), step);
        }
        let left_ms = self.timeout.left_ms(step.turn.clock);
        let spent = self
            .pending
            .timeout_ms()
            .unwrap_or(0)
            .saturating_sub(left_ms);
        self.pending.spend(spent);
        let (pending, next) = (&self.pending, self.position);
        let reader = |number| self.values.reader(Part::Value(number));
        let mut values: Vec<_> = pending
            .live_values(next)
            .map(reader)
            .collect::<Result<_, _>>()?;
        let mut logs = self.values.reader(Part::Logs)?;
        let lengths = values.iter().map(Source::remaining);
        let length = pending.intermediate_length(next, lengths, logs.remaining());
        // Asked first, since a record without its answer would be a gap in the journal.
        let sealed = match step.protocol.may_hand_on(pending).and(length) {
            Ok(length) => {
                self.record(Verdict::HandedOn, &[][..], logs.clone(), length, step)?;
                let (output, random) = (&mut *step.output, &mut Random(step.turn.platform));
                (step.protocol).seal_intermediate(
                    pending,
                    next,
                    &mut values,
                    &mut logs,
                    output,
                    random,
                )
            }
            Err(error) => Err(error),
        };
        match sealed {
            Err(error) if error != Error::Aborted => {
                self.stuck = Some(error.message());
                Err(AGAIN)
            }
            sealed => Ok(sealed?),
        }
    }

    /// Answers the caller, after `ran` stages of which the last came to `end`.
    fn reply(&self, ran: usize, end: End, step: &mut Step) -> Result<(), Halt> {
        let earlier = self.values.reader(Part::Logs)?;
        match end.map(|outcome| self.stage.as_ref().zip(Some(outcome))) {
            Ok(Some((stage, outcome))) => {
                let verdict = match outcome.failed {
                    0 => Verdict::Ok,
                    failed => Verdict::FunctionError {
                        public: (failed - 1).min(MAX_PUBLIC),
                    },
                };
                let read = |span: Span| stage.instance.reader(span);
                let logs = Joined(earlier, read(outcome.log));
                self.seal(ran, verdict, read(outcome.output), logs, step)
            }
            Ok(None) => Err(Error::Internal.into()),
            Err(cause) => self.seal(ran, Verdict::Killed, cause.as_bytes(), earlier, step),
        }
    }

    fn seal(
        &self,
        ran: usize,
        verdict: Verdict,
        mut value: impl Source + Clone,
        mut logs: impl Source + Clone,
        step: &mut Step,
    ) -> Result<(), Halt> {
        let pending = &self.pending;
        let length = pending.reply_length(verdict, ran, value.remaining(), logs.remaining())?;
        self.record(verdict, value.clone(), logs.clone(), length, step)?;
        let (output, random) = (&mut *step.output, &mut Random(step.turn.platform));
        Ok((step.protocol)
            .seal_reply(pending, verdict, ran, &mut value, &mut logs, output, random)?)
    }

    /// Writes the journal's record, once there is room for it and an answer of `length` bytes.
    fn record(
        &self,
        status: Verdict,
        mut value: impl Source,
        mut logs: impl Source,
        length: u64,
        step: &mut Step,
    ) -> Result<(), Halt> {
        let clock = Clock {
            tsc: step.turn.platform.tsc().wrapping_add(self.tsc_offset),
            ..step.turn.clock
        };
        let entry = Entry {
            status,
            time_ms: now_ms(step),
            duration_ms: self.timeout.elapsed_ms(clock),
        };
        let own = (self.pending).record_length(entry, value.remaining(), logs.remaining())?;
        // The guest comes back later with what is asked for, when the times may take more bytes.
        let fits = own + length <= step.output.remaining();
        (fits.then_some(())).ok_or(Halt::paused(Status::NeedBuffer, own + length + 16))?;
        step.output.record = own as u32;
        Ok(
            (step.protocol).seal_record(
                &self.pending,
                entry,
                &mut value,
                &mut logs,
                step.output,
            )?,
        )
    }
}

fn now_ms(step: &Step) -> u64 {
    step.turn.clock.unix_ns / 1_000_000
}
