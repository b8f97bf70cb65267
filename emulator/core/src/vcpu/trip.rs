//! Events that a hostile host times to the instruction.
//!
//! On hardware it would single-step the guest with its timer. Here the instruction's first byte is
//! replaced by an undefined opcode until the guest gets there.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use spin::Mutex;

use super::Vcpu;
use super::event::Event;
use crate::host::Host;

/// PUSH ES, which 64-bit mode lacks.
const UNDEFINED: u8 = 0x06;

/// What happens before the instruction.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// A #HV, and then another when the guest reaches the address given.
    Inject(Option<u64>),
    /// An NMI for VMPL-0, which therefore runs next.
    Preempt,
}

#[derive(Clone, Copy)]
enum State {
    Wanted,
    /// The host address of the byte, and what was there.
    Planted(u64, u8),
    Fired,
}

struct Trip {
    vmpl: usize,
    address: u64,
    action: Action,
    state: State,
}

#[derive(Default)]
pub(crate) struct Trips {
    list: Mutex<Vec<Trip>>,
    wanted: AtomicBool,
}

impl Trips {
    /// Has `action` happen once, when any vCPU is about to execute at this virtual address.
    pub fn add(&self, vmpl: usize, address: u64, action: Action) {
        let mut list = self.list.lock();
        let same = |trip: &&mut Trip| (trip.vmpl, trip.address) == (vmpl, address);
        match list.iter_mut().find(same) {
            Some(trip) => {
                trip.action = action;
                if let State::Fired = trip.state {
                    trip.state = State::Wanted;
                }
            }
            None => list.push(Trip {
                vmpl,
                address,
                action,
                state: State::Wanted,
            }),
        }
        self.wanted.store(true, SeqCst);
    }
}

impl<H: Host> Vcpu<'_, H> {
    /// Plants the trips of the VMPL that is about to run, through its page tables.
    pub(super) fn plant_trips(&mut self) {
        let trips = &self.machine.trips;
        if !trips.wanted.load(SeqCst) {
            return;
        }
        let mut list = trips.list.lock();
        let wanted = |trip: &Trip| matches!(trip.state, State::Wanted);
        for trip in list.iter_mut().filter(|trip| wanted(trip)) {
            if trip.vmpl == self.vmpl()
                && let Some(at) = self.code_address(trip.address)
            {
                trip.state = State::Planted(at, self.host.read(at));
                self.host.write(at, &UNDEFINED);
            }
        }
        trips.wanted.store(list.iter().any(wanted), SeqCst);
    }

    /// Serves an undefined opcode if it is a trip's, and says whether it was.
    pub(super) fn fire_trip(&mut self) -> bool {
        let (vmpl, rip) = (self.vmpl(), self.context.state.rip);
        let mut list = self.machine.trips.list.lock();
        let here = |trip: &&mut Trip| (trip.vmpl, trip.address) == (vmpl, rip);
        let Some(trip) = list.iter_mut().find(here) else {
            return false;
        };
        // If it is not planted, another vCPU was first, and this one only has to try again.
        let State::Planted(at, byte) = trip.state else {
            return true;
        };
        self.host.write(at, &byte);
        trip.state = State::Fired;
        let action = trip.action;
        drop(list);
        self.host
            .log(format_args!("tripped: vmpl={vmpl} rip={rip:#x}"));
        match action {
            Action::Inject(next) => {
                self.raise(Event::HV);
                if let Some(address) = next {
                    self.machine.trips.add(vmpl, address, Action::Inject(None));
                }
            }
            Action::Preempt => self.machine.mailboxes[self.cpu].lock().planes[0].nmi = true,
        }
        true
    }
}
