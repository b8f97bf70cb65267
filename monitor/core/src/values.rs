//! What a request holds between stages: its input, the data objects of its chain, and the logs.
//!
//! Nothing names a value but the policy's plan for this one request, so no trustlet can ask for
//! an object that it was not given.

use alloc::sync::Arc;

use wallet_abi::pal::{Context, INPUT_ADDRESS, INPUT_STRIDE, Inputs, Outcome};
use wallet_paging::{Fault, FrameList, Parcel, Ram};
use wallet_protocol::{Aborted, Error, Part, Sink, Source, limits};

use crate::answer::Halt;
use crate::buffer::copy;
use crate::instance::Instance;
use crate::pool::{Pool, frames_for};
use crate::usage::Charge;

/// Value 0 is the input, and each stage makes the next. The logs come after them.
const LOGS: usize = limits::STAGES + 1;

pub struct Values {
    parcels: [Parcel; LOGS + 1],
    pool: Arc<Pool>,
    charge: Charge,
}

impl Values {
    pub fn new(pool: &Arc<Pool>, charge: Charge) -> Self {
        Self {
            parcels: core::array::from_fn(|_| Parcel::default()),
            pool: pool.clone(),
            charge,
        }
    }

    /// Has `open` fill in values of at most `bound` bytes in all.
    pub fn receive<T>(
        &mut self,
        bound: u64,
        open: impl FnOnce(&mut Filler) -> Result<T, Error>,
    ) -> Result<T, Halt> {
        // Each parcel may end in a part of a page, under tables of its own.
        let mut loan = self.pool.lend(frames_for(bound) + 4 * LOGS as u64)?;
        let opened = open(&mut Filler {
            parcels: &mut self.parcels,
            current: 0,
            ram: self.pool.ram,
            free: &mut loan.frames,
        });
        drop(loan);
        self.settle();
        Ok(opened?)
    }

    /// The frames that [`Self::deliver`] may need for the same arguments.
    pub fn frames_to_deliver(&self, inputs: impl Iterator<Item = (usize, bool)>) -> u64 {
        let copies = inputs.filter(|&(_, wanted_again)| wanted_again);
        let parcels = copies.filter_map(|(at, _)| self.parcels.get(at));
        frames_for(0) + parcels.map(Parcel::owned).sum::<u64>()
    }

    /// Gives `instance` its inputs. It gets the very pages of a value, unless that is wanted again.
    pub fn deliver(
        &mut self,
        inputs: impl Iterator<Item = (usize, bool)>,
        context: Context,
        instance: &mut Instance,
        free: &mut FrameList,
    ) -> Result<(), Fault> {
        let mut given = Inputs {
            context,
            ..Inputs::default()
        };
        for ((at, wanted_again), span) in inputs.zip(&mut given.spans) {
            let address = INPUT_ADDRESS + given.count * INPUT_STRIDE;
            given.count += 1;
            let owned = self.owned();
            let parcel = self.parcels.get_mut(at).ok_or(Fault::Denied)?;
            if wanted_again {
                *span = instance.edit(free, |e| e.adopt_copy(address, parcel))?;
            } else {
                // So that the app is not charged twice for frames that only change hands.
                self.charge.settle(owned - parcel.owned());
                let adopted = instance.edit(free, |e| e.adopt(address, parcel));
                self.settle();
                *span = adopted?;
            }
        }
        instance.announce(free, &given)
    }

    /// Takes the output of a stage that has finished as the value `number`, and adds its log.
    /// If this asks for frames it has changed nothing.
    pub fn collect(
        &mut self,
        number: usize,
        outcome: Outcome,
        instance: &mut Instance,
    ) -> Result<Result<(), Fault>, Halt> {
        let frames = instance.frames_to_hand_over(outcome.output);
        if frames > instance.room() {
            return Ok(Err(Fault::OverLimit));
        }
        let mut loan = self.pool.lend(frames + frames_for(outcome.log.length))?;
        let mut logs = Filler {
            parcels: &mut self.parcels,
            current: LOGS,
            ram: self.pool.ram,
            free: &mut loan.frames,
        };
        // The log first, since it may lie in the pages that the output takes away.
        let logged = copy(
            &mut instance.reader(outcome.log),
            outcome.log.length,
            &mut logs,
        );
        let parcel = self.parcels.get_mut(number).ok_or(Error::Internal)?;
        let handed = instance.edit(&mut loan.frames, |e| e.hand_over(outcome.output, parcel));
        drop(loan);
        self.settle();
        Ok(logged.map_err(|Aborted| Fault::Denied).and(handed))
    }

    pub fn reader(&self, part: Part) -> Result<Reader<'_>, Error> {
        Ok(Reader {
            parcel: self.parcels.get(place(part)).ok_or(Error::Internal)?,
            ram: self.pool.ram,
            done: 0,
        })
    }

    fn owned(&self) -> u64 {
        self.parcels.iter().map(Parcel::owned).sum()
    }

    fn settle(&mut self) {
        self.charge.settle(self.owned());
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        let mut frames = FrameList::default();
        for parcel in &mut self.parcels {
            parcel.clear(self.pool.ram, &mut frames);
        }
        self.pool.give(frames);
    }
}

fn place(part: Part) -> usize {
    match part {
        Part::Value(number) => number,
        Part::Logs => LOGS,
    }
}

/// Appends to one value after another.
pub struct Filler<'a> {
    parcels: &'a mut [Parcel],
    current: usize,
    ram: &'a dyn Ram,
    free: &'a mut FrameList,
}

impl wallet_protocol::Values for Filler<'_> {
    fn begin(&mut self, part: Part, _: u64) -> Result<(), Aborted> {
        self.current = place(part);
        Ok(())
    }
}

impl Sink for Filler<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<(), Aborted> {
        let parcel = self.parcels.get_mut(self.current).ok_or(Aborted)?;
        parcel
            .append(self.ram, self.free, bytes)
            .map_err(|_| Aborted)
    }
}

#[derive(Clone)]
pub struct Reader<'a> {
    parcel: &'a Parcel,
    ram: &'a dyn Ram,
    done: u64,
}

impl Source for Reader<'_> {
    fn remaining(&self) -> u64 {
        self.parcel.length() - self.done
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<(), Aborted> {
        let read = self.parcel.read(self.ram, self.done, bytes);
        read.map_err(|_| Aborted)?;
        self.done += bytes.len() as u64;
        Ok(())
    }
}
