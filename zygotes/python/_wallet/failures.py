"""Turns an exception into what its caller is told, and into the cause that stays private."""

import io
import os
import sys
from types import TracebackType

_HIDDEN = (os.path.dirname(__file__) + "/", "<frozen importlib")
# Of abi/src/pal.rs, less the NUL.
_MAX_PUBLIC = (64 << 10) - 1
# What a caller is told of a function that could not be imported or warmed up.
IMPORT_FAILED = "ImportError"
# The modules that a function on Lambda has without asking, and the package of each.
_IN_LAMBDA = {
    **{name: name for name in ("boto3", "botocore", "s3transfer", "jmespath", "urllib3", "six")},
    **{"dateutil": "python-dateutil", "simplejson": "simplejson", "awslambdaric": "awslambdaric"},
}
_failed_preloads: dict[str, str] = {}


class Failure(Exception):
    """One of the bootstrap's own, whose message says all and needs no traceback."""


class CallerError(Exception):
    """An error whose message is meant for the caller."""

    __module__ = "wallet"


def public(error: BaseException) -> str:
    """What the caller is told of `error`, which has ended its request."""
    if isinstance(error, Failure):
        return "BootstrapError"
    name = type(error).__name__.partition("\n")[0]
    if not isinstance(error, CallerError):
        return name
    try:
        return f"{name}\n{error}"
    except Exception:  # from its own __str__
        return name


def encode(told: str, cause: str) -> bytes:
    """A failure as /dev/wallet/request takes it: what the caller is `told`, a NUL, the cause."""
    start = told.replace("\0", "\ufffd").encode(errors="backslashreplace")[:_MAX_PUBLIC]
    return f"{start.decode(errors='ignore')}\0{cause}".encode(errors="backslashreplace")


def note_preload(name: str, error: BaseException) -> None:
    """Keep why the zygote could not import `name`. A second attempt often hides that."""
    _failed_preloads[name] = _traceback(error)
    print(f"cannot preload {name}:\n{_failed_preloads[name]}", file=sys.stderr)


def explain(error: BaseException) -> str:
    """The traceback of `error`, and that of any failed preload which it runs through."""
    if isinstance(error, Failure):
        return str(error)
    text = _traceback(error)
    if isinstance(error, ModuleNotFoundError) and error.name in _IN_LAMBDA:
        text += (
            f"\nLambda's runtime includes {error.name}, and Wallet's does not: add "
            f"{_IN_LAMBDA[error.name]} to the function's requirements.txt or pyproject.toml"
        )
    return text + "".join(
        f"\n\nThe zygote had already failed to import {name}, which may be the cause:\n{first}"
        for name, first in _failed_preloads.items()
        if f"/{name}/" in text or f"/{name}.py" in text
    )


def _traceback(error: BaseException) -> str:
    """As Python prints it, without the frames of the bootstrap and of the import system."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    shown = None
    for entry in reversed(entries):
        if not entry.tb_frame.f_code.co_filename.startswith(_HIDDEN):
            shown = TracebackType(shown, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    # The interpreter's own printer, since importing `traceback` would slow every zygote's start.
    stderr, text = sys.stderr, io.StringIO()
    sys.stderr = text
    try:
        sys.__excepthook__(type(error), error.with_traceback(shown), shown)
    finally:
        sys.stderr = stderr
    return text.getvalue().rstrip()
