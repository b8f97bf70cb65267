"""Gives the ports that QEMU forwards a queue for a burst of callers. backlog.c says how."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wallet._build.cache import cached, content_key
from wallet._system.tools import run

_SOURCE = Path(__file__).with_suffix(".c")
_LIBRARY = "backlog.so"


@contextmanager
def lengthened(command: Sequence[str]) -> Iterator[tuple[list[str], int]]:
    """What to run in place of QEMU's `command`, and a descriptor that it must inherit."""
    folder = cached("backlog", content_key(_SOURCE), _compile)
    # By a descriptor, since LD_PRELOAD cannot name a path with a space, as WALLET_HOME may have.
    with (folder / _LIBRARY).open("rb") as library:
        yield ["env", f"LD_PRELOAD=/proc/self/fd/{library.fileno()}", *command], library.fileno()


def _compile(folder: Path) -> None:
    run("gcc", "-O", "-shared", "-fPIC", "-o", folder / _LIBRARY, _SOURCE)
