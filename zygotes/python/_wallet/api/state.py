"""Seals bytes so that only this function can open them, on any node of its app (docs/state.md)."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from _wallet.store.sealing import Sealer

__all__ = ["IntegrityError", "seal", "unseal"]

_MAGIC = b"WALLETK\x01"  # the last byte is the version
_BINDINGS = {"code": b"c", "name": b"n"}
_NO_VERSION = "0" * 32


class IntegrityError(ValueError):
    """The bytes are not state that this function sealed with that binding."""


def seal(data: bytes, bind: Literal["code", "name"] = "code") -> bytes:
    """`data`, for this very code alone or for any function of the app that has this one's name."""
    pieces = [_as_bytes(data)]
    sealer = _sealer(bind)
    return b"".join([_MAGIC, _BINDINGS[bind], *sealer.seal(("state", bind), pieces, _NO_VERSION)])


def unseal(sealed: bytes, bind: Literal["code", "name"] = "code") -> bytes:
    """What `seal` was given, with the same `bind`. It may be older than the latest."""
    sealed, sealer = _as_bytes(sealed), _sealer(bind)
    from _wallet.store import sealing

    if not sealed.startswith(_MAGIC):
        raise IntegrityError("this is not sealed state in version 1 of Wallet's format")
    if not sealed.startswith(_BINDINGS[bind], len(_MAGIC)):
        raise IntegrityError(f"this state was not sealed with bind={bind!r}")
    try:
        pieces = iter([sealed[len(_MAGIC) + 1 :]])
        return b"".join(sealer.open(sealer.path(("state", bind)), pieces, "state")[1])
    except sealing.IntegrityError:
        raise IntegrityError(
            f"this state was changed, or sealed by another app or a function of another {bind}"
        ) from None


def _as_bytes(data: bytes) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"state is bytes, not {type(data).__name__}")
    return bytes(data)


def _sealer(bind: str) -> "Sealer":
    if bind not in _BINDINGS:
        raise ValueError(f'bind is "code" or "name", not {bind!r:.40}')
    try:
        from _wallet.store.sealing import Sealer
    except ModuleNotFoundError as error:
        raise ImportError("wallet.state needs `cryptography` in requirements.txt") from error
    try:
        with open(f"/dev/wallet/state-key-{bind}", "rb", buffering=0) as file:
            return Sealer(file.readall())
    except PermissionError:
        raise PermissionError(
            "wallet.state works only during a request, not at import or in the warm-up"
        ) from None
