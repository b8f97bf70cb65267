//! The Azure Functions 2019 format: invocations per minute, and percentiles of the durations.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;

use crate::table::Table;
use crate::trace::{
    Invocation, MAX_DURATION_SECONDS, MINUTE, Microseconds, Names, Scale, Trace, from_seconds,
};

pub const COLUMNS: &[&str] = &["HashApp", "HashFunction"];
const PERCENTILES: [u8; 7] = [0, 1, 25, 50, 75, 99, 100];

/// A function's duration in milliseconds at each of `PERCENTILES`.
struct Durations([f64; PERCENTILES.len()]);

impl Durations {
    /// Uniform between two neighbouring percentiles.
    fn draw(&self, rng: &mut Rng) -> Microseconds {
        let rank = rng.f64() * 100.0;
        let upper = PERCENTILES.partition_point(|&each| f64::from(each) <= rank);
        let (from, to) = (
            f64::from(PERCENTILES[upper - 1]),
            f64::from(PERCENTILES[upper]),
        );
        let (least, most) = (self.0[upper - 1], self.0[upper]);
        from_seconds((least + (most - least) * (rank - from) / (to - from)) / 1e3)
    }
}

pub fn read(mut table: Table, durations: Option<&Path>, scale: &Scale) -> Result<Trace> {
    let (app, function) = (table.column(COLUMNS[0])?, table.column(COLUMNS[1])?);
    let mut minutes = minute_columns(&table)?;
    minutes.truncate(scale.minutes.map_or(usize::MAX, |most| most as usize));
    let file = durations.with_context(|| {
        let path = table.path().display();
        format!("{path} has no durations.csv beside it: name that file with --durations")
    })?;
    let (names, durations) = read_durations(file, scale)?;

    let (mut counts, mut total, mut left_out) = (Vec::new(), 0, 0);
    while table.advance()? {
        let known = names.find(table.name(app)?, table.name(function)?);
        for (minute, &column) in (0..).zip(&minutes) {
            match (known, u64::from(table.count(column)?)) {
                (_, 0) => {}
                (None, count) => left_out += count,
                (Some(function), count) => {
                    counts.push((function, minute * MINUTE, count));
                    total += count;
                }
            }
        }
        scale.check(durations.len(), total)?;
    }
    ensure!(
        total > 0 || left_out == 0,
        "{} has none of the functions that are invoked",
        file.display()
    );

    let mut rng = Rng::with_seed(scale.seed);
    let mut invocations = Vec::with_capacity(scale.check(durations.len(), total)?);
    for copy in 0..scale.copies {
        for &(function, minute, count) in &counts {
            invocations.extend((0..count * u64::from(scale.load)).map(|_| Invocation {
                arrival: minute + rng.u64(..MINUTE),
                duration: durations[function as usize].draw(&mut rng),
                function: names.in_copy(function, copy),
            }));
        }
    }
    Trace::new("azure-2019", invocations, &names, scale, left_out)
}

/// The columns that have a number for a name, in the order of those numbers.
fn minute_columns(table: &Table) -> Result<Vec<usize>> {
    let numbered = |(column, name): (usize, &String)| Some((name.parse::<u32>().ok()?, column));
    let mut minutes: Vec<_> = table
        .header
        .iter()
        .enumerate()
        .filter_map(numbered)
        .collect();
    minutes.sort_unstable();
    ensure!(
        !minutes.is_empty(),
        table.mistake("no column is named for a minute: give the file of invocations")
    );
    if let Some(pair) = minutes.windows(2).find(|pair| pair[1].0 - pair[0].0 != 1) {
        bail!(table.mistake(format_args!("minute {} follows {}", pair[1].0, pair[0].0)));
    }
    Ok(minutes.into_iter().map(|(_, column)| column).collect())
}

/// If a function has several rows, the first counts.
fn read_durations(file: &Path, scale: &Scale) -> Result<(Names, Vec<Durations>)> {
    let mut table = Table::open(file, &[COLUMNS])?;
    let (app, function) = (table.column(COLUMNS[0])?, table.column(COLUMNS[1])?);
    let columns = PERCENTILES
        .iter()
        .map(|rank| table.column(&format!("percentile_Average_{rank}")));
    let columns = columns.collect::<Result<Vec<_>>>()?;

    let (mut names, mut all) = (Names::default(), Vec::new());
    while table.advance()? {
        let mut durations = Durations(Default::default());
        for (duration, &column) in durations.0.iter_mut().zip(&columns) {
            *duration = table.usually_whole(column, MAX_DURATION_SECONDS * 1e3)?;
        }
        ensure!(
            durations.0.is_sorted(),
            table.mistake("a percentile is below the one before it")
        );
        if names.add(table.name(app)?, table.name(function)?) as usize == all.len() {
            all.push(durations);
        }
        scale.check(all.len(), 0)?;
    }
    Ok((names, all))
}
