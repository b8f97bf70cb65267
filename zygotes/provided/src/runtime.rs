//! Starts the function's `bootstrap`, and takes it through its start and through each event.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::api::{self, Message};
use crate::description::Description;
use crate::environment::Variables;
use crate::event::Event;
use crate::exchange::{Answer, Context};
use crate::failure::Failure;
use crate::server::{News, Peer, Server};

const PROGRAM: &str = "/function/bootstrap";
/// How long a runtime may work on after its answer, as one does that flushes its logs.
const AFTERMATH: Duration = Duration::from_secs(5);
/// A start is given up this long before the time limit, so that the failure can say why.
const MARGIN: Duration = Duration::from_millis(500);

/// A `bootstrap` that is running.
struct Process {
    child: Child,
    /// Readable once it has exited.
    exit: OwnedFd,
    /// Its call that waits for an event.
    next: Option<Peer>,
    /// Its call that waits for a snapshot to be restored.
    restore: Option<Peer>,
    is_restored: bool,
    has_asked: bool,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::own(format!("a call of the Runtime API failed: {error}"))
    }
}

pub struct Runtime<'a> {
    server: Server,
    function: &'a Description,
    variables: Variables,
    process: Option<Process>,
}

/// What a runtime waits for once it has started.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaits {
    Event,
    Restore,
}

impl<'a> Runtime<'a> {
    pub fn new(server: Server, function: &'a Description, variables: Variables) -> Self {
        Self {
            server,
            function,
            variables,
            process: None,
        }
    }

    /// Starts the `bootstrap` unless it is running, and serves it until it waits.
    pub fn start(&mut self) -> Result<Awaits, Failure> {
        self.start_by(Instant::now() + self.function.timeout())
    }

    /// Has the `bootstrap` answer `event`. After a crash, the next call starts it again.
    pub fn invoke(&mut self, event: &Event, context: &Context) -> Answer {
        let deadline = Instant::now() + self.function.timeout();
        while self.start_by(deadline)? == Awaits::Restore {
            self.restore();
        }
        let answer = self.run(event, context, deadline);
        if answer.is_ok() {
            self.settle(deadline);
        } else {
            self.stop()?;
        }
        answer?
    }

    fn start_by(&mut self, deadline: Instant) -> Result<Awaits, Failure> {
        if self.process.is_none() {
            self.process = Some(self.spawn().map_err(cannot_start)?);
        }
        let outcome = self.until_it_waits(deadline - MARGIN.min(self.function.timeout() / 10));
        if outcome.is_err() {
            self.stop()?;
        }
        outcome
    }

    fn spawn(&self) -> io::Result<Process> {
        let mut command = Command::new(PROGRAM);
        let variables = self.variables.iter().map(|(name, value)| (name, value));
        let child = command.envs(variables).process_group(0).spawn()?;
        Ok(Process {
            exit: pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?,
            child,
            next: None,
            restore: None,
            is_restored: false,
            has_asked: false,
        })
    }

    fn until_it_waits(&mut self, deadline: Instant) -> Result<Awaits, Failure> {
        loop {
            match &self.process {
                Some(Process { next: Some(_), .. }) => return Ok(Awaits::Event),
                Some(Process {
                    restore: Some(_), ..
                }) => return Ok(Awaits::Restore),
                _ => {}
            }
            let (peer, failure) = match self.hear(Some(deadline)).map_err(Failure::at_start)? {
                Heard::Waits => continue,
                Heard::Says(peer, Message::InitError(failure)) => (peer, failure.at_start()),
                Heard::Says(peer, Message::RestoreError(failure)) => (peer, failure),
                Heard::Says(peer, _) => {
                    self.out_of_turn(peer);
                    continue;
                }
                Heard::Nothing => return Err(never_asks(self.function.timeout())),
            };
            api::accept(&mut self.server, peer);
            return Err(failure);
        }
    }

    fn restore(&mut self) {
        if let Some(process) = &mut self.process
            && let Some(peer) = process.restore.take()
        {
            process.is_restored = true;
            self.server.reply(peer, "200 OK", &[], b"");
        }
    }

    /// The answer that the runtime gives, or the failure that has kept it from giving one.
    fn run(
        &mut self,
        event: &Event,
        context: &Context,
        deadline: Instant,
    ) -> Result<Answer, Failure> {
        loop {
            // As on Lambda, a runtime that asks again before it answers gets the same event.
            if let Some(peer) = self.process.as_mut().and_then(|it| it.next.take()) {
                let left = deadline.saturating_duration_since(Instant::now());
                api::deliver(
                    &mut self.server,
                    peer,
                    (event, context),
                    self.function,
                    left,
                );
            }
            match self.hear(None)? {
                Heard::Says(peer, Message::Answer(id, answer)) if id == context.id => {
                    api::accept(&mut self.server, peer);
                    return Ok(answer);
                }
                Heard::Says(peer, Message::Answer(id, _)) => {
                    let why =
                        format!("the bootstrap answers {id:.80?}, which is not the request's id");
                    api::refuse(
                        &mut self.server,
                        peer,
                        "400 Bad Request",
                        "InvalidRequestID",
                        &why,
                    );
                }
                Heard::Says(peer, _) => self.out_of_turn(peer),
                Heard::Waits | Heard::Nothing => {}
            }
        }
    }

    /// Lets the runtime go on until it asks for another event, but never at the cost of its answer.
    fn settle(&mut self, deadline: Instant) {
        let now = Instant::now();
        let end = now + AFTERMATH.min(deadline.saturating_duration_since(now) / 2);
        loop {
            match self.hear(Some(end)) {
                Ok(Heard::Waits) => return,
                Ok(Heard::Says(peer, _)) => self.out_of_turn(peer),
                Ok(Heard::Nothing) => {
                    eprintln!(
                        "[wallet: the bootstrap was still busy after its answer, and was ended]"
                    );
                    break;
                }
                Err(_) => break,
            }
        }
        _ = self.stop();
    }

    /// The runtime's next call. Its exit, or a call that cannot be read, is a failure.
    fn hear(&mut self, deadline: Option<Instant>) -> Result<Heard, Failure> {
        let process = (self.process.as_mut()).ok_or_else(|| Failure::own("no bootstrap runs"))?;
        loop {
            let call = match self.server.wait(process.exit.as_fd(), deadline)? {
                News::Call(call) => call,
                News::TimeIsUp => return Ok(Heard::Nothing),
                News::Watched => {
                    let status = process.child.wait()?;
                    let before = match process.has_asked {
                        true => "it answered",
                        false => "it asked for an event",
                    };
                    let cause = format!("the bootstrap ended before {before} ({status})");
                    return Err(Failure::new("Runtime.ExitError", cause));
                }
            };
            let is_new = !process.has_asked && !process.is_restored;
            let earlier = match api::read(call, &mut self.server, self.function) {
                Some((peer, Message::Next)) => {
                    process.has_asked = true;
                    process.next.replace(peer)
                }
                Some((peer, Message::RestoreNext)) if is_new => process.restore.replace(peer),
                Some((peer, message)) => return Ok(Heard::Says(peer, message)),
                None => continue,
            };
            if let Some(peer) = earlier {
                self.server.hang_up(peer);
            }
            return Ok(Heard::Waits);
        }
    }

    fn out_of_turn(&mut self, peer: Peer) {
        let why = "the bootstrap has made a call of the Runtime API out of turn";
        api::refuse(
            &mut self.server,
            peer,
            "403 Forbidden",
            "InvalidStateTransition",
            why,
        );
    }

    /// Ends the `bootstrap` and its children, so that none of them can take a later event.
    fn stop(&mut self) -> io::Result<()> {
        if let Some(mut process) = self.process.take() {
            // Nobody may be left of the group, and the `bootstrap` may have left it.
            _ = kill_process_group(Pid::from_child(&process.child), Signal::KILL);
            process.child.kill()?;
            process.child.wait()?;
        }
        self.server.reset()
    }
}

enum Heard {
    /// It now waits, for an event or for a restore.
    Waits,
    Says(Peer, Message),
    /// The deadline has come.
    Nothing,
}

fn cannot_start(error: io::Error) -> Failure {
    let hint = match error.kind() {
        ErrorKind::NotFound => {
            ". The zygote lacks the interpreter that it names, in its #! line or as its dynamic \
             loader: list that program's package under `debian` in wallet.toml"
        }
        _ => "",
    };
    Failure::own(format!("cannot start the bootstrap: {error}{hint}")).at_start()
}

fn never_asks(timeout: Duration) -> Failure {
    let cause = format!(
        "the bootstrap has not asked for an event within the function's `timeout` of {timeout:?}. \
         It must GET http://$AWS_LAMBDA_RUNTIME_API/2018-06-01/runtime/invocation/next"
    );
    Failure::own(cause).at_start()
}
