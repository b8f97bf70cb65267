//! Where everything lies in the guest's physical address space and the monitor's virtual one.
//!
//! The monitor's own memory is mapped at its physical address.

use core::ops::Range;

use wallet_abi::PAGE_SIZE;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// Guest memory lies below this address: 256 GiB of RAM, and up to 8 GiB of holes in it.
pub const GUEST_LIMIT: u64 = 264 * GIB;
/// The virtual address of guest physical address 0, mapped as private.
pub const DIRECT_MAP: u64 = 0xFFFF_8000_0000_0000;
/// The most vCPUs.
pub const MAX_CPUS: usize = 64;

/// The page with the reset vector, where KVM's own VMSAs start at VMPL-0. It is measured, and holds
/// them in a loop.
pub const RESET_PAGE: u64 = 4 * GIB - PAGE_SIZE;
/// The page where those VMSAs have their stack. It is never validated, so they can take no event.
/// Else the host could send one, by #HV, wherever the guest's vector table at address 0 says.
pub const RESET_STACK: u64 = 64 * KIB - PAGE_SIZE;

const BASE: u64 = 512 * GIB;
/// All of the monitor's own memory, far above the RAM that the guest is told of.
pub const MONITOR: Range<u64> = BASE..BASE + 154 * MIB;

/// The two tables that the launch VMSA starts with.
pub const BOOT_TABLES: u64 = BASE;
/// Where the launch VMSA lies, on a host that takes it as a page of the guest's.
pub const DIRECT_VMSA: u64 = BASE + 8 * KIB;
/// The page tables of every vCPU, root first. The entry code completes them.
pub const PAGE_TABLES: Range<u64> = BASE + 12 * KIB..BASE + 128 * KIB;
/// The measured [`crate::parameters::Parameters`].
pub const PARAMETERS: u64 = PAGE_TABLES.end;
pub const SECRETS: u64 = PARAMETERS + PAGE_SIZE;
/// The VMSA from which the guest's first vCPU starts.
pub const GUEST_BOOT_VMSA: u64 = SECRETS + PAGE_SIZE;
/// The gate's segments.
pub const GATE: Range<u64> = BASE + MIB..BASE + 2 * MIB;
/// The monitor's code and statics, with its entry point first. Its linker script has this address.
pub const IMAGE: Range<u64> = BASE + 2 * MIB..BASE + 6 * MIB;
/// One [`STACK_AREA`] for each vCPU.
pub const STACKS: u64 = IMAGE.end;
/// Pages that are mapped as shared and never validated.
pub const SHARED: Range<u64> = BASE + 38 * MIB..BASE + 40 * MIB;
/// Pages for VMSAs and the gates.
pub const PRIVATE: Range<u64> = SHARED.end..BASE + 52 * MIB;
/// The heap, of which the page record takes 66 MiB.
pub const HEAP: Range<u64> = PRIVATE.end..MONITOR.end;

/// The positions of the C-bit that the entry code accepts. A lower one would be an address bit.
pub const C_BITS: Range<u64> = 40..52;
/// A spare bit of a page table entry. It tells the entry code not to set the C-bit there.
pub const ENTRY_SHARED_BIT: u32 = 9;

/// Bytes of address space for one vCPU's stacks. What lies between them is not mapped.
pub const STACK_AREA: u64 = 512 * KIB;

/// The stacks of a vCPU. Exceptions never use the main one, because of the red zone.
#[derive(Clone, Copy)]
pub enum Stack {
    Main,
    Exception,
    /// For #HV, which can interrupt any other handler.
    Hv,
}

impl Stack {
    pub const ALL: [Self; 3] = [Self::Main, Self::Exception, Self::Hv];

    /// The addresses of this stack on the vCPU with index `cpu`.
    pub const fn range(self, cpu: usize) -> Range<u64> {
        let (offset, size) = match self {
            Self::Main => (64 * KIB, 256 * KIB),
            Self::Exception => (384 * KIB, 32 * KIB),
            Self::Hv => (480 * KIB, 4 * KIB),
        };
        let start = STACKS + cpu as u64 * STACK_AREA + offset;
        start..start + size
    }
}

const _: () = assert!(STACKS + MAX_CPUS as u64 * STACK_AREA <= SHARED.start);
