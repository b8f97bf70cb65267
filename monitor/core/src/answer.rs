//! How a call ends when it is not simply done. The guest sees all of it.

use wallet_abi::PAGE_SIZE;
use wallet_abi::call::{Cause, Status};

use crate::Denied;

/// An interruption or an error.
#[derive(Clone, Copy, Debug)]
pub struct Halt {
    pub status: Status,
    pub cause: Cause,
    pub value: u64,
    /// Whether the guest goes on with `Op::Run`, and not with the same call.
    pub resume: bool,
    /// Whether there is nothing for the guest to do first, so the call itself may go on.
    pub at_once: bool,
    /// As in the call's reply.
    pub stage: u32,
    pub link: u32,
    /// Fixed text, so that it cannot carry a secret.
    pub message: &'static str,
}

impl Halt {
    /// The request passes from one process to another.
    pub const HANDOVER: Self = Self {
        at_once: true,
        ..Self::paused(Status::Again, 0)
    };

    pub const fn error(status: Status, message: &'static str) -> Self {
        Self {
            status,
            cause: Cause::Other,
            value: 0,
            resume: false,
            at_once: false,
            stage: 0,
            link: 0,
            message,
        }
    }

    pub const fn invalid(message: &'static str) -> Self {
        Self::error(Status::Invalid, message)
    }

    pub const fn refused(message: &'static str) -> Self {
        Self::error(Status::Refused, message)
    }

    pub const fn busy(cause: Cause, message: &'static str) -> Self {
        Self {
            cause,
            ..Self::error(Status::Busy, message)
        }
    }

    /// The process is under way, and goes on at the next `Op::Run`.
    pub const fn paused(status: Status, value: u64) -> Self {
        Self {
            value,
            resume: true,
            ..Self::error(status, "")
        }
    }

    /// The call has changed nothing that repeating it would do twice.
    pub const fn need_frames(count: u64) -> Self {
        Self {
            resume: false,
            ..Self::paused(Status::NeedMemory, count * PAGE_SIZE)
        }
    }
}

impl From<Denied> for Halt {
    fn from(_: Denied) -> Self {
        Self::invalid("an address is not in ordinary guest memory")
    }
}

impl From<wallet_protocol::Aborted> for Halt {
    fn from(_: wallet_protocol::Aborted) -> Self {
        Denied.into()
    }
}

impl From<wallet_protocol::Error> for Halt {
    fn from(error: wallet_protocol::Error) -> Self {
        use wallet_protocol::Error::*;
        let cause = match error {
            Aborted => return Denied.into(),
            BundleUnknownApp | ChannelUnknownApp | RequestUnknownApp => Cause::UnknownApp,
            RequestUnknownChannel => Cause::UnknownChannel,
            RequestWrongPolicy => Cause::Stale,
            CallerUnknown | CallerUnproven | CallerRevoked | CallerNotAllowed => Cause::Caller,
            RequestReplayed | RequestTooOld => Cause::Replayed,
            _ => Cause::Other,
        };
        Self {
            cause,
            ..Self::refused(error.message())
        }
    }
}
