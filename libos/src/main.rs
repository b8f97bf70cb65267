//! The LibOS as a freestanding binary: its entry, heap and panic handler.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::boxed::Box;
use core::panic::PanicInfo;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use talc::{ClaimOnOom, Span, Talc, Talck, locking::AssumeUnlockable};
use wallet_libos::{HEAP, Request};
use wallet_libos_pal::{Gate, Pal, prot};
use wallet_rt as _;

/// It needs no lock: a trustlet runs on one vCPU at a time, and the LibOS is not preempted.
#[global_allocator]
static ALLOCATOR: Talck<AssumeUnlockable, ClaimOnOom> = {
    let heap = Span::from_base_size(HEAP.start as *mut u8, (HEAP.end - HEAP.start) as usize);
    // SAFETY: `main` maps the range before anything is allocated, and nothing else uses it.
    Talc::new(unsafe { ClaimOnOom::new(heap) }).lock()
};

static REQUEST: AtomicPtr<Request> = AtomicPtr::new(null_mut());

wallet_libos_pal::entry!(main);

extern "sysv64" fn main() -> ! {
    // SAFETY: nothing lives there yet.
    unsafe { Gate.map(HEAP, prot::READ | prot::WRITE, None) };
    let request: &Request = Box::leak(Box::new(Request::new(&Gate)));
    REQUEST.store(core::ptr::from_ref(request).cast_mut(), Relaxed);
    wallet_libos::run(&Gate, request)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    // The swap keeps a panic within this handler from recurring.
    // SAFETY: the pointer is null or comes from a leaked box, which is only ever shared.
    match unsafe { REQUEST.swap(null_mut(), Relaxed).as_ref() } {
        Some(request) => request.fail(format_args!("the LibOS {info}")),
        None => {
            // A copy on the stack, since `fail` takes no constant.
            let mut cause = *b"the LibOS panicked";
            core::hint::black_box(&mut cause);
            Gate.fail(&cause, &[])
        }
    }
}
