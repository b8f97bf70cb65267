//! The allocator. Nearly all allocation happens at launch, so nothing is ever reused.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use wallet_emulator_core::config::HEAP;

struct Bump(AtomicU64);

#[global_allocator]
static ALLOCATOR: Bump = Bump(AtomicU64::new(HEAP.start));

// SAFETY: each call gets its own aligned part of HEAP, which is mapped and has no other use.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let align = |next: u64| next.next_multiple_of(layout.align() as u64);
        let advance =
            |next| Some(align(next) + layout.size() as u64).filter(|&end| end <= HEAP.end);
        self.0
            .fetch_update(Relaxed, Relaxed, advance)
            .map_or(0, align) as *mut u8
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is the same. QEMU's RAM starts out as zeros.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}
