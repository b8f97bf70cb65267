"""The errors that Wallet raises on purpose. The command line prints them without a traceback."""


class WalletError(Exception):
    """A refusal or failure whose message names the cause."""


class VerificationError(WalletError):
    """Evidence, a message or a file is not what it claims to be."""


class FunctionError(WalletError):
    """The function ran and failed. The message holds its traceback, `logs` what it printed."""

    def __init__(self, message: str, logs: str = "") -> None:
        super().__init__(message)
        self.logs = logs


class CallerError(Exception):
    """What a handler raises to give its caller a message. A client gets a `FunctionError`."""


class Unavailable(WalletError):
    """The request did not run, so it is safe to retry."""


class Busy(Unavailable):
    """The node is at one of its limits for now."""


class OutcomeUnknown(WalletError):
    """The request may or may not have run."""
