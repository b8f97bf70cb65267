//! Counts of events since launch, over all vCPUs. Unlike times, they carry over to hardware.

use core::fmt;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

macro_rules! counters {
    ($($name:ident),*) => {
        #[derive(Default)]
        pub struct Counters {
            $(pub $name: Counter,)*
        }

        /// Words of the form `name=count`.
        impl fmt::Display for Counters {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                $(write!(f, " {}={}", stringify!($name), self.$name.0.load(Relaxed))?;)*
                Ok(())
            }
        }
    };
}

counters!(
    exits,
    vmpl_switches,
    vmgexits,
    vc_exceptions,
    hv_exceptions,
    pvalidates,
    rmpadjusts,
    tlb_syncs,
    nested_faults,
    guest_requests,
    violations
);
