//! Loading IGVM files that the `igvm` crate wrote, and their launch digest against that crate's.

mod common;

use common::{FakeHost, RAM, machine, options};
use igvm::snp_defs::SevVmsa;
use igvm::{
    IgvmDirectiveHeader as Directive, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader,
    IgvmRevision,
};
use igvm_defs::{
    IGVM_VHS_PARAMETER, IGVM_VHS_PARAMETER_INSERT, IGVM_VHS_SUPPORTED_PLATFORM, IgvmPageDataFlags,
    IgvmPageDataType as DataType, IgvmPlatformType,
};
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::vmsa::{LAUNCH_ADDRESS, Vmsa};
use wallet_emulator_core::host::Physical;
use wallet_emulator_core::launch::{Launched, Supplies, load};
use wallet_emulator_core::mailbox::VmsaAt;
use wallet_emulator_core::memory::Memory;
use wallet_emulator_core::options::Opt;
use wallet_emulator_core::rmp::{LARGE, VALIDATED, VMSA};
use wallet_emulator_core::security_processor::secrets_page;
use zerocopy::FromZeros;

const HIGH: u64 = 0x80_0000_0000;
const CPUID: u64 = 0x3000;
const POLICY: u64 = 0x3_0000;

fn page(gpa: u64, data_type: DataType, unmeasured: bool, data: &[u8]) -> Directive {
    let flags = IgvmPageDataFlags::new().with_unmeasured(unmeasured);
    Directive::PageData {
        gpa,
        compatibility_mask: 1,
        flags,
        data_type,
        data: data.to_vec(),
    }
}

/// A VP context, which KVM leaves as it is unless `change` gives it cause.
fn context(gpa: u64, vp_index: u16, change: fn(&mut SevVmsa)) -> Directive {
    let mut vmsa = Box::new(SevVmsa {
        rip: 0x1234,
        efer: 0x1000,
        cr4: 0x40,
        sev_features: 9.into(),
        ..SevVmsa::new_zeroed()
    });
    change(&mut vmsa);
    Directive::SnpVpContext {
        gpa,
        compatibility_mask: 1,
        vp_index,
        vmsa,
    }
}

fn vmsa(gpa: u64) -> Directive {
    context(gpa, 0, |_| ())
}

fn required(gpa: u64, number_of_bytes: u32) -> Directive {
    Directive::RequiredMemory {
        gpa,
        compatibility_mask: 1,
        number_of_bytes,
        vtl2_protectable: false,
    }
}

fn file(policy: u64, directives: Vec<Directive>) -> IgvmFile {
    let platform = IgvmPlatformHeader::SupportedPlatform(IGVM_VHS_SUPPORTED_PLATFORM {
        compatibility_mask: 1,
        highest_vtl: 0,
        platform_type: IgvmPlatformType::SEV_SNP,
        platform_version: 1,
        shared_gpa_boundary: 0,
    });
    let policy = IgvmInitializationHeader::GuestPolicy {
        policy,
        compatibility_mask: 1,
    };
    IgvmFile::new(IgvmRevision::V1, vec![platform], vec![policy], directives).unwrap()
}

fn bytes(file: &IgvmFile) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.serialize(&mut bytes).unwrap();
    bytes
}

fn area(number_of_bytes: u64) -> Directive {
    Directive::ParameterArea {
        number_of_bytes,
        parameter_area_index: 0,
        initial_data: vec![],
    }
}

fn insert(gpa: u64) -> Directive {
    Directive::ParameterInsert(IGVM_VHS_PARAMETER_INSERT {
        gpa,
        compatibility_mask: 1,
        parameter_area_index: 0,
    })
}

/// A file with one of everything.
fn full(vmsa: Directive) -> IgvmFile {
    let parameter = |byte_offset| IGVM_VHS_PARAMETER {
        parameter_area_index: 0,
        byte_offset,
    };
    let directives = vec![
        required(HIGH, 4 << 20),
        area(8192),
        Directive::VpCount(parameter(0)),
        Directive::EnvironmentInfo(parameter(4)),
        Directive::Madt(parameter(8)),
        Directive::DeviceTree(parameter(2048)),
        Directive::MemoryMap(parameter(4096)),
        insert(HIGH + 0x4000),
        page(HIGH, DataType::NORMAL, false, &[7; 4096]),
        page(HIGH + 0x1000, DataType::NORMAL, false, &[]),
        page(HIGH + 0x2000, DataType::SECRETS, false, &[]),
        page(CPUID, DataType::CPUID_DATA, false, &[]),
        page(0xFFFF_F000, DataType::NORMAL, true, &[9; 4096]),
        vmsa,
    ];
    file(POLICY, directives)
}

fn launch_on(cpus: u32, list: &[Opt], file: &[u8]) -> Result<(FakeHost, Memory, Launched), String> {
    let (host, mut memory) = machine(list);
    let cpuid = &CpuidPage {
        count: 17,
        ..CpuidPage::new_zeroed()
    };
    let supplies = Supplies {
        cpus,
        options: options(list),
        ram: &RAM,
        secrets: &secrets_page([[5; 32]; 4]),
        cpuid,
    };
    load(&host, &mut memory, &supplies, file).map(|guest| (host, memory, guest))
}

fn launch(file: &[u8]) -> Result<(FakeHost, Memory, Launched), String> {
    launch_on(3, &[], file)
}

fn digest(file: &IgvmFile) -> [u8; 48] {
    igvm::measurement::generate_snp_measurement(file.initializations(), file.directives(), 1)
        .unwrap()
}

fn registers(host: &FakeHost, guest: &Launched, cpu: usize) -> Vmsa {
    let Some(VmsaAt::Launch(page)) = guest.vmsas[cpu] else {
        panic!("KVM made no VMSA")
    };
    host.read(page)
}

#[test]
fn with_one_vcpu_the_digest_is_the_igvm_crates() {
    let file = full(vmsa(LAUNCH_ADDRESS));
    let (_, _, guest) = launch_on(1, &[], &bytes(&file)).unwrap();
    assert_eq!((guest.digest, guest.policy), (digest(&file), POLICY));
}

#[test]
fn each_other_vcpu_gets_a_measured_vmsa_at_the_reset_vector_and_at_vmpl_0() {
    let file = full(vmsa(LAUNCH_ADDRESS));
    let (host, _, guest) = launch(&bytes(&file)).unwrap();
    assert_ne!(guest.digest, digest(&file));
    for other in [1, 2].map(|cpu| registers(&host, &guest, cpu)) {
        assert_eq!(
            (other.cs.base + other.rip, other.vmpl, other.sev_features),
            (0xFFFF_FFF0, 0, 9)
        );
    }
}

#[test]
fn kvm_rebuilds_the_first_vmsa() {
    let change =
        |vmsa: &mut SevVmsa| (vmsa.efer, vmsa.cr0, vmsa.cr4, vmsa.tr.base) = (0, 0x6000_0010, 0, 7);
    let (host, _, guest) = launch(&bytes(&full(context(LAUNCH_ADDRESS, 0, change)))).unwrap();
    let first = registers(&host, &guest, 0);
    assert_eq!(
        [first.efer, first.cr0, first.cr4, first.tr.base],
        [0x1000, 0x10, 0x40, 0]
    );
}

#[test]
fn a_direct_vmsa_is_a_page_of_the_guests_and_the_only_one_measured() {
    let direct = |file: &IgvmFile| launch_on(3, &[Opt::DirectVmsa], &bytes(file));
    let address = HIGH + 0x3000;
    let file = full(vmsa(address));
    let (_, memory, guest) = direct(&file).unwrap();
    assert_eq!(guest.digest, digest(&file));
    assert_eq!(guest.vmsas, [Some(VmsaAt::Guest(address)), None, None]);
    assert!(memory.private(address).unwrap().1.is(VALIDATED | VMSA));
    for refused in [
        vmsa(LAUNCH_ADDRESS),
        vmsa(HIGH + (2 << 20)),
        context(address, 0, |vmsa| vmsa.vmpl = 1),
    ] {
        assert!(
            direct(&full(refused))
                .err()
                .unwrap()
                .contains("the VMSA at")
        );
    }
}

#[test]
fn the_cpuid_pages_address_is_cut_to_32_bits() {
    let cpuid = page(HIGH + CPUID, DataType::CPUID_DATA, false, &[]);
    let file = file(
        POLICY,
        vec![required(HIGH, 2 << 20), cpuid, vmsa(LAUNCH_ADDRESS)],
    );
    let (_, memory, _) = launch(&bytes(&file)).unwrap();
    let validated = |address| memory.private(address).unwrap().1.is(VALIDATED);
    assert_eq!([CPUID, HIGH + CPUID].map(validated), [true, false]);
}

#[test]
fn pages_and_parameters_arrive_validated_and_for_vmpl_0_alone() {
    let (host, memory, guest) = launch(&bytes(&full(vmsa(LAUNCH_ADDRESS)))).unwrap();
    let at = |address| {
        let (page, entry) = memory.private(address).unwrap();
        assert!(entry.is(VALIDATED) && (1..4).all(|vmpl| entry.permissions(vmpl) == 0));
        page
    };
    assert_eq!(host.read::<[u8; 4096]>(at(HIGH)), [7; 4096]);
    assert_eq!(host.read::<[u8; 128]>(at(HIGH + 0x2020)), [5; 128]);
    assert_eq!(host.read::<u32>(at(CPUID)), 17);
    assert_eq!(host.read::<u8>(at(0xFFFF_FFFF)), 9);
    assert_eq!(host.read::<[u32; 2]>(at(HIGH + 0x4000)), [3, 1]);
    let madt: [u8; 44 + 3 * 8] = host.read(at(HIGH + 0x4008));
    assert_eq!(
        (&madt[..5], &madt[60..]),
        (&b"APIC\x44"[..], &[0, 8, 2, 2, 1, 0, 0, 0][..])
    );
    assert_eq!(
        madt.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)),
        0
    );
    assert_eq!(
        host.read::<[u64; 8]>(at(HIGH + 0x5000)),
        [0, 4096, 0, 8192, 4096, 0, 0, 0]
    );
    assert_eq!(registers(&host, &guest, 0).rip, 0x1234);

    let (_, rest) = memory.private(HIGH + (2 << 20)).unwrap();
    assert!(!rest.is(LARGE) && !rest.is(VALIDATED));
}

#[test]
fn a_bad_file_is_refused_with_the_reason() {
    let good = bytes(&full(vmsa(LAUNCH_ADDRESS)));
    let mut damaged = good.clone();
    damaged[50] ^= 1;
    let with = |directive| bytes(&file(POLICY, vec![directive, vmsa(LAUNCH_ADDRESS)]));
    let twice = [1, 2].map(|fill| page(0x1000, DataType::NORMAL, false, &[fill; 4096]));
    for (file, reason) in [
        (b"\x7fELF".repeat(20), "does not start with"),
        (good[..10].to_vec(), "cut short"),
        (good[..good.len() - 1].to_vec(), "cut short"),
        (damaged, "checksum"),
        (
            bytes(&file(0x1_0000, vec![vmsa(LAUNCH_ADDRESS)])),
            "lacks bit 17",
        ),
        (bytes(&file(POLICY, vec![])), "no VMSA"),
        (
            bytes(&file(POLICY, vec![vmsa(0x1000)])),
            "at 0xfffffffff000",
        ),
        (with(context(LAUNCH_ADDRESS, 1, |_| ())), "another vCPU"),
        (
            bytes(&full(context(LAUNCH_ADDRESS, 0, |vmsa| vmsa.vmpl = 2))),
            "cannot pass to KVM",
        ),
        (
            bytes(&full(context(LAUNCH_ADDRESS, 0, |vmsa| vmsa.dr7 = 1))),
            "cannot pass to KVM",
        ),
        (
            bytes(&full(context(LAUNCH_ADDRESS, 0, |vmsa| {
                vmsa.sev_features = 5.into()
            }))),
            "features are not supported",
        ),
        (
            bytes(&file(
                POLICY,
                vec![twice[0].clone(), area(4096), insert(0x2000)],
            )),
            "after page data",
        ),
        (bytes(&file(POLICY, twice.to_vec())), "loaded twice"),
        (with(required(HIGH, 1 << 30)), "no memory is left"),
        (
            with(page(1 << 45, DataType::NORMAL, false, &[])),
            "no memory is left",
        ),
    ] {
        let error = launch(&file).err().expect(reason);
        assert!(error.contains(reason), "{error}");
    }
}
