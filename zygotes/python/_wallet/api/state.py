"""Seals bytes so that only this function can open them, on any node of its app (docs/state.md)."""

from contextlib import suppress
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from _wallet.store.sealing import Sealer

__all__ = ["IntegrityError", "seal", "unseal"]

_MAGIC = b"WALLETK"  # then the format's version, and the binding
_BINDINGS = {"code": b"c", "name": b"n"}
# A stored object's version would tell whoever holds the state when it was sealed.
_NO_VERSION = "0" * 32


class IntegrityError(ValueError):
    """The bytes are not state that this function sealed with that binding."""


def seal(data: bytes, bind: Literal["code", "name"] = "name") -> bytes:
    """`data`, for any function of the app that has this one's name, or for this very code alone."""
    pieces = [_as_bytes(data)]
    _check(bind)
    sealed = _sealer(bind).seal(("state", bind), pieces, _NO_VERSION)
    return b"".join([_MAGIC, b"\2", _BINDINGS[bind], *sealed])


def unseal(sealed: bytes, bind: Literal["code", "name"] | None = None) -> bytes:
    """What `seal` was given, with that `bind` if one is named. It may be older than the latest."""
    sealed = _as_bytes(sealed)
    if bind is not None:
        _check(bind)
    version, letter = sealed[len(_MAGIC) :][:1], sealed[len(_MAGIC) + 1 :][:1]
    found = next((name for name, each in _BINDINGS.items() if each == letter), None)
    if not sealed.startswith(_MAGIC) or version not in (b"\1", b"\2") or not found:
        raise IntegrityError("this is not sealed state in a format that this Wallet knows")
    if bind not in (None, found):
        raise IntegrityError(f"this state was not sealed with bind={bind!r}")
    if version == b"\2":
        sealers = [_sealer(found)]
    else:
        # That version bound state to the code by default.
        sealers = _version_1_sealers(found, *["earlier"] * (found == "code" and bind is None))
    from _wallet.store import sealing

    for sealer in sealers:
        pieces = iter([sealed[len(_MAGIC) + 2 :]])
        with suppress(sealing.IntegrityError):
            return b"".join(sealer.open(sealer.path(("state", found)), pieces, "state")[1])
    raise IntegrityError(
        f"this state was changed, or sealed by another app or a function of another {found}, "
        "or under a key epoch that is not open"
    )


def _as_bytes(data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"state is bytes, not {type(data).__name__}")
    return bytes(data)


def _check(bind: str) -> None:
    if bind not in _BINDINGS:
        raise ValueError(f'bind is "code" or "name", not {bind!r:.40}')


def _sealer(bind: str) -> "Sealer":
    ring = dict(_ring(bind))
    from _wallet.store.sealing import Sealer

    # The name of state is no secret, and must not rest on the key of one epoch.
    return Sealer(bytes(32), ring)


def _version_1_sealers(*rings: str) -> "list[Sealer]":
    keys = [key for name in rings for epoch, key in _ring(name) if epoch == 0]
    from _wallet.store.sealing import Sealer

    return [Sealer(key) for key in keys]


def _ring(name: str) -> list[tuple[int, bytes]]:
    try:
        from _wallet.store.sealing import read_ring
    except ModuleNotFoundError as error:
        raise ImportError("wallet.state needs `cryptography` in requirements.txt") from error
    try:
        with open(f"/dev/wallet/state-key-{name}", "rb", buffering=0) as file:
            return read_ring(file.readall())
    except PermissionError:
        raise PermissionError(
            "wallet.state works only during a request, not at import or in the warm-up"
        ) from None
