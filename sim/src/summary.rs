//! Reduces one replay to its distributions of delay and slowdown.

use serde::Serialize;

use crate::cluster::Outcome;
use crate::trace::{Microseconds, Trace, to_seconds};

/// The traces' resolution. They round many durations to 0, whose slowdown would be infinite.
const SHORTEST: Microseconds = 1000;
const STEPS: usize = 1000;

#[derive(Serialize)]
pub struct Summary {
    /// Cold, lukewarm and warm.
    starts: [u64; 3],
    queued: u64,
    /// In seconds, over invocations.
    delay: Distribution,
    /// Over functions.
    slowdown: Distribution,
}

#[derive(Serialize)]
struct Distribution {
    mean: f64,
    /// By nearest rank, at 0, 0.1, ... 100 percent.
    quantiles: Vec<f64>,
}

impl Distribution {
    fn of(mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let at = |step: usize| values[(values.len() * step).div_ceil(STEPS).saturating_sub(1)];
        Self {
            mean: values.iter().sum::<f64>() / values.len() as f64,
            quantiles: (0..=STEPS).map(at).collect(),
        }
    }
}

pub fn summarise(trace: &Trace, outcome: Outcome) -> Summary {
    // A function's slowdown is the geometric mean of those of its invocations.
    let mut logarithms = vec![(0.0, 0_u32); trace.app_of.len()];
    for (invocation, &delay) in trace.invocations.iter().zip(&outcome.delays) {
        let (sum, count) = &mut logarithms[invocation.function as usize];
        *sum += (delay as f64 / invocation.duration.max(SHORTEST) as f64).ln_1p();
        *count += 1;
    }
    let invoked = logarithms.into_iter().filter(|&(_, count)| count > 0);
    let slowdowns = invoked.map(|(sum, count)| (sum / f64::from(count)).exp());
    Summary {
        starts: outcome.starts,
        queued: outcome.queued,
        delay: Distribution::of(outcome.delays.into_iter().map(to_seconds).collect()),
        slowdown: Distribution::of(slowdowns.collect()),
    }
}
