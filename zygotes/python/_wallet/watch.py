"""Finds the lines that drew randomness or left a child running, which a snapshot would repeat.

The LibOS sees each draw, native code's too, and raises a signal in the first thread. The handler
runs before the next line does, and notes the stack.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would make its enums
import os
import struct
import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from _wallet import importer

DREW, LEFT_CHILD = "draws randomness that Wallet cannot renew", "leaves a child process running"

_SIGNAL = 64
_ENTRY = struct.Struct("<cI")
_READ = 88 * _ENTRY.size
_GRND_INSECURE = 4
_HIDDEN = (os.path.dirname(__file__) + "/", "<")
# They only pass a draw on, so it is their caller's.
_CARRIERS = ("random.py", "secrets.py", "uuid.py")
# Draws that no later value follows from, or whose generator is renewed: by file and function.
_HARMLESS = {
    # `entropy` renews these.
    ("random.py", "seed"),
    ("torch/__init__.py", "<module>"),
    # These reseed when the process id changes.
    ("ssl.py", "__new__"),
    ("bson/objectid.py", "ObjectId"),
    ("bson/objectid.py", "_random_bytes"),
    # The key by which the processes of one request know each other.
    ("multiprocessing/process.py", "__init__"),
    # glibc's name for the file that becomes a semaphore.
    ("multiprocessing/synchronize.py", "__init__"),
    ("joblib/_multiprocessing_helpers.py", "<module>"),
    # The keys of its allocator.
    ("pyarrow/__init__.py", "<module>"),
    # The name of a context variable.
    ("opentelemetry/context/__init__.py", "create_key"),
    # Its operators take their seeds from the clock, not from what its start draws.
    ("onnxruntime/capi/_pybind_state.py", "<module>"),
}


class Frame(NamedTuple):
    """A line, in a file that is named from its entry of `sys.path` on."""

    file: str
    line: int
    function: str
    is_standard: bool
    is_own: bool

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Site(NamedTuple):
    """Where something was done: in which part of the start, under which frames, inmost first."""

    part: str
    stack: tuple[Frame, ...]

    @property
    def place(self) -> str:
        """The function's own line, unless that only imports the module that is to blame."""
        for frame in self.stack:
            if frame.is_own or (frame.function == "<module>" and not frame.is_standard):
                return frame.place
        return self.stack[-1].place if self.stack else "*"

    def is_among(self, places: list[str]) -> bool:
        """Whether it lies under a line, a file or a folder in `places`."""
        names = {"*", self.place}
        for frame in self.stack:
            steps = [] if frame.is_standard else frame.file.split("/")
            names.update("/".join(steps[: end + 1]) for end in range(len(steps)))
            names.add(frame.place)
        return not names.isdisjoint(places)


# The name of the module that is being preloaded, or of the step that is being taken.
part = ""
is_on = False
_device = -1
_folder = ""
_starts: dict[int, Site] = {}
_faults: dict[tuple[Site, str], None] = {}


def start(device: int, folder: str) -> None:
    """Watch through /dev/wallet/snapshot. The function will be in `folder`."""
    global is_on, _device, _folder
    is_on, _device, _folder = True, device, f"{folder}/"
    _signal.signal(_SIGNAL, lambda _, frame: _read(frame))
    os.write(device, bytes((ord("w"), _SIGNAL)))


def unseen_random(bits: int) -> int:
    """For a seed that will be renewed. The LibOS has only one source, whatever the flags."""
    return int.from_bytes(os.getrandom(bits // 8, _GRND_INSECURE))


def excuse(draw: Callable[[], object]) -> None:
    """Call `draw`, from whose randomness no value follows."""
    global is_on
    _read(None)
    is_on = False
    try:
        draw()
        _read(None)
    finally:
        is_on = True


def here() -> Site:
    return _site(sys._getframe())


def blame(site: Site, deed: str) -> None:
    _faults[site, deed] = None


def faults() -> list[tuple[Site, str]]:
    """What a snapshot taken now would repeat, in order: each site, and what was done there."""
    children = _read(None)
    return [*_faults, *((site, LEFT_CHILD) for site in children)]


def _read(frame: FrameType | None) -> list[Site]:
    """Take the LibOS's news, of which the first thread's are at `frame`. Gives the children."""
    children: list[Site] = []
    data = piece = os.read(_device, _READ)
    while len(piece) == _READ:
        data += (piece := os.read(_device, _READ))
    for kind, mark in _ENTRY.iter_unpack(data):
        if kind == b"s":
            _starts[mark] = _site(frame)
        elif kind == b"c":
            children.append(_starts.get(mark) or _site(None))
        elif is_on or kind == b"t":
            site = _site(frame) if kind == b"d" else _starts.get(mark) or _site(None)
            if not _is_harmless(site):
                blame(site, DREW)
    return children


def _site(frame: FrameType | None) -> Site:
    stack = []
    while frame:
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if not path.startswith(_HIDDEN):
            file = path.removeprefix(_folder).rpartition("-packages/")[2]
            file = file.removeprefix(importer.STANDARD)
            is_standard, is_own = importer.is_standard(path), path.startswith(_folder)
            stack.append(Frame(file, frame.f_lineno, function, is_standard, is_own))
        frame = frame.f_back
    return Site(part, tuple(stack))


def _is_harmless(site: Site) -> bool:
    for frame in site.stack:
        if (frame.file, frame.function) in _HARMLESS:
            return True
        if not (frame.is_standard and frame.file in _CARRIERS):
            break
    return False
