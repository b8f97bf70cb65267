//! A hostile guest and hostile trustlets around the monitor's core and the gate's loop.
//!
//! A [`World`] reads bytes as choices: which call the guest makes on which vCPU, how it spoils it,
//! what ring 3 does, and which calls other vCPUs make meanwhile. It keeps a plain model of what
//! ought to follow, and panics when the monitor departs from that:
//!
//! - Only donated frames are used, and one goes back zeroed.
//! - No frame changes while another vCPU's TLB holds it. TLBs forget nothing until flushed.
//! - A request starts from its snapshot, and a stage gets its inputs and nothing beside them.
//! - Ring 3 never sees what it was not given, nor the guest what ring 3 wrote.
//! - Stale, busy and foreign handles are refused, and so is a replayed or cancelled request.
//! - A request runs only if its release serves and the roster admits its caller.
//! - Each answer has a record, and errors and logs reach only the readers that the release names.
//! - No byte of an input is read twice, no frame is lost, and an app's charges add up.

#![forbid(unsafe_code)]

mod answers;
pub mod caller;
mod deploying;
mod dice;
mod expected;
mod guest;
pub mod journal;
mod ram;
mod requests;
mod ring3;
pub mod tenant;
mod vcpu;
pub mod wire;
mod world;

pub use dice::Dice;
pub use world::World;
