"""The app's stored data as a trustlet reaches it: through files in /dev/wallet."""

import socket

from _wallet import gramine

try:
    from _wallet.store.remote import Remote
    from _wallet.store.sealing import Sealer
    from _wallet.store.store import Store
except ModuleNotFoundError as error:
    raise ImportError("storage and nosql need `storage = true` in wallet.toml") from error

_DEVICE = "/dev/wallet"


def _sealer() -> Sealer:
    try:
        with open(f"{_DEVICE}/storage-key", "rb", buffering=0) as file:
            return Sealer.of(file.readall())
    except PermissionError:
        raise PermissionError(
            "storage needs `storage = true` in wallet.toml, and does not work in a warm-up"
        ) from None


def _cite(citation: bytes) -> None:
    with open(f"{_DEVICE}/cite", "wb", buffering=0) as file:
        file.write(citation)


def _connect() -> socket.socket:
    connection = socket.socket(socket.AF_INET if gramine.is_on else socket.AF_UNIX)
    connection.settimeout(None)
    connection.connect(gramine.STORAGE if gramine.is_on else f"{_DEVICE}/storage")
    return connection


_REMOTE = Remote(_connect)
STORE = Store(_sealer, _REMOTE, _cite)


def disconnect() -> None:
    """Forget the idle streams, which the guest closes at the end of each request."""
    _REMOTE.reset()
