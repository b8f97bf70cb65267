//! Replays a trace on simulated clusters: `wallet-sim JOB TRACE [DURATIONS]`.
//!
//! `wallet simulate` writes the job as JSON and presents the JSON that this prints.

#![forbid(unsafe_code)]

mod azure2019;
mod azure2021;
mod cluster;
mod summary;
mod table;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::table::Table;

#[derive(Deserialize)]
struct Job {
    scale: trace::Scale,
    clusters: Vec<cluster::Settings>,
}

#[derive(Serialize)]
struct Answer {
    trace: trace::Facts,
    runs: Vec<summary::Summary>,
}

fn run() -> Result<()> {
    const USAGE: &str = "this program is run by `wallet simulate`";
    let mut arguments = std::env::args_os().skip(1);
    let job: Job = serde_json::from_slice(arguments.next().context(USAGE)?.as_encoded_bytes())?;
    let file = PathBuf::from(arguments.next().context(USAGE)?);
    let durations = arguments.next().map(PathBuf::from);

    let table = Table::open(&file, &[azure2019::COLUMNS, azure2021::COLUMNS])?;
    let trace = if table.has(azure2021::COLUMNS) {
        azure2021::read(table, &job.scale)
    } else {
        azure2019::read(table, durations.as_deref(), &job.scale)
    }?;
    let runs = job
        .clusters
        .iter()
        .map(|settings| summary::summarise(&trace, cluster::replay(&trace, settings)))
        .collect();
    let trace = trace.facts();
    println!("{}", serde_json::to_string(&Answer { trace, runs })?);
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}
