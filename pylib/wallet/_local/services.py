"""What a monitor and a node give a function, kept in this process's memory for one test."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wallet._errors import WalletError
from wallet._local.vault import Vault

_MARK = b" UNPROTECTED TEST STATE "
_SALT, _CHECKSUM = 8, 32


class Services:
    """One app's. `function` is the name of the one that is serving a request, if any is."""

    def __init__(self, function: str) -> None:
        self.app = os.urandom(8).hex()
        self.function: str | None = function
        self.code = ""
        self.stored: dict[str, bytes] = {}
        self.vault = Vault()

    @contextmanager
    def running(self, function: str | None, code: str = "") -> Iterator[None]:
        before = self.function, self.code
        self.function, self.code = function, code
        try:
            yield
        finally:
            self.function, self.code = before


current: Services | None = None


@contextmanager
def serving(services: Services) -> Iterator[None]:
    global current
    if current is not None:
        raise WalletError("another UnprotectedWallet is in use: a process has one at a time")
    current = services
    try:
        yield
    finally:
        current = None


def explain(error: Exception) -> None:
    """Tell whoever meets a refusal outside any test what these modules are."""
    if current is None:
        error.add_note(
            "This is not a trustlet. Here Wallet has only unprotected forms for tests, which work "
            "under the pytest fixture `unprotected_wallet` or `wallet.testing.UnprotectedWallet`."
        )


def _in_request(refusal: str) -> Services:
    if current is None or current.function is None:
        raise PermissionError(refusal)
    return current


def ask_vault(kind: int, call: bytes) -> bytes:
    """Stands in for the relay to the I/O trustlet. `wallet.secrets` words the refusal itself."""
    return _in_request("").vault.answer(call)


@dataclass(frozen=True)
class Stamp:
    """What precedes sealed state's data, which stays in clear. It has no key: anyone can forge it.

    It only tells a test that the state was changed, or is not `owner`'s.
    """

    owner: str

    def make(self, data: bytes, salt: bytes = b"") -> bytes:
        salt = salt or os.urandom(_SALT)
        return _MARK + salt + hashlib.sha256(b"\0".join([self.owner.encode(), salt, data])).digest()

    def check(self, stamped: bytes) -> bytes | None:
        """The data, if the stamp before it is right."""
        end = len(_MARK) + _SALT + _CHECKSUM
        salt, data = stamped[len(_MARK) :][:_SALT], stamped[end:]
        return data if stamped[:end] == self.make(data, salt) else None


def state_stamp(bind: str) -> Stamp:
    app = _in_request("wallet.state works only during a request, not at import or in the warm-up")
    return Stamp(repr((app.app, bind, app.function, app.code if bind == "code" else "")))


def stored() -> dict[str, bytes]:
    """The stored objects of whichever test is running."""
    if current is None:
        explain(error := PermissionError("storage works only during a request or an import"))
        raise error
    return current.stored
