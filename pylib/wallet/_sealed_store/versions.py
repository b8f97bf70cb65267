"""A stored object's header, the version in it, and the conditions that a write can set on that.

A version is 32 hex digits: 14 of a number that rises with each write of the object, then 18 random
ones. So versions sort as text, and no two writes share one even if the host hides each from the
other.
"""

import os
import re
import time
from typing import NamedTuple

from .wire import StorageError

MAGIC = b"WALLETS"
SALT, EPOCH, VERSION, _NUMBER = 32, 8, 16, 7
HEADER = len(MAGIC) + 1 + EPOCH + VERSION + SALT
# The version of what does not exist, which sorts below all others.
ABSENT = ""
LOWEST = bytes(VERSION).hex()
# "=V" is met if the stored version is V, and "<V" if it is lower. The empty one always is.
CONDITION = re.compile(r"|=|[=<][0-9a-f]{32}")

_NUMBERS = 1 << 8 * _NUMBER


class ConflictError(StorageError):
    """A write did not take place, because the stored version is not the one that it was for."""


class VersionError(StorageError):
    """What is stored does not have the version that the reader demands."""


class Header(NamedTuple):
    """What an object claims. It is true only if the object's first chunk opens."""

    format: int
    epoch: int
    version: str
    salt: bytes
    length: int


def header(stored: bytes) -> Header | None:
    """The header at the start of `stored`, if there is one."""
    start = len(MAGIC) + 1
    if stored.startswith(MAGIC + b"\1") and len(stored) >= start + SALT:
        salt = stored[start : start + SALT]
        return Header(1, 0, (bytes(_NUMBER) + salt)[:VERSION].hex(), salt, start + SALT)
    if stored.startswith(MAGIC + b"\2") and len(stored) >= HEADER:
        epoch, rest = int.from_bytes(stored[start : start + EPOCH]), stored[start + EPOCH : HEADER]
        return Header(2, epoch, rest[:VERSION].hex(), rest[VERSION:], HEADER)
    return None


def meets(stored: bytes | None, condition: str) -> bool:
    """Whether the object that starts with `stored`, or the lack of one, meets `condition`."""
    version = ABSENT if stored is None else found.version if (found := header(stored)) else LOWEST
    sign, given = condition[:1], condition[1:]
    return not sign or (version == given if sign == "=" else version < given)


def after(version: str) -> str:
    """A new version above `version`. With the clock as a floor, it is above a deleted one too."""
    # The host sets the clock, and must not be able to use up the numbers with it.
    now = min(time.time_ns() // 1000, _NUMBERS // 2)
    number = max(int(version[: 2 * _NUMBER] or "0", 16) + 1, now)
    if number >= _NUMBERS:
        raise ConflictError(f"no version follows {version}")
    return (number.to_bytes(_NUMBER) + os.urandom(VERSION - _NUMBER)).hex()


def check(*given: str | None) -> None:
    """Refuse whichever of a caller's arguments is neither a version nor None."""
    for version in given:
        if version is None:
            continue
        if not isinstance(version, str):
            raise TypeError(f"a version is a str, not {type(version).__name__}")
        if not CONDITION.fullmatch(f"={version}"):
            raise ValueError(f"a version is 32 hex digits, or empty for none, not {version!r:.50}")
