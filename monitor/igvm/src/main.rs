//! Packs the monitor, the gate and the guest's firmware into an IGVM file, and measures one.

#![forbid(unsafe_code)]

mod image;
mod ovmf;
mod pack;
mod page_tables;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use pico_args::Arguments;

const USAGE: &str = "\
usage: wallet-igvm pack --monitor ELF --ovmf OVMF.fd [--gate ELF] --output FILE
       wallet-igvm plain --ovmf OVMF.fd --output FILE
       wallet-igvm measure FILE";

enum Command {
    Pack {
        monitor: PathBuf,
        ovmf: PathBuf,
        gate: Option<PathBuf>,
        output: PathBuf,
    },
    Plain {
        ovmf: PathBuf,
        output: PathBuf,
    },
    Measure(PathBuf),
}

fn main() -> ExitCode {
    let Some(command) = parse(Arguments::from_env()) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("wallet-igvm: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn parse(mut arguments: Arguments) -> Option<Command> {
    let command = match arguments.subcommand().ok()??.as_str() {
        "pack" => Command::Pack {
            monitor: arguments.value_from_str("--monitor").ok()?,
            ovmf: arguments.value_from_str("--ovmf").ok()?,
            gate: arguments.opt_value_from_str("--gate").ok()?,
            output: arguments.value_from_str("--output").ok()?,
        },
        "plain" => Command::Plain {
            ovmf: arguments.value_from_str("--ovmf").ok()?,
            output: arguments.value_from_str("--output").ok()?,
        },
        "measure" => Command::Measure(arguments.free_from_str().ok()?),
        _ => return None,
    };
    arguments.finish().is_empty().then_some(command)
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Pack {
            monitor,
            ovmf,
            gate,
            output,
        } => {
            let gate = gate.as_deref().map(read).transpose()?;
            let file = pack::pack(&read(&monitor)?, gate.as_deref(), &read(&ovmf)?)?;
            write(&output, &file)
        }
        Command::Plain { ovmf, output } => write(&output, &pack::plain(&read(&ovmf)?)?),
        Command::Measure(file) => {
            println!("{}", hex::encode(pack::launch_digest(&read(&file)?)?));
            Ok(())
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
