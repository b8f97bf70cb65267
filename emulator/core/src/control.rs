//! The control channel, on which a test reads counters and plays a hostile host.
//!
//! A command is one line: a word, then hexadecimal numbers. The answer is one line: `ok` and
//! words of the form `name=value`, or `error` and the reason.

use alloc::vec::Vec;
use core::fmt::Arguments;

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::VMPL_COUNT;

use crate::config::{Config, SPARE};
use crate::host::Host;
use crate::machine::Machine;
use crate::options;
use crate::rmp::{ASSIGNED, LARGE, VALIDATED, VMSA};
use crate::vcpu::trip::Action;

/// Nanoseconds between two looks at the channel.
const POLL_INTERVAL: u64 = 50_000_000;
const MAX_LINE: usize = 128;
const MAX_NUMBERS: usize = 5;

/// False answers that the host is to give.
#[derive(Default)]
pub struct Lies {
    /// A leaf and its values, for every CPUID request.
    pub cpuid: Option<(u32, [u32; 4])>,
    /// An exit code, and info 1 and 2 for the next such request, which is not carried out.
    pub ghcb: Option<(u64, [u64; 2])>,
    /// A request code, and the response to the next such request, which is not carried out.
    pub msr: Option<(u64, u64)>,
}

/// The receiving end, which the first vCPU polls.
#[derive(Default)]
pub struct Channel {
    line: Vec<u8>,
    pub next_poll: u64,
}

impl Channel {
    pub fn poll(&mut self, machine: &Machine<impl Host>, now: u64) {
        if now < self.next_poll {
            return;
        }
        self.next_poll = now + POLL_INTERVAL;
        while let Some(byte) = machine.host.receive() {
            if byte == b'\n' {
                if let Err(why) = run(machine, &self.line, |line| machine.host.reply(line)) {
                    machine.host.reply(format_args!("error {why}"));
                }
                self.line.clear();
            } else if self.line.len() <= MAX_LINE {
                self.line.push(byte);
            }
        }
    }
}

/// Carries out the commands of the launch file.
pub fn run_script(machine: &Machine<impl Host>, script: &[u8]) {
    for line in script
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty() && !line.starts_with(options::PREFIX))
    {
        if let Err(why) = run(machine, line, |_| ()) {
            machine
                .host
                .stop(format_args!("a command in the launch file failed: {why}"));
        }
    }
}

/// Whether the host page at `address` is one of those that back the guest's.
fn is_backing(config: &Config, address: u64) -> bool {
    let mut ranges = config.ram().into_iter().chain([SPARE]);
    address.is_multiple_of(PAGE_SIZE) && ranges.any(|range| range.contains(&address))
}

fn run(
    machine: &Machine<impl Host>,
    line: &[u8],
    reply: impl Fn(Arguments),
) -> Result<(), &'static str> {
    if line.len() > MAX_LINE {
        return Err("the line is too long");
    }
    let mut words = str::from_utf8(line)
        .map_err(|_| "the line is not text")?
        .split_whitespace();
    let command = words.next().unwrap_or_default();
    let mut numbers = [0; MAX_NUMBERS];
    let mut count = 0;
    for word in words {
        let number = u64::from_str_radix(word, 16).map_err(|_| "a number is not hexadecimal")?;
        *numbers.get_mut(count).ok_or("there are too many numbers")? = number;
        count += 1;
    }

    let host = &machine.host;
    let backing = |address: u64| {
        let page = machine.memory.lock().map.host_address(address);
        page.filter(|page| page.is_multiple_of(PAGE_SIZE))
            .ok_or("no page is at that address")
    };
    let mailbox = |cpu: u64| {
        machine
            .mailboxes
            .get(cpu as usize)
            .ok_or("there is no such vCPU")
    };
    let level = |vmpl: u64| {
        Some(vmpl as usize)
            .filter(|&v| v < VMPL_COUNT)
            .ok_or("no such VMPL")
    };
    match (command, &numbers[..count]) {
        ("counters", []) => {
            reply(format_args!("ok{}", machine.counters));
            return Ok(());
        }
        ("page" | "host-page", &[address]) => {
            let page = match command {
                "page" => backing(address)?,
                _ if is_backing(&machine.config, address) => address,
                _ => return Err("the guest can have no page there"),
            };
            let entry = machine.memory.lock().rmp().get(page);
            let [private, validated, large, vmsa] =
                [ASSIGNED, VALIDATED, LARGE, VMSA].map(|flag| u8::from(entry.is(flag)));
            let [one, two, three] = [1, 2, 3].map(|vmpl| entry.permissions(vmpl));
            reply(format_args!(
                "ok private={private} validated={validated} large={large} vmsa={vmsa} \
                 vmpl1={one} vmpl2={two} vmpl3={three}"
            ));
            return Ok(());
        }
        ("find", &[vmpl, permissions]) => {
            let vmpl = level(vmpl)?;
            let memory = machine.memory.lock();
            let mut pages = memory.rmp().assigned().filter(|entry| entry.is(VALIDATED));
            let found = pages.find(|entry| u64::from(entry.permissions(vmpl)) == permissions);
            reply(format_args!(
                "ok address={:#x}",
                found.ok_or("no such page")?.guest_address()
            ));
            return Ok(());
        }
        ("remap", &[address]) => {
            backing(address)?;
            let mut memory = machine.memory.lock();
            let page = memory
                .map
                .take_spare(PAGE_SIZE)
                .ok_or("no spare page is left")?;
            memory.redirect(host, address, page);
            memory
                .convert(host, address, false, true)
                .map_err(|_| "the page is in use")?;
        }
        ("alias", &[address, other]) => {
            backing(address)?;
            let page = backing(other)?;
            machine.memory.lock().redirect(host, address, page);
        }
        ("storm", &[cpu, vmpl, vector @ 1..=255, times]) => {
            mailbox(cpu)?.lock().planes[level(vmpl)?].storm = (vector as u8, times);
        }
        ("inject", &[cpu, vmpl, vector @ 1..=255]) => {
            mailbox(cpu)?.lock().planes[level(vmpl)?].forced_vector = Some(vector as u8);
            host.kick(cpu as usize);
        }
        ("run", &[cpu, vmpl]) => {
            mailbox(cpu)?.lock().forced_vmpl = Some(level(vmpl)?);
            host.kick(cpu as usize);
        }
        ("revive", &[cpu, vector @ 0..=255]) => {
            let mut mailbox = mailbox(cpu)?.lock();
            mailbox.planes[0].vmsa = machine.launch_vmsas[cpu as usize];
            mailbox.planes[0].forced_vector = Some(vector as u8).filter(|&vector| vector != 0);
            mailbox.evicted |= mailbox.loaded == Some(0);
            mailbox.forced_vmpl = Some(0);
            host.kick(cpu as usize);
        }
        ("nmi", &[cpu]) => {
            mailbox(cpu)?.lock().planes[0].nmi = true;
            host.kick(cpu as usize);
        }
        ("trip", &[vmpl, address, ref next @ ..]) if next.len() <= 1 => {
            let action = Action::Inject(next.first().copied());
            machine.trips.add(level(vmpl)?, address, action);
        }
        ("preempt", &[vmpl, address]) => machine.trips.add(level(vmpl)?, address, Action::Preempt),
        ("lie-cpuid", &[leaf, eax, ebx, ecx, edx]) => {
            machine.lies.lock().cpuid = Some((leaf as u32, [eax, ebx, ecx, edx].map(|v| v as u32)));
        }
        ("lie-ghcb", &[code, info_1, info_2]) => {
            machine.lies.lock().ghcb = Some((code, [info_1, info_2]));
        }
        ("lie-map", &[start, length]) => machine.ports.lock().misplace_high_memory(start, length),
        ("lie-msr", &[code, response]) => machine.lies.lock().msr = Some((code, response)),
        _ => return Err("there is no such command with these numbers"),
    }
    host.log(format_args!(
        "hostile host: {command} {:x?}",
        &numbers[..count]
    ));
    reply(format_args!("ok"));
    Ok(())
}
