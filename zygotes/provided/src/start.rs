//! Decides whether the `bootstrap` starts before the snapshot or in each request, and says which.
//!
//! Only the provider's word moves the start ahead. That a runtime speaks the restore protocol is no
//! sign that it reseeds, as AWS's clients for Python and Rust speak it and do not. Nor could the
//! LibOS tell: Go seeds from `AT_RANDOM`, and bash and Rust's `fastrand` from the clock.

use std::fs;
use std::io;

use crate::description::Description;
use crate::event::Event;
use crate::exchange::{Answer, Exchange, Item};
use crate::failure::Failure;
use crate::runtime::{Awaits, Runtime};

const NO_WARM_UP: &str = "the bootstrap speaks the restore protocol, so it takes no event before \
    the snapshot. Move the `warmup` of wallet.toml into a hook that runs before the snapshot";

pub enum Start {
    /// The snapshot holds the `bootstrap`, which waits for this.
    Ahead(Awaits),
    NotVouchedFor,
    /// It was vouched for, but has tried to reach this.
    NeedsNetwork(String),
}

impl Start {
    /// Only a reply is encrypted, so a failure of the start waits for a request.
    pub fn before_snapshot(
        runtime: &mut Runtime,
        function: &Description,
        exchange: &mut Exchange,
    ) -> io::Result<Result<Self, Failure>> {
        if !function.is_vouched_for() {
            return Ok(Ok(Self::NotVouchedFor));
        }
        let reached = fs::read_to_string("/dev/wallet/reached")?;
        if !reached.is_empty() {
            return Ok(Ok(Self::NeedsNetwork(reached)));
        }
        // The LibOS now starts this program again if anything tries the network.
        fs::write("/dev/wallet/snapshot", "w")?;
        Ok(match (runtime.start(), function.warmup.first()) {
            (Ok(Awaits::Restore), Some(_)) => Err(Failure::own(NO_WARM_UP).at_start()),
            (Ok(Awaits::Event), Some(event)) => {
                exchange.rehearse()?;
                let answer = runtime.invoke(&Event::json(event.get().into()), &exchange.context()?);
                exchange.end(&answer)?;
                answer.map(|_| Self::Ahead(Awaits::Event)).map_err(|it| {
                    let cause =
                        format!("the `warmup` request of wallet.toml failed:\n{}", it.cause);
                    Failure::own(cause).at_start()
                })
            }
            (awaits, _) => awaits.map(Self::Ahead),
        })
    }

    /// The answer to a trial, for which the `bootstrap` starts if it has not.
    pub fn report(&self, runtime: &mut Runtime, function: &Description) -> Answer {
        let mut notices = vec![self.notice()];
        match runtime.start() {
            Err(failure) if function.secrets.is_some() => notices.push(format!(
                "the bootstrap did not start in this trial, in which a secret's handle stands for \
                 nothing, so it may yet start in a request: {}",
                failure.cause
            )),
            outcome => drop(outcome?),
        }
        let report = std::collections::BTreeMap::from([("notices", notices)]);
        minicbor::to_vec(report)
            .map(Item::Cbor)
            .map_err(Failure::own)
    }

    fn notice(&self) -> String {
        match self {
            Self::Ahead(Awaits::Event) => "the snapshot is taken after the bootstrap's start, as \
                `snapshot_safe` allows. All requests share its seeds and whatever it has drawn"
                .into(),
            Self::Ahead(Awaits::Restore) => {
                "the snapshot is taken after the bootstrap's start, as \
                `snapshot_safe` allows. All requests share the seeds that its after-restore hooks \
                do not renew"
                    .into()
            }
            Self::NotVouchedFor => "each request starts the bootstrap anew, since Wallet cannot \
                reseed its runtime. If all requests may share what its start has made, add \
                \"bootstrap\" to the function's `snapshot_safe` in wallet.toml"
                .into(),
            Self::NeedsNetwork(host) => format!(
                "the bootstrap reaches {host} as it starts, and no snapshot may hold data from the \
                 network. So each request starts it anew, without a warm-up"
            ),
        }
    }
}
