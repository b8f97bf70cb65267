"""Reseeds the generators that a snapshot would otherwise hand, in one state, to all its copies."""

import os
import sys
from collections.abc import Callable
from typing import Any

_SEED_SIZE = 48
# The instance behind the functions of `random`, which stays in use even if a function's own
# module takes that name.
_twisters: set[Any] = set()


def reseeders() -> list[Callable[[], object]]:
    """What gives fresh seeds to the global generators of the libraries that are loaded now."""
    if twister := getattr(sys.modules.get("random"), "_inst", None):
        _twisters.add(twister)
    found: list[Callable[[], object]] = [_reseed_twisters] if _twisters else []
    if numpy := sys.modules.get("numpy.random"):
        found.append(lambda: numpy.seed(list(memoryview(os.urandom(_SEED_SIZE)).cast("I"))))
    # OpenSSL reseeds when the process id changes, but a copy of a snapshot keeps that id.
    if ssl := sys.modules.get("_ssl"):
        found.append(lambda: ssl.RAND_add(os.urandom(_SEED_SIZE), _SEED_SIZE))
    # The wheel of `cryptography` has an OpenSSL of its own.
    if bindings := sys.modules.get("cryptography.hazmat.bindings._rust"):
        add = bindings._openssl.lib.RAND_add
        found.append(lambda: add(os.urandom(_SEED_SIZE), _SEED_SIZE, _SEED_SIZE))
    return found


def reseed(reseeders: list[Callable[[], object]]) -> None:
    for reseeder in reseeders:
        reseeder()


def _reseed_twisters() -> None:
    for twister in _twisters:
        twister.seed(int.from_bytes(os.urandom(_SEED_SIZE)))  # an integer is not hashed first
