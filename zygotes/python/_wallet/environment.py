"""Gives a function its environment variables, and the values of its readable secrets."""

import os
from typing import Any

from _wallet import importer

_READABLE = "/dev/wallet/readable"
_environ: Any = os.environ
_environb: Any = os.environb
_plain: dict[bytes, bytes] = _environ._data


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
    if (noted := _environ._data) is not _plain:
        # The very same dict, to which `handlers` writes.
        _plain.clear()
        _plain.update(noted)
        _environ._data = _environb._data = _plain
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
    new = {}
    for name, value in variables.items():
        if _plain.get(key := name.encode()) != (data := value.encode()):
            new[key] = data
    if description.get("restart") or not _missed.isdisjoint(new):
        return [b"=".join(each).decode() for each in new.items()]
    for key, data in new.items():
        os.putenv(key, data)
    _plain.update(new)
    return []
