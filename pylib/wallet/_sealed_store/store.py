"""An app's data by name: sealed on its way to a backend, and checked on its way back."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import TypeVar

from . import versions
from .sealing import IntegrityError, Name, Opened, Sealer
from .versions import ABSENT, ConflictError, VersionError
from .wire import PATH, Backend

_T = TypeVar("_T")
MAX_TRIES = 100
_MAX_PAUSE_MS = 1000


class Store:
    """`sealer` is called for each operation, since keys come only with a request, and can change.

    `cite` is given the citation of all that a caller is told of.
    """

    def __init__(
        self,
        sealer: Callable[[], Sealer],
        backend: Backend,
        cite: Callable[[bytes], object] = lambda _: None,
    ) -> None:
        self._sealer = sealer
        self._backend = backend
        self._cite = cite

    def write(
        self, name: Name, source: Callable[[], Iterable[bytes]], if_version: str | None = None
    ) -> str:
        """Store the data that each call of `source` gives, and return its version."""
        if if_version is not None:
            return self.write_once(name, source(), if_version)
        # By the clock alone, a version is nearly always above the stored one.
        version = versions.after(ABSENT)
        for _ in _tries(name):
            if self._put(name, source(), version, f"<{version}"):
                break
            try:
                version = versions.after(self._peek(self._sealer(), name))
            except IntegrityError:
                return self.write_once(name, source())
        return version

    def write_once(self, name: Name, pieces: Iterable[bytes], if_version: str | None = None) -> str:
        """As `write`, for data that cannot be sent again."""
        versions.check(if_version)
        before = if_version or ABSENT
        if if_version is None:
            # What fails its check has no version to exceed, and can still be replaced.
            with suppress(IntegrityError):
                before = self._peek(self._sealer(), name)
        version = versions.after(before)
        if not self._put(name, pieces, version, "" if if_version is None else f"={before}"):
            cause = f"is not at version {before}" if before else "exists already"
            raise ConflictError(f"{_describe(name)} {cause}")
        if if_version is not None:
            sealer = self._sealer()
            self._cite(sealer.citation(sealer.path(name), before))
        return version

    def change(
        self, name: Name, changed: Callable[[bytes | None], bytes], if_version: str | None = None
    ) -> str:
        """Store what `changed` makes of the data, or of None, with no other write in between."""
        versions.check(if_version)
        for _ in _tries(name):
            sealer = self._sealer()
            path = sealer.path(name)
            with closing(self._backend.get(path)) as entries:
                opened = (sealer.open(path, each, _describe(name)) for _, each in entries)
                found = [(b"".join(each.data), each.version) for each in opened]
            data, before = found[0] if found else (None, ABSENT)
            try:
                if if_version not in (None, before):
                    raise ConflictError(f"{_describe(name)} {_state(before)}")
                version = versions.after(before)
                if self._put(name, [changed(data)], version, f"={before}"):
                    break
            except Exception:
                self._cite(sealer.citation(path, before))
                raise
        self._cite(sealer.citation(path, before))
        return version

    def read(
        self,
        name: Name,
        take: Callable[[Iterator[bytes]], _T],
        version: str | None = None,
        at_least: str | None = None,
    ) -> tuple[_T, str]:
        """What `take` makes of the data, all of which it must read, and the data's version."""
        versions.check(version, at_least)
        sealer, what = self._sealer(), _describe(name)
        path = sealer.path(name)

        def accept(found: str) -> None:
            self._cite(sealer.citation(path, found))
            if version not in (None, found):
                raise VersionError(f"{what} {_state(found)}, and {version or 'none'} is demanded")
            if at_least and found < at_least:
                raise VersionError(f"{what} {_state(found)}, and at least {at_least} is demanded")

        taken = []
        # Closed here, since an exception that the caller keeps would hold the backend's stream.
        with closing(self._backend.get(path)) as entries:
            for _, pieces in entries:
                # Opened under the path that was asked for, whichever the backend claims.
                opened = sealer.open(path, pieces, what)
                accept(opened.version)
                taken.append((take(opened.data), opened.version))
        if not taken:
            accept(ABSENT)
            raise FileNotFoundError(f"{what} does not exist")
        return taken[0]

    def version(self, name: Name) -> str:
        """It reads only the start of the object."""
        sealer = self._sealer()
        version = self._peek(sealer, name)
        self._cite(sealer.citation(sealer.path(name), version))
        return version

    def read_all(self, folder: Name, take: Callable[[Opened], _T]) -> list[_T]:
        """As `read`, for all that the backend admits to having below `folder`."""
        sealer = self._sealer()
        root, what = f"{sealer.path(folder)}/", f"something in {_describe(folder)}"
        self._cite(sealer.citation(root, ABSENT))
        taken: dict[str, _T] = {}
        with closing(self._backend.scan(root[:-1])) as entries:
            for path, pieces in entries:
                if not (PATH.fullmatch(path) and path.startswith(root)) or path in taken:
                    raise IntegrityError(f"{what} is listed twice, or belongs elsewhere")
                opened = sealer.open(path, pieces, what)
                self._cite(sealer.citation(path, opened.version))
                taken[path] = take(opened)
        return list(taken.values())

    def delete(self, name: Name) -> None:
        self._backend.delete(self._sealer().path(name))

    def _put(self, name: Name, pieces: Iterable[bytes], version: str, condition: str) -> bool:
        sealer = self._sealer()
        return self._backend.put(sealer.path(name), sealer.seal(name, pieces, version), condition)

    def _peek(self, sealer: Sealer, name: Name) -> str:
        path = sealer.path(name)
        with closing(self._backend.head(path)) as entries:
            heads = [b"".join(pieces) for _, pieces in entries]
        return sealer.open(path, iter(heads), _describe(name)).version if heads else ABSENT


def _tries(name: Name) -> Iterator[None]:
    """Pauses for longer and longer at random, so that rival writers spread out."""
    for number in range(MAX_TRIES):
        if number > 1:
            # Not from `random`, whose sequence may be the function's own.
            time.sleep(os.urandom(1)[0] / 256 * min(2**number, _MAX_PAUSE_MS) / 1000)
        yield
    raise ConflictError(f"{_describe(name)} was changed by others during {MAX_TRIES} tries")


def _state(version: str) -> str:
    return f"is at version {version}" if version else "does not exist"


def _describe(name: Name) -> str:
    return f"the stored {name[0]} {'/'.join(name[1:])!r}"
