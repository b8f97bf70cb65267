//! Loads an IGVM file into the guest and computes the launch digest, as QEMU, KVM and the
//! security processor do together (Firmware ABI 8.17).

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use igvm_defs::{
    IGVM_FIXED_HEADER, IGVM_MAGIC_VALUE, IGVM_VHS_GUEST_POLICY, IGVM_VHS_PAGE_DATA,
    IGVM_VHS_PARAMETER, IGVM_VHS_PARAMETER_AREA, IGVM_VHS_PARAMETER_INSERT,
    IGVM_VHS_REQUIRED_MEMORY, IGVM_VHS_SUPPORTED_PLATFORM, IGVM_VHS_VARIABLE_HEADER,
    IGVM_VHS_VP_CONTEXT, IGVM_VHT_OPTIONAL_BIT, IgvmPageDataType, IgvmPlatformType,
    IgvmVariableHeaderType as Type,
};
use sha2::{Digest, Sha384};
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::report::policy;
use wallet_abi::snp::secrets::SecretsPage;
use wallet_abi::snp::vmsa::{LAUNCH_ADDRESS, Vmsa};
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use zerocopy::{FromBytes, IntoBytes};

use crate::host::Physical;
use crate::launch_vmsa::{self, SIGNATURE};
use crate::mailbox::VmsaAt;
use crate::memory::Memory;
use crate::options::{Opt, Options};
use crate::parameters;
use crate::rmp::VALIDATED;

const PAGE: usize = PAGE_SIZE as usize;
/// The largest parameter area accepted.
const MAX_PARAMETER_AREA: u64 = 1 << 20;

/// The PAGE_TYPE of SNP_LAUNCH_UPDATE.
#[derive(Clone, Copy, PartialEq)]
enum PageType {
    Normal = 1,
    Vmsa = 2,
    Unmeasured = 4,
    Secrets = 5,
    Cpuid = 6,
}

/// What the host and the security processor put into a guest besides the file.
pub struct Supplies<'a> {
    pub cpus: u32,
    pub options: Options,
    pub ram: &'a [Range<u64>],
    pub secrets: &'a SecretsPage,
    pub cpuid: &'a CpuidPage,
}

/// A guest that is ready to run.
pub struct Launched {
    pub policy: u64,
    pub digest: [u8; 48],
    pub sev_features: u64,
    /// Of each vCPU. The first has one.
    pub vmsas: Vec<Option<VmsaAt>>,
}

/// Loads `file`. An error says what is wrong with it.
pub fn load(
    host: &impl Physical,
    memory: &mut Memory,
    supplies: &Supplies,
    file: &[u8],
) -> Result<Launched, String> {
    let header: IGVM_FIXED_HEADER = parse(file)?;
    if header.magic != IGVM_MAGIC_VALUE {
        return Err("it does not start with \"IGVM\"".into());
    }
    // Version 2 adds the architecture and the page size to the header.
    let added = match header.format_version {
        1 => 0,
        2 => 8,
        version => return Err(format!("its format version is {version}, not 1 or 2")),
    };
    let mut loader = Loader {
        host,
        memory,
        supplies,
        file,
        mask: 0,
        areas: BTreeMap::new(),
        policy: None,
        context: None,
        has_pages: false,
        digest: [0; 48],
    };
    let mut rest = loader.data(
        header.variable_header_offset,
        header.variable_header_size.into(),
    )?;
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(
        IGVM_FIXED_HEADER {
            checksum: 0,
            ..header
        }
        .as_bytes(),
    );
    checksum.update(loader.data(size_of_val(&header) as u32, added)?);
    checksum.update(rest);
    if checksum.finalize() != header.checksum {
        return Err("its checksum is wrong".into());
    }
    while !rest.is_empty() {
        let directive: IGVM_VHS_VARIABLE_HEADER = parse(rest)?;
        let start = size_of_val(&directive);
        let end = start + directive.length as usize;
        loader.apply(
            directive.typ,
            rest.get(start..end).ok_or("a directive is cut short")?,
        )?;
        rest = rest.get(end.next_multiple_of(8)..).unwrap_or_default();
    }
    loader.finish()
}

fn parse<T: FromBytes>(bytes: &[u8]) -> Result<T, String> {
    T::read_from_prefix(bytes)
        .map(|(value, _)| value)
        .map_err(|_| "it is cut short".into())
}

struct Loader<'a, H> {
    host: &'a H,
    memory: &'a mut Memory,
    supplies: &'a Supplies<'a>,
    file: &'a [u8],
    /// Marks the directives that are meant for SEV-SNP.
    mask: u32,
    areas: BTreeMap<u32, Vec<u8>>,
    policy: Option<u64>,
    /// The address and the registers that the file gives for the first vCPU.
    context: Option<(u64, Vmsa)>,
    has_pages: bool,
    digest: [u8; 48],
}

impl<'a, H: Physical> Loader<'a, H> {
    fn apply(&mut self, kind: Type, body: &[u8]) -> Result<(), String> {
        match Type(kind.0 & !IGVM_VHT_OPTIONAL_BIT) {
            Type::IGVM_VHT_SUPPORTED_PLATFORM => {
                let platform: IGVM_VHS_SUPPORTED_PLATFORM = parse(body)?;
                if platform.platform_type == IgvmPlatformType::SEV_SNP {
                    self.mask = platform.compatibility_mask;
                }
            }
            Type::IGVM_VHT_GUEST_POLICY => {
                let policy: IGVM_VHS_GUEST_POLICY = parse(body)?;
                if policy.compatibility_mask & self.mask != 0 {
                    self.policy = Some(policy.policy);
                }
            }
            Type::IGVM_VHT_PAGE_DATA => self.page_data(parse(body)?)?,
            Type::IGVM_VHT_REQUIRED_MEMORY => self.required_memory(parse(body)?)?,
            Type::IGVM_VHT_VP_CONTEXT => self.vp_context(parse(body)?)?,
            Type::IGVM_VHT_PARAMETER_AREA => self.parameter_area(parse(body)?)?,
            Type::IGVM_VHT_PARAMETER_INSERT => self.parameter_insert(parse(body)?)?,
            Type::IGVM_VHT_VP_COUNT_PARAMETER => {
                self.parameter(parse(body)?, self.supplies.cpus.as_bytes())?;
            }
            Type::IGVM_VHT_MEMORY_MAP => {
                self.parameter(parse(body)?, &parameters::memory_map(self.supplies.ram))?;
            }
            Type::IGVM_VHT_ENVIRONMENT_INFO_PARAMETER => {
                self.parameter(parse(body)?, parameters::MEMORY_IS_SHARED.as_bytes())?;
            }
            Type::IGVM_VHT_MADT => {
                self.parameter(parse(body)?, &parameters::madt(self.supplies.cpus))?;
            }
            // It would list devices for VMPL-0, and there are none.
            Type::IGVM_VHT_DEVICE_TREE => self.parameter(parse(body)?, &[])?,
            _ if kind.0 & IGVM_VHT_OPTIONAL_BIT != 0 => {}
            _ => return Err(format!("directive {:#x} is not supported", kind.0)),
        }
        Ok(())
    }

    fn page_data(&mut self, page: IGVM_VHS_PAGE_DATA) -> Result<(), String> {
        if page.compatibility_mask & self.mask == 0 {
            return Ok(());
        }
        if page.flags.is_2mb_page() || page.flags.shared() {
            return Err(format!("the page at {:#x} is large or shared", page.gpa));
        }
        let data = match page.file_offset {
            0 => &[0; PAGE],
            offset => self.data(offset, PAGE_SIZE)?,
        };
        let (kind, data) = match page.data_type {
            IgvmPageDataType::NORMAL if page.flags.unmeasured() => (PageType::Unmeasured, data),
            IgvmPageDataType::NORMAL => (PageType::Normal, data),
            IgvmPageDataType::SECRETS => (PageType::Secrets, self.supplies.secrets.as_bytes()),
            IgvmPageDataType::CPUID_DATA | IgvmPageDataType::CPUID_XF => {
                (PageType::Cpuid, self.supplies.cpuid.as_bytes())
            }
            _ => return Err(format!("the page at {:#x} has an unknown type", page.gpa)),
        };
        self.has_pages = true;
        // QEMU's `snp_launch_update_cpuid` takes the address as 32 bits.
        let address = match kind {
            PageType::Cpuid => page.gpa & u64::from(u32::MAX),
            _ => page.gpa,
        };
        self.add_page(address, kind, data)
    }

    fn required_memory(&mut self, range: IGVM_VHS_REQUIRED_MEMORY) -> Result<(), String> {
        if range.compatibility_mask & self.mask == 0 {
            return Ok(());
        }
        if self.supplies.options.has(Opt::NoRequiredMemory) {
            return Err(format!("there can be no memory at {:#x}", range.gpa));
        }
        let end = range.gpa.saturating_add(range.number_of_bytes.into());
        let mut address = range.gpa;
        while address < end {
            self.back(address)?;
            let large = address.is_multiple_of(LARGE_PAGE_SIZE) && end - address >= LARGE_PAGE_SIZE;
            let converted = self.memory.convert(self.host, address, large, true);
            converted.map_err(|_| format!("there can be no memory at {address:#x}"))?;
            address += if large { LARGE_PAGE_SIZE } else { PAGE_SIZE };
        }
        Ok(())
    }

    fn vp_context(&mut self, context: IGVM_VHS_VP_CONTEXT) -> Result<(), String> {
        if context.compatibility_mask & self.mask == 0 {
            return Ok(());
        }
        // COCONUT's QEMU refuses this, although upstream's does not.
        if context.vp_index != 0 {
            return Err("it has a VMSA for another vCPU than the first".into());
        }
        let address = context.gpa.get();
        let data = self.data(context.file_offset, size_of::<Vmsa>() as u64)?;
        let vmsa: Vmsa = parse(data)?;
        if self.supplies.options.has(Opt::DirectVmsa) {
            launch_vmsa::check_features(vmsa.sev_features)?;
            let backed = self.memory.map.host_address(address).is_some();
            if !backed || address.is_multiple_of(LARGE_PAGE_SIZE) || vmsa.vmpl != 0 {
                return Err(format!(
                    "the VMSA at {address:#x} is not in the guest's memory, is 2 MiB aligned or is \
                     not for VMPL-0"
                ));
            }
            self.add_page(address, PageType::Vmsa, data)?;
        } else if address != LAUNCH_ADDRESS {
            return Err(format!("its VMSA must be at {LAUNCH_ADDRESS:#x}"));
        }
        self.context = Some((address, vmsa));
        Ok(())
    }

    fn parameter_area(&mut self, area: IGVM_VHS_PARAMETER_AREA) -> Result<(), String> {
        let size = area.number_of_bytes;
        if size > MAX_PARAMETER_AREA || !size.is_multiple_of(PAGE_SIZE) {
            return Err(format!(
                "a parameter area of {size} bytes is not whole pages up to 1 MiB"
            ));
        }
        // QEMU ignores the data that the file has for it.
        let bytes = alloc::vec![0; size as usize];
        self.areas.insert(area.parameter_area_index, bytes);
        Ok(())
    }

    fn parameter(&mut self, place: IGVM_VHS_PARAMETER, value: &[u8]) -> Result<(), String> {
        let start = place.byte_offset as usize;
        let area = self.areas.get_mut(&place.parameter_area_index);
        let target = area.and_then(|area| area.get_mut(start..start + value.len()));
        target
            .ok_or("a parameter lies outside its area")?
            .copy_from_slice(value);
        Ok(())
    }

    fn parameter_insert(&mut self, insert: IGVM_VHS_PARAMETER_INSERT) -> Result<(), String> {
        if insert.compatibility_mask & self.mask == 0 {
            return Ok(());
        }
        // QEMU would measure the last pages after this area, and so not as the file says.
        if self.has_pages {
            return Err("it inserts a parameter area after page data".into());
        }
        let area = self.areas.remove(&insert.parameter_area_index);
        for (index, data) in area
            .ok_or("a parameter area is missing")?
            .chunks(PAGE)
            .enumerate()
        {
            self.add_page(
                insert.gpa + (index * PAGE) as u64,
                PageType::Unmeasured,
                data,
            )?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Launched, String> {
        if self.mask == 0 {
            return Err("it does not support SEV-SNP".into());
        }
        let policy = self.policy.ok_or("it has no guest policy")?;
        if policy & policy::MUST_BE_ONE == 0 {
            return Err(format!("its guest policy {policy:#x} lacks bit 17"));
        }
        let (address, first) = self.context.ok_or("it has no VMSA")?;
        let (options, cpus) = (self.supplies.options, self.supplies.cpus as usize);
        let mut vmsas = alloc::vec![None; cpus];
        if options.has(Opt::DirectVmsa) {
            vmsas[0] = Some(VmsaAt::Guest(address));
        } else {
            // KVM makes a VMSA for each vCPU, and measures them last.
            let other = launch_vmsa::reset(SIGNATURE + u64::from(options.has(Opt::OtherModel)));
            for (cpu, slot) in vmsas.iter_mut().enumerate() {
                let context = if cpu == 0 { &first } else { &other };
                let vmsa = launch_vmsa::rebuild(context, first.sev_features)?;
                let page = self.memory.allocate(1);
                self.host.write(page, &vmsa);
                self.measure(LAUNCH_ADDRESS, PageType::Vmsa, vmsa.as_bytes());
                *slot = Some(VmsaAt::Launch(page));
            }
        }
        Ok(Launched {
            policy,
            digest: self.digest,
            sev_features: first.sev_features,
            vmsas,
        })
    }

    fn add_page(&mut self, address: u64, kind: PageType, data: &[u8]) -> Result<(), String> {
        let page = self.back(address)?;
        if self.memory.rmp().get(page).is(VALIDATED) {
            return Err(format!("the page at {address:#x} is loaded twice"));
        }
        self.host.write(page, data);
        self.memory
            .launch(self.host, address, page, kind == PageType::Vmsa);
        self.measure(address, kind, data);
        Ok(())
    }

    fn back(&mut self, address: u64) -> Result<u64, String> {
        if !address.is_multiple_of(PAGE_SIZE) {
            return Err(format!("the address {address:#x} is not that of a page"));
        }
        self.memory
            .map
            .back(address)
            .ok_or_else(|| format!("no memory is left for {address:#x}"))
    }

    /// Extends the digest by a PAGE_INFO structure (Firmware ABI 8.17.2).
    fn measure(&mut self, address: u64, kind: PageType, data: &[u8]) {
        const PAGE_INFO_SIZE: u16 = 0x70;
        let measured = matches!(kind, PageType::Normal | PageType::Vmsa);
        let contents: [u8; 48] = if measured {
            Sha384::digest(data).into()
        } else {
            [0; 48]
        };
        self.digest = Sha384::new()
            .chain_update(self.digest)
            .chain_update(contents)
            .chain_update(PAGE_INFO_SIZE.to_le_bytes())
            // No migration image, and no permissions for VMPL-1 to VMPL-3.
            .chain_update([kind as u8, 0, 0, 0, 0, 0])
            .chain_update(address.to_le_bytes())
            .finalize()
            .into();
    }

    fn data(&self, offset: u32, size: u64) -> Result<&'a [u8], String> {
        let start = offset as usize;
        self.file
            .get(start..start + size as usize)
            .ok_or_else(|| "it is cut short".into())
    }
}
