"""Waits for the user to save one of a function's files."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue

import watchfiles

from wallet._build import config
from wallet._build.function import is_clutter
from wallet._errors import WalletError

# Where the output of a run may well go, which must not cause the next one.
_LOG = re.compile(r".*\.log|nohup\.out")
_WAKE_MS = 100


@contextmanager
def watching(paths: Sequence[Path], receipt: Path | None) -> Iterator[Callable[[], str]]:
    """Gives a function that waits for a save among `paths`, and returns the file's name.

    Saves count from now on, and all those since its last call count as one.
    """
    resolved = {(path.parent if path.name == config.FILE else path).resolve() for path in paths}
    folders = {path for path in resolved if path.is_dir()}
    receipts = receipt and re.compile(re.escape(str(receipt.resolve())) + r"(\.\d+|\.app)?")

    def matters(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if path in resolved - folders:
            return True
        if _LOG.fullmatch(path.name) or path.suffix == ".partial" or _is_output(path):
            return False
        if receipts and receipts.fullmatch(name):
            return False
        if change == watchfiles.Change.modified and path.is_dir():
            return False
        return any(folder in path.parents and not is_clutter(folder, path) for folder in folders)

    saved: SimpleQueue[str | Exception] = SimpleQueue()
    stop = threading.Event()

    def watch(places: set[Path], recursive: bool, ready: threading.Event) -> None:
        try:
            for changes in watchfiles.watch(
                *places,
                watch_filter=matters,
                recursive=recursive,
                stop_event=stop,
                rust_timeout=_WAKE_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                ready.set()
                for name in sorted({name for _, name in changes}, reverse=True):
                    saved.put(name)
        except Exception as error:
            saved.put(error)
        ready.set()

    states: dict[str, tuple[int, ...]] = {}

    def next_save() -> str:
        changed = None
        while changed is None or not saved.empty():
            if isinstance(name := saved.get(), Exception):
                raise WalletError(f"cannot watch {paths[0]}: {name}") from name
            # One save can be reported in two parts.
            if states.get(name) != (state := _state(name)):
                changed, states[name] = name, state
        return os.path.relpath(changed)

    with ExitStack() as cleanup:
        # An editor may save by replacing a file, which only its folder shows.
        beside = {path.parent for path in resolved - folders}
        for places, recursive in ((folders, True), (beside, False)):
            if places:
                ready = threading.Event()
                thread = threading.Thread(target=watch, args=(places, recursive, ready))
                thread.start()
                cleanup.callback(thread.join)
                cleanup.callback(stop.set)
                ready.wait()
        yield next_save


def _state(name: str) -> tuple[int, ...]:
    with suppress(OSError):
        found = os.stat(name)
        return found.st_ino, found.st_ctime_ns, found.st_size
    return ()


def _is_output(path: Path) -> bool:
    """Whether standard output or standard error goes to that file."""
    with suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False
