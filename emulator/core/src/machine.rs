//! The state that all vCPUs share, and the launch that creates it.

use alloc::vec::Vec;
use core::fmt;

use spin::Mutex;
use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::ghcb::exit;
use zerocopy::IntoBytes;

use crate::apic::Apic;
use crate::config::{self, Config};
use crate::control::{self, Lies};
use crate::counters::Counters;
use crate::devices::Ports;
use crate::host::Host;
use crate::intercepts::Intercepts;
use crate::launch::{self, Platform};
use crate::memory::Memory;
use crate::security_processor::{SecurityProcessor, secrets_page};
use crate::{MAX_CPUS, cpuid};

/// Where a VMSA is.
#[derive(Clone, Copy)]
pub(crate) enum VmsaAt {
    /// A host page that the guest has no address for.
    Launch(u64),
    Guest(u64),
}

/// The part of a vCPU that other vCPUs can change. They kick it afterwards.
#[derive(Default)]
pub(crate) struct Mailbox {
    pub vmsas: [Option<VmsaAt>; VMPL_COUNT],
    pub apics: [Apic; VMPL_COUNT],
    /// The VMPL whose VMSA the vCPU holds in its registers.
    pub loaded: Option<usize>,
    /// That VMSA was replaced or destroyed, and the vCPU has yet to let go of it.
    pub evicted: bool,
    /// The VMPL to run once the vCPU has nothing else to do.
    pub start: Option<usize>,
    /// A hostile host wants this VMPL to run now.
    pub forced_vmpl: Option<usize>,
    /// A hostile host wants these vectors in the doorbells, whatever the APICs say.
    pub forced_vectors: [Option<u8>; VMPL_COUNT],
    /// And these after so many VMGEXITs.
    pub storms: [(u8, u64); VMPL_COUNT],
}

impl Mailbox {
    /// A storm keeps to VMGEXITs, so that it never interrupts the handler of its last #HV.
    pub fn take_forced_vector(&mut self, plane: usize, last_exit: u64) -> Option<u8> {
        let (vector, left) = &mut self.storms[plane];
        if last_exit == exit::VMGEXIT && *left > 0 {
            *left -= 1;
            return Some(*vector);
        }
        self.forced_vectors[plane].take()
    }
}

/// A launched guest. Take a mailbox's lock before the memory's, and never two mailboxes'.
pub struct Machine<H> {
    pub(crate) host: H,
    pub(crate) config: Config,
    pub(crate) certificates: Vec<u8>,
    pub(crate) intercepts: Intercepts,
    pub(crate) memory: Mutex<Memory>,
    pub(crate) mailboxes: Vec<Mutex<Mailbox>>,
    pub(crate) security_processor: Mutex<SecurityProcessor>,
    pub(crate) ports: Mutex<Ports>,
    /// The SEV features of each VMPL, which its first VMSA fixes.
    pub(crate) features: Mutex<[Option<u64>; VMPL_COUNT]>,
    pub(crate) jump_table: Mutex<u64>,
    pub(crate) lies: Mutex<Lies>,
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
        let mut memory = Memory::new(&ram, config::SPARE, config::TABLES);
        let platform = Platform {
            cpus: config.cpus as u32,
            ram: &ram,
            secrets: &secrets_page(vmpck),
            cpuid: &cpuid::page(&host),
        };
        let guest = launch::load(&host, &mut memory, &platform, igvm)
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

        let mailboxes: Vec<Mutex<Mailbox>> = (0..config.cpus).map(|_| Mutex::default()).collect();
        mailboxes[0].lock().vmsas[0] = Some(VmsaAt::Launch(guest.vmsa));
        let machine = Self {
            intercepts: Intercepts::new(&host, &mut memory),
            host,
            config,
            certificates: certificates.to_vec(),
            memory: Mutex::new(memory),
            mailboxes,
            security_processor: Mutex::new(processor),
            ports: Mutex::new(ports),
            features: Mutex::default(),
            jump_table: Mutex::default(),
            lies: Mutex::default(),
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
