//! The monitor's own pages, which it hands out while it boots and never takes back.
//!
//! Each address is handed out once, so it is validated at most once. A refusal by the host here
//! ends the VM.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_abi::snp::rmp::permission;
use wallet_abi::snp::vmsa::Vmsa;
use wallet_abi::{LARGE_PAGE_SIZE, PAGE_SIZE};
use wallet_snp::guarded::{self, Failure, PageSize, Rights};
use wallet_snp::{SharedPage, msr_protocol};
use wallet_svsm::TRUSTLET_VMPL;
use wallet_svsm::layout::{GATE, MAX_CPUS, PRIVATE, SHARED, Stack};
use wallet_svsm::parameters::Segment;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::cpu::Cpu;
use crate::panic::OrEnd;

/// The shared pages start with a GHCB and a doorbell for each vCPU.
static NEXT_SHARED: AtomicU64 = AtomicU64::new(SHARED.start + 2 * MAX_CPUS as u64 * PAGE_SIZE);
static NEXT_PRIVATE: AtomicU64 = AtomicU64::new(PRIVATE.start);

/// A page shared with the host. Every VMPL that maps it can use it.
#[derive(Clone, Copy)]
pub struct Shared {
    pub page: &'static SharedPage,
    pub address: u64,
}

impl Shared {
    /// A zeroed page, as far as the host leaves it so.
    pub fn allocate() -> Self {
        let shared = Self::at(NEXT_SHARED.fetch_add(PAGE_SIZE, Relaxed));
        msr_protocol::share_page(shared.address).or_end("the host refused to share a page");
        shared.page.write(&[0; PAGE_SIZE as usize]);
        shared
    }

    pub(crate) fn ghcb(cpu: Cpu) -> Self {
        Self::at(SHARED.start + 2 * cpu.index() as u64 * PAGE_SIZE)
    }

    pub(crate) fn doorbell(cpu: Cpu) -> Self {
        Self::at(Self::ghcb(cpu).address + PAGE_SIZE)
    }

    fn at(address: u64) -> Self {
        assert!(SHARED.contains(&address), "out of shared pages");
        // SAFETY: the page is mapped for good, and is only ever accessed as atomic words.
        let page = unsafe { &*(address as *const SharedPage) };
        Self { page, address }
    }
}

/// Gives the vCPU with this index its stacks. Those of the first come with the launch.
pub fn validate_stacks(cpu: Cpu, index: usize) {
    static DONE: AtomicU64 = AtomicU64::new(1);
    const { assert!(MAX_CPUS <= u64::BITS as usize) };
    assert!(index < MAX_CPUS && DONE.fetch_or(1 << index, Relaxed) >> index & 1 == 0);
    for stack in Stack::ALL {
        // SAFETY: this runs once for each vCPU, and before it starts.
        unsafe { validate(cpu, stack.range(index)) };
    }
}

/// Makes the pages private, validated and zeroed.
///
/// # Safety
///
/// They must be unused, and never have been validated.
unsafe fn validate(cpu: Cpu, pages: Range<u64>) {
    cpu.ghcb()
        .make_private(pages.clone())
        .or_end("the host gave no private page");
    for address in pages.step_by(PAGE_SIZE as usize) {
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            guarded::pvalidate(address, PageSize::Small, true)
                .and_then(|()| guarded::zero(address, PageSize::Small))
        };
        outcome.or_end("cannot validate a private page");
    }
}

/// Contiguous private pages in which no Rust object lives, so VMPL-1 can be given them. Their
/// physical address is also their virtual one.
pub struct Pages(Range<u64>);

impl Pages {
    /// Zeroed pages that only VMPL-0 can reach.
    pub fn allocate(cpu: Cpu, count: u64) -> Self {
        let start = NEXT_PRIVATE.fetch_add(count * PAGE_SIZE, Relaxed);
        let pages = Self(start..start + count * PAGE_SIZE);
        assert!(pages.0.end <= PRIVATE.end, "out of private pages");
        // SAFETY: the counter hands out each address once.
        unsafe { validate(cpu, pages.0.clone()) };
        pages
    }

    /// A VMSA with these registers, which the host can run from now on if EFER.SVME is set.
    pub fn new_vmsa(cpu: Cpu, registers: &Vmsa) -> Self {
        let mut page = Self::allocate(cpu, 1);
        // With an aligned VMSA, accesses through a large page around it fault (AMD erratum 1467).
        while page.address().is_multiple_of(LARGE_PAGE_SIZE) {
            page = Self::allocate(cpu, 1);
        }
        page.write(0, registers).or_end("cannot fill in a VMSA");
        page.adjust(Rights {
            vmpl: TRUSTLET_VMPL,
            permissions: permission::NONE,
            vmsa: true,
        });
        page
    }

    /// A segment of the gate, as the launch loaded it.
    pub fn of_gate(segment: &Segment) -> Self {
        let range = segment.physical_address..segment.physical_address + segment.size;
        assert!(range.is_empty() || GATE.start <= range.start && range.end <= GATE.end);
        Self(range)
    }

    pub fn address(&self) -> u64 {
        self.0.start
    }

    /// Gives VMPL-1 these bits of [`permission`].
    pub fn grant(&self, permissions: u8) {
        self.adjust(Rights::new(TRUSTLET_VMPL, permissions));
    }

    /// Copies a value out, from byte `offset`.
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> Result<T, Failure> {
        let mut value = T::new_zeroed();
        let address = self.locate(offset, size_of::<T>())?;
        // SAFETY: the bytes lie within these pages.
        unsafe { guarded::read(address, value.as_mut_bytes()) }.map(|()| value)
    }

    /// Copies a value in, to byte `offset`.
    pub fn write<T: IntoBytes + Immutable + ?Sized>(
        &self,
        offset: usize,
        value: &T,
    ) -> Result<(), Failure> {
        let address = self.locate(offset, size_of_val(value))?;
        // SAFETY: the bytes lie within these pages.
        unsafe { guarded::write(address, value.as_bytes()) }
    }

    fn locate(&self, offset: usize, length: usize) -> Result<u64, Failure> {
        let fits = offset.saturating_add(length) as u64 <= self.0.end - self.0.start;
        fits.then(|| self.0.start + offset as u64)
            .ok_or(Failure::Fault)
    }

    fn adjust(&self, rights: Rights) {
        for address in self.addresses() {
            // SAFETY: no Rust object lives here. The only VMSAs for VMPL-0 are those of `boot`,
            // each with a stack of its own.
            let outcome = unsafe { guarded::rmpadjust(address, PageSize::Small, rights) };
            outcome.or_end("cannot set the rights to a private page");
        }
    }

    fn addresses(&self) -> impl Iterator<Item = u64> {
        self.0.clone().step_by(PAGE_SIZE as usize)
    }
}
