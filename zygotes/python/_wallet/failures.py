"""Turns an exception into what its caller is told."""

import io
import os
import sys
from types import TracebackType

_HIDDEN = (os.path.dirname(__file__) + "/", "<frozen importlib")
_failed_preloads: dict[str, str] = {}


class Failure(Exception):
    """A failure whose message is all that the caller needs."""


def note_preload(name: str, error: BaseException) -> None:
    """Keep why the zygote could not import `name`. A second attempt often hides that."""
    _failed_preloads[name] = _traceback(error)
    print(f"cannot preload {name}:\n{_failed_preloads[name]}", file=sys.stderr)


def explain(error: BaseException) -> str:
    """The traceback of `error`, and that of any failed preload which it runs through."""
    if isinstance(error, Failure):
        return str(error)
    text = _traceback(error)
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
