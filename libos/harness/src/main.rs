//! Runs a zygote image as an ordinary Linux process, by playing the gate for its LibOS.
//!
//! This is an aid for testing and debugging the LibOS and the bootstraps. It isolates, measures
//! and encrypts nothing, and Wallet never runs a function this way.

mod costs;
mod gate;
mod relay;
mod spaces;

use std::error::Error;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::ExitCode;

use elf::abi::PT_LOAD;
use elf::{ElfBytes, endian::LittleEndian};
use wallet_abi::PAGE_SIZE;
use wallet_abi::image::{CHUNK_SIZE, DIGEST_SIZE, Header, IMAGE_MAGIC};
use wallet_abi::pal::{self, prot};
use zerocopy::{FromZeros, IntoBytes};

use spaces::Spaces;

const USAGE: &str = "\
usage: wallet-libos-harness [OPTION]... IMAGE FUNCTION_ARCHIVE INPUT...

Serves each INPUT (a file of CBOR) from a fresh copy of the function snapshot. Results go to
stdout as CBOR; logs and failures go to stderr. Files joined by commas are the inputs of one
request, as after a fan-out.

  --caller WHO name that caller in each request
  --costs      count the system calls, pages and instructions of the import and of each request
  --keep-state serve all requests from one copy
  --keys DIR   answer with its files storage, state-0 and so on when the function asks for keys
  --libos ELF  run this LibOS in place of the image's
  --port PORT  let the function reach this loopback port, as that of the host harness.test
  --public     print only the part of a failure that is meant for the caller, and no log
  --storage S  let the function reach a storage service at the Unix socket S
  --trace      print each system call of the program
  --trial      have each request report on the import, as one of `wallet deploy` does";

fn main() -> ExitCode {
    let Err(error) = run();
    eprintln!("{error}");
    ExitCode::from(2)
}

fn run() -> Result<std::convert::Infallible, Box<dyn Error>> {
    let read = |path: &str| fs::read(path).map_err(|error| format!("{path}: {error}"));
    let mut arguments = std::env::args().skip(1).peekable();
    let (mut trace, mut libos) = (false, None);
    let (mut costs, mut keep_state) = (None, false);
    let (mut context, mut public) = (pal::Context::default(), false);
    let mut relay = relay::Relay::default();
    while let Some(option) = arguments.next_if(|argument| argument.starts_with('-')) {
        match option.as_str() {
            "--port" => relay.ports.push(arguments.next().ok_or(USAGE)?.parse()?),
            "--keys" => relay.keys = Some(arguments.next().ok_or(USAGE)?.into()),
            "--storage" => relay.storage = Some(arguments.next().ok_or(USAGE)?.into()),
            "--caller" => {
                let name = arguments.next().ok_or(USAGE)?;
                let room = context.caller.get_mut(..name.len()).ok_or(USAGE)?;
                room.copy_from_slice(name.as_bytes());
            }
            "--public" => public = true,
            "--trial" => context.trial = 1,
            "--costs" => costs = Some(costs::Costs::default()),
            "--keep-state" => keep_state = true,
            "--trace" => trace = true,
            "--libos" => libos = Some(read(&arguments.next().ok_or(USAGE)?)?),
            _ => return Err(USAGE.into()),
        }
    }
    let path = arguments.next().ok_or(USAGE)?;
    let image = File::open(&path).map_err(|error| format!("{path}: {error}"))?;
    let function = read(&arguments.next().ok_or(USAGE)?)?;
    let requests = arguments
        .map(|paths| paths.split(',').map(read).collect())
        .collect::<Result<_, _>>()?;

    let mut header = Header::new_zeroed();
    if image.read_exact_at(header.as_mut_bytes(), 0).is_err() || header.magic != IMAGE_MAGIC {
        return Err(format!("{path} is not a zygote image").into());
    }
    if costs.is_some() {
        // Or the pages of a new image would count as written.
        image.sync_data()?;
    }
    let manifest = size_of::<Header>() + header.chunks as usize * DIGEST_SIZE;
    let spaces = Spaces::new(image, (manifest as u64).next_multiple_of(CHUNK_SIZE));
    for segment in header.segments.iter().filter(|segment| segment.length != 0) {
        spaces.map(
            segment.address,
            segment.length,
            segment.protection,
            segment.offset,
        );
    }
    if let Some(libos) = libos {
        replace_libos(&spaces, &libos)?;
    }
    gate::Gate {
        spaces,
        function: Some(function),
        requests,
        context,
        public,
        keep_state,
        costs,
        relay,
        serving: false,
        trace,
    }
    .start()
}

fn replace_libos(spaces: &Spaces, libos: &[u8]) -> Result<(), Box<dyn Error>> {
    let parse = |error: elf::ParseError| format!("the LibOS: {error}");
    let elf = ElfBytes::<LittleEndian>::minimal_parse(libos).map_err(parse)?;
    spaces::unmap(pal::COMMON_BASE, pal::EVENT_ADDRESS - pal::COMMON_BASE);
    for segment in elf
        .segments()
        .into_iter()
        .flatten()
        .filter(|segment| segment.p_type == PT_LOAD)
    {
        spaces.place(
            segment.p_vaddr,
            segment.p_memsz,
            elf.segment_data(&segment).map_err(parse)?,
        );
        if segment.p_flags & elf::abi::PF_X != 0 {
            let length = segment.p_memsz.next_multiple_of(PAGE_SIZE);
            spaces::protect(segment.p_vaddr, length, prot::READ | prot::EXECUTE);
        }
    }
    Ok(())
}
