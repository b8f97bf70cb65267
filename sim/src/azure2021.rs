//! The Azure Functions 2021 format: a row for each invocation, with its end and its duration.

use anyhow::Result;
use fastrand::Rng;

use crate::table::Table;
use crate::trace::{
    Invocation, MAX_DURATION_SECONDS, MINUTE, Microseconds, Names, Scale, Trace, from_seconds,
};

pub const COLUMNS: &[&str] = &["app", "func", "end_timestamp", "duration"];
/// Enough for Unix time in seconds, and too little for it in milliseconds.
const MAX_TIMESTAMP: f64 = 1e10;

pub fn read(table: Table, scale: &Scale) -> Result<Trace> {
    let (names, mut invocations) = read_sample(table, scale)?;
    let sample = invocations.len();
    invocations.reserve_exact(scale.check(names.app_of.len(), sample as u64)? - sample);

    // Each repeat of an app is rotated in time as a whole, which keeps its bursts.
    let period = 1 + invocations
        .iter()
        .map(|each| each.arrival)
        .max()
        .unwrap_or(0);
    let mut rng = Rng::with_seed(scale.seed);
    for repeat in 1..scale.copies * scale.load {
        let shifts: Vec<_> = (0..names.apps()).map(|_| rng.u64(..period)).collect();
        for index in 0..sample {
            let mut invocation = invocations[index];
            let shift = shifts[names.app_of[invocation.function as usize] as usize];
            invocation.arrival = (invocation.arrival + shift) % period;
            invocation.function = names.in_copy(invocation.function, repeat / scale.load);
            invocations.push(invocation);
        }
    }
    Trace::new("azure-2021", invocations, &names, scale, 0)
}

/// The invocations in the minutes asked for, with the first arrival at time 0.
fn read_sample(mut table: Table, scale: &Scale) -> Result<(Names, Vec<Invocation>)> {
    let [app, function, end, duration] = [0, 1, 2, 3].map(|index| table.column(COLUMNS[index]));
    let (app, function, end, duration) = (app?, function?, end?, duration?);
    let window = scale
        .minutes
        .map_or(Microseconds::MAX, |most| u64::from(most) * MINUTE);

    let (mut names, mut invocations) = (Names::default(), Vec::new());
    let mut first = Microseconds::MAX;
    while table.advance()? {
        let function = names.add(table.name(app)?, table.name(function)?);
        let end = from_seconds(table.number(end, MAX_TIMESTAMP)?);
        let duration = from_seconds(table.number(duration, MAX_DURATION_SECONDS)?);
        // An invocation may have begun before the trace's time 0.
        let arrival = from_seconds(MAX_DURATION_SECONDS) + end - duration;
        first = first.min(arrival);
        if arrival - first < window {
            invocations.push(Invocation {
                arrival,
                duration,
                function,
            });
        }
        scale.check(names.app_of.len(), invocations.len() as u64)?;
    }
    invocations.retain_mut(|invocation| {
        invocation.arrival -= first;
        invocation.arrival < window
    });
    Ok((names, invocations))
}
