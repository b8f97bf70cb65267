"""Reads and writes the protocol's files."""

import os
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
    partial = Path(f"{os.fspath(path)}.{os.urandom(6).hex()}.partial")
    try:
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            # Windows renames no file that is open.
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise WalletError(f"cannot write the {what} {path}: {error.strerror}") from error
