//! Lays out the VM's initial memory as IGVM directives.

use anyhow::{Context, Result, ensure};
use elf::abi::{PF_W, PF_X};
use igvm::{
    IgvmDirectiveHeader as Directive, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader,
    IgvmRevision,
};
use igvm_defs::{
    IGVM_VHS_SUPPORTED_PLATFORM, IgvmPageDataFlags, IgvmPageDataType, IgvmPlatformType,
};
use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::report::policy;
use wallet_abi::snp::vmsa::{LAUNCH_ADDRESS, Vmsa};
use wallet_svsm::layout::{self, Stack};
use wallet_svsm::parameters::{Gate, Parameters, Segment};
use wallet_svsm::vmsa;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::page_tables::{self, Access, PageTables};
use crate::{image, ovmf};

/// The compatibility mask of the file's only platform.
const SNP: u32 = 1;
/// No debugging and no migration agent. Hosts have SMT on, and a report says whether this one does.
const POLICY: u64 = policy::MUST_BE_ONE | policy::SMT;

/// Returns the IGVM file, which depends on the three inputs alone.
pub fn pack(monitor: &[u8], gate: Option<&[u8]>, firmware: &[u8]) -> Result<Vec<u8>> {
    let mut launch = Launch::new();
    launch
        .add_monitor(monitor)
        .context("cannot use the monitor")?;
    let parameters = Parameters {
        firmware: ovmf::describe(firmware).context("cannot use the OVMF image")?,
        gate: match gate {
            Some(gate) => launch.add_gate(gate).context("cannot use the gate")?,
            None => Gate::new_zeroed(),
        },
    };
    let (firmware, guest) =
        ovmf::park_reset_vector(firmware).context("cannot use the OVMF image")?;
    launch.add(layout::PARAMETERS, parameters.as_bytes(), Access::ReadOnly);
    launch.add(layout::GUEST_BOOT_VMSA, guest.as_bytes(), Access::Data);
    launch.tables.map_in_place(
        layout::SECRETS..layout::SECRETS + PAGE_SIZE,
        Access::ReadOnly,
    );
    for cpu in 0..layout::MAX_CPUS {
        for stack in Stack::ALL.map(|stack| stack.range(cpu)) {
            // The monitor validates the stacks of the other vCPUs that the VM turns out to have.
            match cpu {
                0 => launch.add(stack.start, &vec![0; stack.count()], Access::Data),
                _ => launch.tables.map_in_place(stack, Access::Data),
            }
        }
    }
    launch.tables.map_in_place(layout::SHARED, Access::Shared);
    launch.tables.map_in_place(layout::PRIVATE, Access::Data);
    launch.tables.map_in_place(layout::HEAP, Access::Data);
    launch
        .tables
        .map(layout::DIRECT_MAP, 0..layout::GUEST_LIMIT, Access::Data);

    let Launch {
        mut directives,
        tables,
    } = launch;
    directives.extend(pages(
        layout::BOOT_TABLES,
        page_tables::boot_tables().as_bytes(),
        true,
    ));
    directives.extend(pages(
        layout::PAGE_TABLES.start,
        tables.finish().as_bytes(),
        true,
    ));
    let (unmeasured, reset_page) = firmware.split_at(firmware.len() - PAGE_SIZE as usize);
    directives.extend(pages(parameters.firmware.image.start, unmeasured, false));
    directives.extend(pages(layout::RESET_PAGE, reset_page, true));
    let cpuid = parameters.firmware.cpuid_page;
    directives.push(page(cpuid, &[], IgvmPageDataType::CPUID_DATA, true));
    directives.push(page(layout::SECRETS, &[], IgvmPageDataType::SECRETS, true));
    // Last, which is where KVM measures it.
    directives.push(launch_vmsa(&vmsa::launch()));
    serialize(directives)
}

/// An ordinary confidential VM, to compare Wallet with: no monitor, and OVMF at VMPL-0.
pub fn plain(image: &[u8]) -> Result<Vec<u8>> {
    let firmware = ovmf::describe(image).context("cannot use the OVMF image")?;
    let mut directives: Vec<_> = pages(firmware.image.start, image, true).collect();
    for region in firmware.memory {
        for address in region.range().step_by(PAGE_SIZE as usize) {
            let data_type = match address {
                _ if address == firmware.secrets_page => IgvmPageDataType::SECRETS,
                _ if address == firmware.cpuid_page => IgvmPageDataType::CPUID_DATA,
                _ => IgvmPageDataType::NORMAL,
            };
            directives.push(page(address, &[], data_type, true));
        }
    }
    directives.push(launch_vmsa(&Vmsa {
        vmpl: 0,
        ..vmsa::reset()
    }));
    serialize(directives)
}

/// The launch digest of an IGVM file, as the `igvm` crate computes it.
pub fn launch_digest(file: &[u8]) -> Result<[u8; 48]> {
    let file = IgvmFile::new_from_binary(file, None).context("not an IGVM file")?;
    Ok(igvm::measurement::generate_snp_measurement(
        file.initializations(),
        file.directives(),
        SNP,
    )?)
}

struct Launch {
    directives: Vec<Directive>,
    tables: PageTables,
}

impl Launch {
    fn new() -> Self {
        let memory = Directive::RequiredMemory {
            gpa: layout::MONITOR.start,
            compatibility_mask: SNP,
            number_of_bytes: (layout::MONITOR.end - layout::MONITOR.start) as u32,
            vtl2_protectable: false,
        };
        Self {
            directives: vec![memory],
            tables: PageTables::new(),
        }
    }

    fn add_monitor(&mut self, file: &[u8]) -> Result<()> {
        let image = image::load(file, layout::IMAGE)?;
        ensure!(
            image.entry == layout::IMAGE.start,
            "its entry point is not its first byte"
        );
        for segment in &image.segments {
            let access = match segment.flags & (PF_W | PF_X) {
                PF_X => Access::Code,
                PF_W => Access::Data,
                _ => Access::ReadOnly,
            };
            self.add(segment.address, &segment.bytes, access);
        }
        Ok(())
    }

    fn add_gate(&mut self, file: &[u8]) -> Result<Gate> {
        let image = image::load(
            file,
            Gate::BASE..Gate::BASE + (layout::GATE.end - layout::GATE.start),
        )?;
        let mut gate = Gate {
            entry: image.entry,
            ..Gate::new_zeroed()
        };
        let limit = gate.segments.len();
        ensure!(
            image.segments.len() <= limit,
            "it has more than {limit} segments"
        );
        for (slot, segment) in gate.segments.iter_mut().zip(&image.segments) {
            *slot = Segment {
                physical_address: layout::GATE.start + (segment.address - Gate::BASE),
                virtual_address: segment.address,
                size: segment.bytes.len() as u64,
                flags: segment.flags.into(),
            };
            self.add(slot.physical_address, &segment.bytes, Access::Data);
        }
        Ok(gate)
    }

    /// Adds measured pages, and maps them.
    fn add(&mut self, address: u64, bytes: &[u8], access: Access) {
        self.directives.extend(pages(address, bytes, true));
        let end = address + (bytes.len() as u64).next_multiple_of(PAGE_SIZE);
        self.tables.map_in_place(address..end, access);
    }
}

fn pages(start: u64, bytes: &[u8], measured: bool) -> impl Iterator<Item = Directive> {
    let addresses = (start..).step_by(PAGE_SIZE as usize);
    let chunks = addresses.zip(bytes.chunks(PAGE_SIZE as usize));
    chunks.map(move |(address, bytes)| page(address, bytes, IgvmPageDataType::NORMAL, measured))
}

fn page(gpa: u64, bytes: &[u8], data_type: IgvmPageDataType, measured: bool) -> Directive {
    // Always a whole page, because loaders disagree on how to measure one that has no data.
    let mut data = bytes.to_vec();
    data.resize(PAGE_SIZE as usize, 0);
    let flags = IgvmPageDataFlags::new().with_unmeasured(!measured);
    Directive::PageData {
        gpa,
        compatibility_mask: SNP,
        flags,
        data_type,
        data,
    }
}

fn launch_vmsa(registers: &Vmsa) -> Directive {
    let (vmsa, _) = FromBytes::read_from_prefix(registers.as_bytes()).expect("a VMSA fits a page");
    Directive::SnpVpContext {
        gpa: LAUNCH_ADDRESS,
        compatibility_mask: SNP,
        vp_index: 0,
        vmsa: Box::new(vmsa),
    }
}

fn serialize(directives: Vec<Directive>) -> Result<Vec<u8>> {
    let platform = IgvmPlatformHeader::SupportedPlatform(IGVM_VHS_SUPPORTED_PLATFORM {
        compatibility_mask: SNP,
        highest_vtl: 2,
        platform_type: IgvmPlatformType::SEV_SNP,
        platform_version: 1,
        shared_gpa_boundary: 0,
    });
    let policy = IgvmInitializationHeader::GuestPolicy {
        policy: POLICY,
        compatibility_mask: SNP,
    };
    let mut bytes = Vec::new();
    IgvmFile::new(IgvmRevision::V1, vec![platform], vec![policy], directives)?
        .serialize(&mut bytes)?;
    Ok(bytes)
}
