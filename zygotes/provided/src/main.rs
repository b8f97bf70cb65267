//! The first process of a zygote whose function brings its own runtime, a `bootstrap`.
//!
//! It turns each request into a round of Lambda's Runtime API, as `docs/custom-runtimes.md`
//! describes. From the outside in: `exchange` talks to the LibOS, `event` and `reply` convert
//! values, `runtime` runs the `bootstrap`, and `api` and `server` answer its calls.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(test),
    deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)
)]

mod api;
mod description;
mod environment;
mod event;
mod exchange;
mod failure;
mod reply;
mod runtime;
mod server;
mod start;

use std::error::Error;
use std::fs::File;

use description::Description;
use event::Event;
use exchange::{Exchange, Request};
use runtime::Runtime;
use server::Server;
use start::Start;

/// How deep an event or a result may be nested.
const MAX_DEPTH: usize = 200;
/// How many digits an integer may have. The time to convert one grows with their square.
const MAX_DIGITS: usize = 4300;

fn main() -> Result<(), Box<dyn Error>> {
    let mut exchange = Exchange::open()?;
    let server = Server::listen()?;
    File::open("/dev/wallet/function")?;

    std::env::set_current_dir("/function")?;
    let description = Description::read()?;
    let mut runtime = Runtime::new(server, &description, environment::of(&description)?);
    let start = Start::before_snapshot(&mut runtime, &description, &mut exchange)?;
    // Only a function that keeps its state comes round again.
    loop {
        let answer = match (exchange.receive()?, &start) {
            (_, Err(failure)) => Err(failure.clone()),
            (Request::Trial, Ok(start)) => start.report(&mut runtime, &description),
            (Request::Call(inputs, context), Ok(_)) => {
                Event::of(inputs).and_then(|event| runtime.invoke(&event, &context))
            }
        };
        exchange.end(&answer)?;
    }
}
