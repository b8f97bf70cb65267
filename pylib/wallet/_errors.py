"""The errors that Wallet raises on purpose. The command line prints them without a traceback."""

from collections.abc import Sequence


class WalletError(Exception):
    """A refusal or failure whose message names the cause."""


class VerificationError(WalletError):
    """Evidence, a message or a file is not what it claims to be."""


class StaleApp(VerificationError):
    """The release that the app file pins no longer serves. The request did not run."""


class CallerRefused(VerificationError):
    """The caller has no credential, or none that counts. The request did not run."""


class Replayed(VerificationError):
    """The monitor has run this request before, or cannot tell that it has not."""


class FunctionError(WalletError):
    """The function ran and failed, with an error of this `type`, in the request with this `id`.

    `detail` is what the function meant for its caller, if anything.
    Only if the app gives its logs to callers is there a traceback in the message, or any `logs`.
    """

    def __init__(
        self, message: str, logs: str = "", type: str = "", id: str = "", detail: str = ""
    ) -> None:
        super().__init__(message)
        self.logs, self.type, self.id, self.detail = logs, type, id, detail


class CallerError(Exception):
    """What a handler raises to give its caller a message. A client gets a `FunctionError`."""


class Unavailable(WalletError):
    """The request did not run, so it is safe to retry."""


class Unreachable(Unavailable):
    """Nothing was sent. Unlike the other errors of a node's, this is not the node's own word."""


class Busy(Unavailable):
    """The node is at one of its limits for now."""


class OutcomeUnknown(WalletError):
    """The request may or may not have run."""


class Unanswered(OutcomeUnknown):
    """The connection failed, or something other than the node answered."""


def summarise(what: str, refusals: Sequence[WalletError]) -> WalletError:
    """One error for the `refusals` of several nodes, of the kind that leaves the most to try."""
    kinds = (CallerRefused, Busy, StaleApp, Unavailable, VerificationError)
    kind = next(kind for kind in kinds if any(isinstance(each, kind) for each in refusals))
    return kind(f"{what}: {'; '.join(dict.fromkeys(map(str, refusals)))}")
