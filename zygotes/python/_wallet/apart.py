"""Gives the bootstrap its own cbor2 or cryptography, where the function has another version.

Those are in the folder `private`. Their names mean them only while a module of the bootstrap is
being imported, and at all other times the function's.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_FOLDER = f"{os.path.dirname(__file__)}/private"


class Finder:
    """Finds the bootstrap's modules, and runs each among the private ones."""

    def __init__(self) -> None:
        self._names = {file.partition(".")[0] for file in os.listdir(_FOLDER)}
        self._hidden: dict[str, ModuleType] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("_wallet.") or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            is_outermost = _FOLDER not in sys.path
            if is_outermost:
                sys.path.insert(0, _FOLDER)
                self._swap()
            try:
                loader.exec_module(module)
                if name == "_wallet.store.sealing" and "cryptography" in self._names:
                    _rehearse(module)
            finally:
                if is_outermost:
                    self._swap()
                    sys.path.remove(_FOLDER)

        if loader:
            loader.exec_module = exec_module
        return spec

    def _swap(self) -> None:
        names = [name for name in sys.modules if name.partition(".")[0] in self._names]
        shown, self._hidden = self._hidden, {name: sys.modules.pop(name) for name in names}
        sys.modules.update(shown)


def _rehearse(sealing: Any) -> None:
    """cryptography's native code looks up its classes by name, once, when it first needs them."""
    cipher = sealing.AESGCM(sealing._derive(bytes(32), bytes(32), ""))
    nonce = bytes(12)
    cipher.decrypt(nonce, memoryview(cipher.encrypt(nonce, bytearray(1), None)), None)
    try:
        cipher.decrypt(nonce, bytes(16), None)
    except sealing.InvalidTag:
        return
