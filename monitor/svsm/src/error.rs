//! Why the SVSM refused, and what the guest is told of it.

use wallet_abi::snp::{rmp, svsm::result};
use wallet_snp::guarded::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    UnsupportedProtocol,
    UnsupportedCall,
    /// The address is out of range, or its page is not in the state that the operation needs.
    InvalidAddress,
    InvalidParameter,
    InvalidRequest,
    /// The host gave no authentic answer from the security processor. It may yet, on a retry.
    Busy,
    /// An instruction failed, or would have.
    Failed(Failure),
}

impl Error {
    pub(crate) const IN_USE: Self = Self::Failed(Failure::Code(rmp::FAIL_INUSE));

    /// The SVSM result code.
    pub fn code(self) -> u64 {
        match self {
            Self::UnsupportedProtocol => result::UNSUPPORTED_PROTOCOL,
            Self::UnsupportedCall => result::UNSUPPORTED_CALL,
            Self::InvalidAddress | Self::Failed(Failure::Fault) => result::INVALID_ADDRESS,
            Self::InvalidParameter => result::INVALID_PARAMETER,
            Self::InvalidRequest => result::INVALID_REQUEST,
            Self::Busy => result::BUSY,
            Self::Failed(Failure::Unchanged) => result::PVALIDATE_UNCHANGED,
            Self::Failed(Failure::Code(code)) => result::PROTOCOL_BASE + u64::from(code),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
