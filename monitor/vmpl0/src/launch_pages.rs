//! The pages that the launch fills in for the monitor.

use spin::Once;
use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::cpuid::CpuidPage;
use wallet_abi::snp::secrets::SecretsPage;
use wallet_svsm::parameters::Parameters;
use wallet_svsm::{Hardware, layout};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::hardware::Snp;
use crate::panic::OrEnd;

static CPUID: Once<CpuidPage> = Once::new();

pub fn parameters() -> &'static Parameters {
    page(layout::PARAMETERS)
}

pub fn secrets() -> &'static SecretsPage {
    page(layout::SECRETS)
}

#[expect(
    clippy::expect_used,
    reason = "the boot copies it before anything reads it"
)]
pub fn cpuid() -> &'static CpuidPage {
    CPUID.get().expect("the CPUID page has been copied")
}

/// QEMU can launch the CPUID page only below 4 GiB, so it lies where the guest's firmware wants its
/// own. The guest gets that page later, and can then change it.
pub(crate) fn copy_cpuid() {
    let mut page = CpuidPage::new_zeroed();
    Snp.read(parameters().firmware.cpuid_page, page.as_mut_bytes())
        .or_end("cannot read the CPUID page");
    CPUID.call_once(|| page);
}

fn page<T: FromBytes + Immutable>(address: u64) -> &'static T {
    const { assert!(size_of::<T>() <= PAGE_SIZE as usize) };
    // SAFETY: each of the two pages is validated at launch, mapped read-only and granted to no
    // other VMPL. Any bytes are a valid `T`.
    unsafe { &*(address as *const T) }
}
