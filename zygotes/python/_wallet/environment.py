"""Gives a function its environment variables, and the values of its readable secrets."""

import os
from typing import Any

from _wallet import importer

_READABLE = "/dev/wallet/readable"
_environ: Any = os.environ
_environb: Any = os.environb


class _Noting(dict[bytes, bytes]):
    """The variables of a zygote. It notes each name that was looked up in vain."""

    def __missing__(self, name: bytes) -> bytes:
        _missed.add(name)
        raise KeyError(name)


_missed: set[bytes] = set()


def note_lookups() -> None:
    """A preloaded module may ask for a variable that only its function has."""
    _environ._data = _environb._data = _Noting(_environ._data)


def install(description: dict[str, Any]) -> list[str]:
    """Set the variables. If it is too late for that, give them, each as NAME=value."""
    if type(_environ._data) is _Noting:
        _environ._data = _environb._data = dict(_environ._data)
    variables: dict[str, str] = dict(description.get("env", ()))
    if names := description.get("readable"):
        entries = (
            each.partition("=") for each in importer.read_made(_READABLE).decode().split("\0")
        )
        values = {name: value for name, _, value in entries}
        variables |= {name: values[name] for name in names}
    new = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    if description.get("restart") or not _missed.isdisjoint(map(str.encode, new)):
        return [f"{name}={value}" for name, value in new.items()]
    os.environ.update(new)
    return []
