//! Loading IGVM files that the `igvm` crate wrote, and their launch digest against that crate's.

mod common;

use common::{FakeHost, RAM, machine};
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
use wallet_emulator_core::launch::{Launched, Platform, load};
use wallet_emulator_core::memory::Memory;
use wallet_emulator_core::rmp::{LARGE, VALIDATED};
use wallet_emulator_core::security_processor::secrets_page;
use zerocopy::FromZeros;

const HIGH: u64 = 0x80_0000_0000;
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

fn vmsa(gpa: u64) -> Directive {
    let vmsa = Box::new(SevVmsa {
        rip: 0x1234,
        ..SevVmsa::new_zeroed()
    });
    Directive::SnpVpContext {
        gpa,
        compatibility_mask: 1,
        vp_index: 0,
        vmsa,
    }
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

/// A file with one of everything.
fn full() -> IgvmFile {
    let parameter = |byte_offset| IGVM_VHS_PARAMETER {
        parameter_area_index: 0,
        byte_offset,
    };
    let insert = IGVM_VHS_PARAMETER_INSERT {
        gpa: HIGH + 0x4000,
        compatibility_mask: 1,
        parameter_area_index: 0,
    };
    let directives = vec![
        required(HIGH, 4 << 20),
        page(HIGH, DataType::NORMAL, false, &[7; 4096]),
        page(HIGH + 0x1000, DataType::NORMAL, false, &[]),
        page(HIGH + 0x2000, DataType::SECRETS, false, &[]),
        page(HIGH + 0x3000, DataType::CPUID_DATA, false, &[]),
        page(0xFFFF_F000, DataType::NORMAL, true, &[9; 4096]),
        Directive::ParameterArea {
            number_of_bytes: 8192,
            parameter_area_index: 0,
            initial_data: vec![],
        },
        Directive::VpCount(parameter(0)),
        Directive::MemoryMap(parameter(4096)),
        Directive::ParameterInsert(insert),
        vmsa(LAUNCH_ADDRESS),
    ];
    file(POLICY, directives)
}

fn launch(file: &[u8]) -> Result<(FakeHost, Memory, Launched), String> {
    let (host, mut memory) = machine();
    let cpuid = &CpuidPage {
        count: 17,
        ..CpuidPage::new_zeroed()
    };
    let platform = Platform {
        cpus: 3,
        ram: &RAM,
        secrets: &secrets_page([[5; 32]; 4]),
        cpuid,
    };
    load(&host, &mut memory, &platform, file).map(|guest| (host, memory, guest))
}

#[test]
fn the_digest_is_the_igvm_crates() {
    let file = full();
    let expected =
        igvm::measurement::generate_snp_measurement(file.initializations(), file.directives(), 1);
    let (_, _, guest) = launch(&bytes(&file)).unwrap();
    assert_eq!((guest.digest, guest.policy), (expected.unwrap(), POLICY));
}

#[test]
fn pages_and_parameters_arrive_validated_and_for_vmpl_0_alone() {
    let (host, memory, guest) = launch(&bytes(&full())).unwrap();
    let at = |address| {
        let (page, entry) = memory.private(address).unwrap();
        assert!(entry.is(VALIDATED) && (1..4).all(|vmpl| entry.permissions(vmpl) == 0));
        page
    };
    assert_eq!(host.read::<[u8; 4096]>(at(HIGH)), [7; 4096]);
    assert_eq!(host.read::<[u8; 128]>(at(HIGH + 0x2020)), [5; 128]);
    assert_eq!(host.read::<u32>(at(HIGH + 0x3000)), 17);
    assert_eq!(host.read::<u8>(at(0xFFFF_FFFF)), 9);
    assert_eq!(host.read::<u32>(at(HIGH + 0x4000)), 3);
    assert_eq!(
        host.read::<[u64; 8]>(at(HIGH + 0x5000)),
        [0, 4096, 0, 8192, 4096, 0, 0, 0]
    );
    assert_eq!(host.read::<Vmsa>(guest.vmsa).rip, 0x1234);

    let (_, rest) = memory.private(HIGH + (2 << 20)).unwrap();
    assert!(rest.is(LARGE) && !rest.is(VALIDATED));
}

#[test]
fn a_bad_file_is_refused_with_the_reason() {
    let good = bytes(&full());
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
