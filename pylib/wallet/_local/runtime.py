"""Imports the zygote's package `_wallet`, with the stand-ins of `services` under it."""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import ParamSpec, TypeVar

from wallet._local import services

__all__ = [
    "PROVIDED",
    "api",
    "exchange",
    "failures",
    "handlers",
    "importer",
    "logs",
    "nosql",
    "storage",
]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_PACKAGE = Path(__file__).resolve().parents[1]


def _add_package(name: str, folder: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec
    sys.modules[name] = importlib.util.module_from_spec(spec)


# Or a function that has Wallet among its requirements would lose its real protection to this.
if "_wallet.bootstrap" in sys.modules:
    raise ImportError(
        "this is a trustlet, and `wallet` here is the package wallet-faas, whose objects, secrets "
        "and state are unprotected forms for tests: take it out of the function's requirements"
    )

# A wheel carries the zygote's sources (see hatch_build.py).
_SOURCES = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]
_add_package("_wallet", _SOURCES / "zygotes/python/_wallet")
# The zygote has a symbolic link to this folder, which a checkout on Windows lacks.
_add_package("_wallet.store", _PACKAGE / "_sealed_store")
_app_store = sys.modules["_wallet.app_store"] = ModuleType("_wallet.app_store")

from _wallet import api, exchange, failures, handlers, importer, logs  # noqa: E402
from _wallet.store import sealing  # noqa: E402
from _wallet.store.memory import Memory  # noqa: E402
from _wallet.store.store import Store  # noqa: E402


class _PlainSealer:
    """Stands in for the `Sealer` of `wallet.state`."""

    def __init__(self, bind: str) -> None:
        self._stamp = services.state_stamp(bind)

    def path(self, name: sealing.Name) -> str:
        return ""

    def seal(self, name: sealing.Name, pieces: Iterable[bytes], version: str) -> list[bytes]:
        data = b"".join(pieces)
        return [self._stamp.make(data), data]

    def open(self, path: str, pieces: Iterable[bytes], what: str) -> tuple[str, list[bytes]]:
        if (data := self._stamp.check(b"".join(pieces))) is None:
            raise sealing.IntegrityError(what)
        return path, [data]


vars(api.state).update(_sealer=_PlainSealer, _version_1_sealers=lambda *_: [])
vars(api.secrets)["_ask"] = services.ask_vault
vars(_app_store)["STORE"] = Store(lambda: sealing.Sealer(bytes(32)), Memory(services.stored))

from _wallet.provided.nosql import nosql  # noqa: E402
from _wallet.provided.storage import storage  # noqa: E402

PROVIDED = importer._PROVIDED


def unprotected(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """`function` of the zygote's, whose help and whose refusal outside a test say what it is."""

    @functools.wraps(function)
    def local(*arguments: _P.args, **options: _P.kwargs) -> _T:
        try:
            return function(*arguments, **options)
        except (PermissionError, RuntimeError) as error:
            services.explain(error)
            raise

    local.__doc__ = f"UNPROTECTED, for tests only. In a trustlet: {function.__doc__}"
    return local
