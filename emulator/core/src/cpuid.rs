//! The CPUID values of the emulated processor: those of QEMU's, with SEV-SNP and without AMD-V.

use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::cpuid::{CpuidFunction, CpuidPage, LEAF_SEV};
use zerocopy::FromZeros;

use crate::C_BIT_POSITION;
use crate::guest_map::ADDRESS_LIMIT;
use crate::host::Host;
use crate::options::{Opt, Options};

pub const LEAF_XSAVE: u32 = 0xD;
/// The bit of leaf 1's ECX that mirrors CR4. It is clear in what the host answers.
pub const OSXSAVE: u32 = 1 << 27;
const EXTENDED: u32 = 0x8000_0000;

/// EAX, EBX, ECX and EDX on the calling CPU, for a guest whose XCR0 is `xcr0`.
pub fn query(host: &impl Host, leaf: u32, subleaf: u32, xcr0: u64) -> [u32; 4] {
    const SVM: u32 = 1 << 2;
    const INVLPGB: u32 = 1 << 3;
    /// SEV, SEV-ES, SEV-SNP, VMPLs, coherent caches, restricted injection and DebugSwap.
    const SEV_FEATURES: u32 = 1 << 1 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 10 | 1 << 12 | 1 << 14;
    const XCR0_AVX: u64 = 1 << 2;
    const XSAVE_SIZE_WITHOUT_AVX: u32 = 0x240;

    let [eax, ebx, ecx, edx] = host.cpuid(leaf, subleaf);
    match leaf {
        1 => [eax, ebx, ecx & !OSXSAVE, edx],
        LEAF_XSAVE if subleaf == 0 && xcr0 & XCR0_AVX == 0 => {
            [eax, XSAVE_SIZE_WITHOUT_AVX, ecx, edx]
        }
        EXTENDED => [LEAF_SEV, ebx, ecx, edx],
        0x8000_0001 => [eax, ebx, ecx & !SVM, edx],
        // Bits 23:16 tell firmware how far up it may place devices. EDX is INVLPGB's page count.
        0x8000_0008 => [
            eax & 0xFFFF | ADDRESS_LIMIT.ilog2() << 16,
            ebx | INVLPGB,
            ecx,
            7,
        ],
        LEAF_SEV => [
            SEV_FEATURES,
            C_BIT_POSITION | 1 << 6 | (VMPL_COUNT as u32) << 12,
            1,
            1,
        ],
        0x8000_0009.. => [0; 4],
        _ => [eax, ebx, ecx, edx],
    }
}

/// The CPUID page. A guest takes a leaf that is in range and not listed to be all zeros.
pub fn page(host: &impl Host, options: Options) -> CpuidPage {
    let mut page = CpuidPage::new_zeroed();
    for leaf in (0..=LEAF_XSAVE).chain(EXTENDED..=LEAF_SEV) {
        let subleaves = match leaf {
            4 => 4,
            7 => 2,
            0xB | LEAF_XSAVE => 3,
            _ => 1,
        };
        for subleaf in 0..subleaves {
            let values @ [eax, mut ebx, ecx, edx] = query(host, leaf, subleaf, 1);
            ebx += u32::from(leaf == LEAF_SEV && options.has(Opt::WrongCpuid));
            if values != [0; 4] {
                let xcr0_in = u64::from(leaf == LEAF_XSAVE && subleaf < 2);
                page.functions[page.count as usize] = CpuidFunction {
                    eax_in: leaf,
                    ecx_in: subleaf,
                    xcr0_in,
                    eax,
                    ebx,
                    ecx,
                    edx,
                    ..CpuidFunction::default()
                };
                page.count += 1;
            }
        }
    }
    page
}
