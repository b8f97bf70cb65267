"""Reads and writes the protocol's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wallet._errors import WalletError
from wallet._formats.records import Refused

StrPath = str | os.PathLike[str]


def read(path: StrPath, what: str, limit: int = 1 << 20) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise WalletError(f"cannot read the {what} {path}: {error.strerror}") from error
    if len(data) > limit:
        raise Refused(what, f"{path} is larger than {limit} bytes")
    return data


def write(path: StrPath, data: bytes, what: str, mode: int = 0o666) -> None:
    """Replaces `path` whole or not at all. The new file never has more rights than `mode`."""
    with staged(path, data, what, mode):
        pass


@contextmanager
def staged(path: StrPath, data: bytes, what: str, mode: int = 0o666) -> Iterator[None]:
    """Like `write`, but the data is on disk before the block, and counts only if that succeeds."""
    partial = Path(f"{os.fspath(path)}.{os.urandom(6).hex()}.partial")
    try:
        with (
            _writing(path, what),
            open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
        ):
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield
        # Windows renames no file that is open.
        with _writing(path, what):
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _writing(path: StrPath, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WalletError(f"cannot write the {what} {path}: {error.strerror}") from error
