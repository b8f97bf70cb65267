//! The global allocator.

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use talc::TalcLock;
use talc::source::Manual;
use wallet_abi::LARGE_PAGE_SIZE;
use wallet_snp::guarded::{self, PageSize};
use wallet_svsm::Page;
use wallet_svsm::layout::HEAP;

use crate::cpu::Cpu;
use crate::panic::OrEnd;

static ALLOCATOR: TalcLock<spin::Mutex<()>, Manual> = TalcLock::new(Manual);

/// Zeroes each block as it is freed or grown. A key's own wiping misses the copy that a move leaves.
struct Wiping;

#[global_allocator]
static WIPING: Wiping = Wiping;

// SAFETY: both calls go to one allocator, unchanged.
unsafe impl GlobalAlloc for Wiping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { ALLOCATOR.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block has this layout, and is the caller's to give up.
        unsafe {
            block.write_bytes(0, layout.size());
            // Or the compiler could drop the writes, as nothing reads them.
            ALLOCATOR.dealloc(black_box(block), layout);
        }
    }
}

/// Validates the heap and hands it to the allocator.
#[expect(clippy::expect_used, reason = "at boot, and the layout is constant")]
pub(crate) fn initialise(cpu: Cpu) {
    static DONE: AtomicBool = AtomicBool::new(false);
    assert!(!DONE.swap(true, Relaxed));
    cpu.ghcb()
        .make_private(HEAP)
        .or_end("the host gave no memory for the heap");
    for address in HEAP.step_by(LARGE_PAGE_SIZE as usize) {
        let page = Page::new(address, PageSize::Large).expect("the heap is aligned");
        // SAFETY: this runs once, and nothing else validates or uses these addresses.
        page.whole_or_split(|page| unsafe {
            guarded::pvalidate(page.address(), page.size(), true)
        })
        .or_end("cannot validate the heap");
    }
    // SAFETY: the memory is mapped, private and validated, and belongs to nothing else.
    let claimed = unsafe {
        ALLOCATOR
            .lock()
            .claim(HEAP.start as *mut u8, (HEAP.end - HEAP.start) as usize)
    };
    claimed.expect("the heap is large enough");
}

/// Bytes that are not allocated. They need not be contiguous.
pub fn free_bytes() -> usize {
    ALLOCATOR.lock().counters().available_bytes
}

/// Whether `size` contiguous bytes are free. The guest can fragment the heap, so a total would
/// promise nothing.
pub fn has_room(size: usize) -> bool {
    let Ok(layout) = Layout::array::<u8>(size.max(1)) else {
        return false;
    };
    // Locked throughout, so that the trial takes nothing from another vCPU.
    let mut heap = ALLOCATOR.lock();
    // SAFETY: the size is not zero, and the block is freed at once with its own layout.
    unsafe {
        let block = heap.allocate(layout);
        block
            .inspect(|block| heap.deallocate(block.as_ptr(), layout))
            .is_some()
    }
}
