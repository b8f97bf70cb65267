//! The pages that the launch fills in for the monitor.

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::secrets::SecretsPage;
use wallet_svsm::layout;
use wallet_svsm::parameters::Parameters;
use zerocopy::{FromBytes, Immutable};

pub fn parameters() -> &'static Parameters {
    page(layout::PARAMETERS)
}

pub fn secrets() -> &'static SecretsPage {
    page(layout::SECRETS)
}

pub fn cpuid() -> &'static CpuidPage {
    page(layout::CPUID)
}

fn page<T: FromBytes + Immutable>(address: u64) -> &'static T {
    const { assert!(size_of::<T>() <= PAGE_SIZE as usize) };
    // SAFETY: each of the three pages is validated at launch, mapped read-only and granted to no
    // other VMPL. Any bytes are a valid `T`.
    unsafe { &*(address as *const T) }
}
