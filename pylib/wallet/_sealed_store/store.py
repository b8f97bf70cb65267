"""An app's data by name: sealed on its way to a backend, and checked on its way back."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import TypeVar

from .sealing import IntegrityError, Name, Sealer
from .wire import PATH, Backend

_T = TypeVar("_T")


class Store:
    """`key` is first called on first use: a function has no key while it is being imported."""

    def __init__(self, key: Callable[[], bytes], backend: Backend) -> None:
        self._key = key
        self._backend = backend

    @cached_property
    def _sealer(self) -> Sealer:
        return Sealer(self._key())

    def write(self, name: Name, pieces: Iterable[bytes]) -> None:
        self._backend.put(self._sealer.path(name), self._sealer.seal(name, pieces))

    def read(self, name: Name, take: Callable[[Iterator[bytes]], _T]) -> _T:
        """What `take` makes of the data, all of which it must read."""
        path = self._sealer.path(name)
        # Closed here, since an exception that the caller keeps would hold the backend's stream.
        with closing(self._backend.get(path)) as entries:
            # Opened under the path that was asked for, whichever the backend claims.
            taken = [take(self._sealer.open(path, each, _describe(name))[1]) for _, each in entries]
        if not taken:
            raise FileNotFoundError(f"{_describe(name)} does not exist")
        return taken[0]

    def read_all(self, folder: Name, take: Callable[[Name, Iterator[bytes]], _T]) -> list[_T]:
        """As `read`, for all that the backend admits to having below `folder`."""
        root, what = self._sealer.path(folder), f"something in {_describe(folder)}"
        taken: dict[str, _T] = {}
        with closing(self._backend.scan(root)) as entries:
            for path, pieces in entries:
                if not (PATH.fullmatch(path) and path.startswith(f"{root}/")) or path in taken:
                    raise IntegrityError(f"{what} is listed twice, or belongs elsewhere")
                taken[path] = take(*self._sealer.open(path, pieces, what))
        return list(taken.values())

    def delete(self, name: Name) -> None:
        self._backend.delete(self._sealer.path(name))


def _describe(name: Name) -> str:
    return f"the stored {name[0]} {'/'.join(name[1:])!r}"
