"""Keeps others' text from commanding a terminal, or from passing for Wallet's own lines."""

import codecs
import io
import os
import re
import select
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

# No line of Wallet's own starts with this.
_MARK = "| "
_STDIN, _STDOUT, _STDERR = range(3)
# C0 but for tab and newline, DEL and C1, the line separators, the bidirectional controls, and the
# surrogates that stand for a file name's stray bytes.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
    r"\ud800-\udfff]"
)
_TAB = 8

_last_output = time.monotonic()
# The line that is being redrawn at the foot of the terminal, if any.
_status, _status_lock = "", threading.RLock()


def printable(text: str) -> str:
    """`text` with its control characters as Python's escapes. Newlines and tabs stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """`printable` for a name or a cell, in which newlines and tabs are escaped too."""
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def quoted(text: str) -> str:
    """A function's `text` for standard error, with a mark before each line.

    A line that the terminal would wrap is broken first, also if it gets there through a pipe.
    """
    to_file = False
    with suppress(OSError):
        to_file = stat.S_ISREG(os.fstat(_STDERR).st_mode)
    columns = 0 if to_file else _columns(_STDERR) or _columns(_STDOUT) or _columns(_STDIN)
    return _marked(_MARK + text.removesuffix("\n"), columns)


def continued(text: str, *, wrap: TextIO | None = None) -> str:
    """A `text` that starts as Wallet's own, with a mark before each line but the first.

    If the stream `wrap` is a terminal, a line that it would wrap is broken first.
    """
    return _marked(text, _columns(wrap.fileno()) if wrap and wrap.isatty() else 0)


def _columns(descriptor: int) -> int:
    try:
        return os.get_terminal_size(descriptor).columns
    except OSError:
        return 0


def _marked(text: str, columns: int) -> str:
    lines = printable(text).split("\n")
    if columns:
        lines = [row for line in lines for row in _rows(line, columns - len(_MARK))]
    return f"\n{_MARK}".join(lines)


def _rows(line: str, room: int) -> Iterator[str]:
    """`line` in pieces that fit `room` cells, and end with a space where they can."""
    start = 0
    while True:
        end, used = start, 0
        for character in line[start : start + room]:
            # Terminals disagree on what is wide, so each character counts for the most it can take.
            used += _TAB if character == "\t" else 1 if character.isascii() else 2
            if used > room:
                break
            end += 1
        end = max(end, start + 1)
        if end >= len(line):
            yield line[start:]
            return
        end = line.rfind(" ", (start + end) // 2, end) + 1 or end
        yield line[start:end]
        start = end


def before_output() -> None:
    """Make room for text, and count that as the end of a silence."""
    global _last_output
    _last_output = time.monotonic()
    clear_status()


def silence() -> float:
    """The seconds since the last output."""
    return time.monotonic() - _last_output


def is_held_up() -> bool:
    """Whether standard output waits for its reader, such as a pager."""
    with suppress(OSError):  # Windows can ask only of sockets
        return not select.select([], [_STDOUT], [], 0)[1]
    return False


def show_status(text: str) -> bool:
    """Draw `text` over the last such line. Says whether standard error is a terminal for that."""
    global _status
    columns = _columns(_STDERR)
    if not (isinstance(sys.stderr, _Text) and columns and os.environ.get("TERM") != "dumb"):
        return False
    line = one_line(text).encode("ascii", "replace").decode()[: columns - 1]
    with _status_lock:
        if line != _status:
            os.write(_STDERR, f"\r{line:{len(_status)}}".encode())
            _status = line
    return True


def clear_status() -> None:
    global _status
    with _status_lock, suppress(OSError):
        if drawn := len(_status):
            _status = ""
            os.write(_STDERR, b"\r" + b" " * drawn + b"\r")


@contextmanager
def escaping() -> Iterator[None]:
    """Makes `printable` all that the block writes to standard output and standard error.

    Bytes written to their `buffer` are data, and stay as they are unless they go to a terminal.
    """
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            if stream is None:  # it was closed when the program started
                continue
            text = _Text(stream)
            if stream.isatty():
                text.buffer = stack.enter_context(_Bytes(text))
            stack.enter_context(redirect(cast(TextIO, text)))
        yield


class _Text:
    # It takes any text. Click would write past a stream that says it takes only ASCII.
    encoding = "utf-8"
    buffer: io.RawIOBase

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        before_output()
        encoding = self._stream.encoding or self.encoding
        self._stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Bytes(io.RawIOBase):
    def __init__(self, text: _Text) -> None:
        self._text = text
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: Any) -> int:
        self._text.write(self._decoder.decode(data))
        self._text.flush()
        return len(data)

    def close(self) -> None:
        if rest := self._decoder.decode(b"", final=True):
            self._text.write(rest)
        super().close()
