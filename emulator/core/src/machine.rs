//! The state that all vCPUs share, and the launch that creates it.

use alloc::vec::Vec;
use core::fmt;

use spin::Mutex;
use wallet_abi::snp::VMPL_COUNT;
use zerocopy::IntoBytes;

use crate::config::{self, Config};
use crate::control::{self, Lies};
use crate::counters::Counters;
use crate::devices::Ports;
use crate::host::Host;
use crate::intercepts::Intercepts;
use crate::launch::{self, Supplies};
use crate::mailbox::{Mailbox, VmsaAt};
use crate::memory::Memory;
use crate::options::Options;
use crate::security_processor::{SecurityProcessor, secrets_page};
use crate::vcpu::trip::Trips;
use crate::{MAX_CPUS, cpuid};

/// A launched guest. Take a mailbox's lock before the memory's, and never two mailboxes'.
pub struct Machine<H> {
    pub(crate) host: H,
    pub(crate) config: Config,
    pub(crate) options: Options,
    pub(crate) certificates: Vec<u8>,
    pub(crate) intercepts: Intercepts,
    pub(crate) memory: Mutex<Memory>,
    pub(crate) mailboxes: Vec<Mutex<Mailbox>>,
    /// Each vCPU's first VMSA. The guest can ask for another, but cannot take this one away.
    pub(crate) launch_vmsas: Vec<Option<VmsaAt>>,
    pub(crate) security_processor: Mutex<SecurityProcessor>,
    pub(crate) ports: Mutex<Ports>,
    /// The SEV features of each VMPL, which its first VMSA fixes.
    pub(crate) features: Mutex<[Option<u64>; VMPL_COUNT]>,
    pub(crate) jump_table: Mutex<u64>,
    pub(crate) lies: Mutex<Lies>,
    pub(crate) trips: Trips,
    pub(crate) counters: Counters,
}

impl<H: Host> Machine<H> {
    /// Launches `igvm`, or stops the host and says why not. `rest` follows the header of the
    /// launch file.
    pub fn launch(host: H, config: Config, rest: &[u8], igvm: &[u8]) -> Self {
        if config.magic != config::MAGIC || !(1..=MAX_CPUS as u64).contains(&config.cpus) {
            host.stop(format_args!(
                "the launch file is not for this build of the emulator"
            ));
        }
        let (certificates, rest) = rest.split_at(config.certificates_size as usize);
        let commands = &rest[..config.commands_size as usize];
        let Some(options) = Options::parse(commands) else {
            host.stop(format_args!("the launch file names an unknown option"));
        };
        let Some(ports) = Ports::new(&host, config.cpus as u32) else {
            host.stop(format_args!(
                "QEMU's memory map has no room for the emulator"
            ));
        };

        let mut vmpck = [[0; 32]; VMPL_COUNT];
        host.random(vmpck.as_mut_bytes());
        let mut report_id = [0; 32];
        host.random(&mut report_id);
        let ram = config.ram();
        let mut memory = Memory::new(&ram, config::SPARE, config::TABLES, options);
        let supplies = Supplies {
            cpus: config.cpus as u32,
            options,
            ram: &ram,
            secrets: &secrets_page(vmpck),
            cpuid: &cpuid::page(&host, options),
        };
        let guest = launch::load(&host, &mut memory, &supplies, igvm)
            .unwrap_or_else(|why| host.stop(format_args!("cannot launch the IGVM file: {why}")));
        let Some(processor) = SecurityProcessor::new(&config, &guest, vmpck, report_id) else {
            host.stop(format_args!("the VCEK is not a P-384 key"));
        };
        host.log(format_args!(
            "SEV-SNP is emulated: the host can read this guest"
        ));
        host.log(format_args!(
            "launch: digest={} policy={:#x}",
            Hex(&guest.digest),
            guest.policy
        ));

        let mailboxes = guest.vmsas.iter().enumerate();
        let mailboxes = mailboxes.map(|(cpu, &vmsa)| Mutex::new(Mailbox::new(vmsa, cpu == 0)));
        let machine = Self {
            intercepts: Intercepts::new(&host, &mut memory),
            host,
            config,
            options,
            certificates: certificates.to_vec(),
            memory: Mutex::new(memory),
            mailboxes: mailboxes.collect(),
            launch_vmsas: guest.vmsas,
            security_processor: Mutex::new(processor),
            ports: Mutex::new(ports),
            features: Mutex::new([Some(guest.sev_features), None, None, None]),
            jump_table: Mutex::default(),
            lies: Mutex::default(),
            trips: Trips::default(),
            counters: Counters::default(),
        };
        control::run_script(&machine, commands);
        machine
    }
}

struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
