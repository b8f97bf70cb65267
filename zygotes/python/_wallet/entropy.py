"""Reseeds the generators that a snapshot would otherwise hand, in one state, to all its copies."""

import os
import sys
from collections.abc import Callable
from typing import Any

from _wallet.failures import Failure

_SEED_SIZE = 48
_BINDINGS = "cryptography.hazmat.bindings"
# Before this version, the native module of `cryptography` may be loaded without its OpenSSL.
_OPENSSL_IN_RUST = 41
_CHILDREN = (
    b"[wallet: child processes from before the first request are not reseeded, and may draw the "
    b"same random numbers in every request; start them in the handler]\n"
)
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
    if add := _cryptography_rand_add():
        found.append(lambda: add(os.urandom(_SEED_SIZE), _SEED_SIZE, _SEED_SIZE))
    return found


def reseed(reseeders: list[Callable[[], object]]) -> None:
    for reseeder in reseeders:
        reseeder()


def check_snapshot() -> None:
    """Refuse, or tell in every request's log, what is about to be sealed and cannot be reseeded."""
    if f"{_BINDINGS}._rust" in sys.modules and not _cryptography_rand_add():
        version = sys.modules["cryptography"].__version__
        if int(version.partition(".")[0]) >= _OPENSSL_IN_RUST:
            raise Failure(
                f"cryptography {version} cannot be reseeded, so every request would make the same "
                "keys: ask for an older version in requirements.txt"
            )
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    os.write(2, _CHILDREN)


def _cryptography_rand_add() -> Any:
    rust = sys.modules.get(f"{_BINDINGS}._rust")
    openssl = sys.modules.get(f"{_BINDINGS}._openssl") or getattr(rust, "_openssl", None)
    return getattr(getattr(openssl, "lib", None), "RAND_add", None)


def _reseed_twisters() -> None:
    for twister in _twisters:
        twister.seed(int.from_bytes(os.urandom(_SEED_SIZE)))  # an integer is not hashed first
