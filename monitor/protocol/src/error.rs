//! Why the monitor refuses a message.

use crate::Aborted;
use core::fmt;

/// A refusal. The guest sees its message, which depends on no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// A [`Source`](crate::Source) or [`Sink`](crate::Sink) gave up; its owner knows why.
    Aborted,
    Internal,
    BadNonce,
    NoReport,
    NotAttested,

    PolicyMalformed,
    PolicySignature,
    PolicyForAnotherMonitor,
    PolicyKey,
    PolicyOutdated,
    TooManyApps,
    TooManyReleases,
    NoJournal,

    BundleMalformed,
    BundleUnknownApp,
    BundleNotInPolicy,
    BundleWrongZygote,
    BundleDamaged,
    BundleWrongCode,

    ChannelMalformed,
    ChannelUnknownApp,

    CallerUnknown,
    CallerUnproven,
    CallerRevoked,
    CallerNotAllowed,

    RequestMalformed,
    RequestUnknownApp,
    RequestWrongPolicy,
    RequestWrongFunction,
    RequestNotAnEntry,
    RequestTooLarge,
    RequestUnknownChannel,
    RequestReplayed,
    RequestTooOld,
    RequestFromTheFuture,
    RequestDamaged,
    RequestChainNotHere,
    FunctionOutdated,

    IntermediateTooLarge,
    IntermediateOutdated,
}

impl Error {
    /// Names what was refused, and why.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Aborted => "a message could not be read or written",
            Self::Internal => "a cryptographic operation failed in the monitor",
            Self::BadNonce => "nonce refused: it must be 32 bytes",
            Self::NoReport => "the security processor gave no attestation report",
            Self::NotAttested => "the monitor has not been attested yet",

            Self::PolicyMalformed => {
                "policy refused: it is malformed, over a limit, or has a key or format version \
                 that this monitor does not know"
            }
            Self::PolicySignature => "policy refused: its app's signer did not sign it",
            Self::PolicyForAnotherMonitor => {
                "policy refused: it is for another monitor, or for this one before a restart"
            }
            Self::PolicyKey => "policy refused: the app key with it is not the one that it names",
            Self::PolicyOutdated => {
                "policy refused: this monitor has seen a later version, or its withdrawal"
            }
            Self::TooManyApps => "policy refused: the monitor holds as many apps as it can",
            Self::TooManyReleases => "policy refused: as many releases are staged as can serve",
            Self::NoJournal => "this monitor has never held the app, so it has no records of it",

            Self::BundleMalformed => "function bundle refused: it is malformed",
            Self::BundleUnknownApp => "function bundle refused: its app is not deployed here",
            Self::BundleNotInPolicy => {
                "function bundle refused: no release lists it with these measurements and app key"
            }
            Self::BundleWrongZygote => {
                "zygote refused: it is not the one that the policy names for this function bundle"
            }
            Self::BundleDamaged => {
                "function bundle refused: it was changed, or sealed to another app key"
            }
            Self::BundleWrongCode => {
                "function bundle refused: its contents do not have the policy's measurement"
            }

            Self::ChannelMalformed => "channel refused: the message is malformed",
            Self::ChannelUnknownApp => "channel refused: the app is not deployed here",

            Self::CallerUnknown => "caller refused: the app is private, and needs a credential",
            Self::CallerUnproven => {
                "caller refused: its credential is not this app's, or it does not hold the key"
            }
            Self::CallerRevoked => "caller refused: its credential has been revoked",
            Self::CallerNotAllowed => "caller refused: its credential is not for this function",

            Self::RequestMalformed => "request refused: it is malformed",
            Self::RequestUnknownApp => "request refused: its app is not deployed here",
            Self::RequestWrongPolicy => {
                "request refused: the release that it pins does not serve; get the current app file"
            }
            Self::RequestWrongFunction => {
                "request refused: it is for another app or function, or another version of it"
            }
            Self::RequestChainNotHere => {
                "request refused: on a channel, all stages of a chain must run on this node"
            }
            Self::RequestNotAnEntry => {
                "request refused: the function or chain is not an entry point"
            }
            Self::RequestTooLarge => "request refused: its input is over the policy's limit",
            Self::RequestUnknownChannel => "request refused: its channel is not open",
            Self::RequestReplayed => "request refused: it is a replay, or has been overtaken",
            Self::RequestTooOld => {
                "request refused: it is too old to be told from a replay; is its sender's clock slow?"
            }
            Self::RequestFromTheFuture => {
                "request refused: its sender's clock is over 5 minutes ahead of the node's"
            }
            Self::RequestDamaged => "request refused: it was changed, or sealed to another key",
            Self::FunctionOutdated => "function refused: the policy no longer lists it",

            Self::IntermediateTooLarge => "the values to hand to the next node are over 256 MiB",
            Self::IntermediateOutdated => {
                "its release was retired before the chain could be handed on"
            }
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for Error {}

impl From<Aborted> for Error {
    fn from(_: Aborted) -> Self {
        Self::Aborted
    }
}
