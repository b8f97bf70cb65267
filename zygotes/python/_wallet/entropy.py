"""Reseeds the generators that a snapshot would otherwise hand, in one state, to all its copies."""

import os
import random
import sys

_SEED_SIZE = 48


def reseed() -> None:
    """Give fresh seeds to the global generators of the libraries that are loaded."""
    random.seed(os.urandom(_SEED_SIZE))
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(list(memoryview(os.urandom(_SEED_SIZE)).cast("I")))
    # OpenSSL reseeds when the process id changes, but a copy of a snapshot keeps that id.
    if ssl := sys.modules.get("_ssl"):
        ssl.RAND_add(os.urandom(_SEED_SIZE), _SEED_SIZE)
    # The wheel of `cryptography` has an OpenSSL of its own.
    if bindings := sys.modules.get("cryptography.hazmat.bindings._rust"):
        bindings._openssl.lib.RAND_add(os.urandom(_SEED_SIZE), _SEED_SIZE, _SEED_SIZE)
