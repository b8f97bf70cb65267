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


def rehearse() -> None:
    """Stop noting, and run the code of `install` ahead of the seal."""
    _environ._data = _environb._data = dict(_environ._data)
    install({"env": {"_WALLET_REHEARSAL": ""}})
    del os.environ["_WALLET_REHEARSAL"]


def install(description: dict[str, Any]) -> list[str]:
    """Set the variables. If it is too late for that, give them, each as NAME=value."""
    variables: dict[str, str] = description.get("env", {})
    if names := description.get("readable"):
        entries = importer.read_made(_READABLE).decode().split("\0")
        values = {name: value for name, _, value in (each.partition("=") for each in entries)}
        variables = variables | {name: values[name] for name in names}
    # As bytes: the methods of os.environ would write to twice as many of the zygote's pages.
    known, new = _environ._data, {}
    for name, value in variables.items():
        if known.get(key := name.encode()) != (data := value.encode()):
            new[key] = data
    if description.get("restart") or not _missed.isdisjoint(new):
        return [b"=".join(each).decode() for each in new.items()]
    for key, data in new.items():
        os.putenv(key, data)
    known.update(new)
    return []
