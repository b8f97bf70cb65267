"""Reseeds the generators that a snapshot would otherwise hand, in one state, to all its copies.

Each library is adopted as it is imported. One that has changed too much for that draws its seeds
where `watch` sees them, so it is slow rather than wrong.
"""

import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from _wallet import importer, watch

Renewal = Callable[[], object]

_SEED_BITS = 256
# Those of the global generators. They get a new seed whatever they were given before, as `random`
# does in any child, since one library's call of `seed` must not make all others repeat.
shared: list[Renewal] = []
# Each gives the renewals of one library's generators that still have no seed of anyone's choice.
_finders: list[Callable[[], list[Renewal]]] = []


def install() -> None:
    importer.after_import |= {
        "random": _adopt_random,
        "numpy.random.bit_generator": _adopt_numpy,
        "torch": _adopt_torch,
        "_ssl": _adopt_ssl,
        "psutil": _adopt_psutil,
        "pydantic_core": _adopt_pydantic,
    }


def renewals() -> list[Renewal]:
    """What gives a fresh seed to each generator that needs one, as things are now."""
    return [*shared, *(renewal for find in _finders for renewal in find())]


def _adopt_random(random: Any) -> None:
    if not hasattr(random, "_inst"):  # it is the function's own
        return
    # Not `weakref`, which a module of the function may hide.
    from _weakref import ref

    kind = random.Random
    seed, getstate, setstate = kind.seed, kind.getstate, kind.setstate
    unseeded: dict[int, Any] = {}
    # Copying a generator, or putting it back to where it was, gives it no seed.
    unseeded_states: set[int] = set()
    is_global_unseeded = True

    def note(generator: Any, is_unseeded: bool) -> None:
        nonlocal is_global_unseeded
        key = id(generator)
        if generator is random._inst:
            is_global_unseeded = is_unseeded
        elif is_unseeded and watch.is_on:
            unseeded[key] = ref(generator, lambda _: unseeded.pop(key, None))
        else:
            unseeded.pop(key, None)

    def renew(generator: Any) -> None:
        seed(generator, watch.unseen_random(_SEED_BITS))  # an integer is not hashed first

    def renew_global() -> None:
        renew(random._inst)
        note(random._inst, True)

    @wraps(seed)
    def noting_seed(self: Any, a: Any = None, version: int = 2) -> None:
        seed(self, watch.unseen_random(_SEED_BITS) if a is None else a, version)
        note(self, a is None)

    @wraps(getstate)
    def noting_getstate(self: Any) -> Any:
        state = getstate(self)
        if watch.is_on and (is_global_unseeded if self is random._inst else id(self) in unseeded):
            unseeded_states.add(hash(state[1]))
        return state

    @wraps(setstate)
    def noting_setstate(self: Any, state: Any) -> None:
        setstate(self, state)
        note(self, hash(tuple(state[1])) in unseeded_states)

    kind.seed, kind.getstate, kind.setstate = noting_seed, noting_getstate, noting_setstate
    # The module's functions are bound to the methods that it began with.
    for name in ("seed", "getstate", "setstate"):
        setattr(random, name, getattr(random._inst, name))
    shared.append(renew_global)
    _finders.append(lambda: [partial(renew, each()) for each in list(unseeded.values())])


def _adopt_numpy(bit_generator: Any) -> None:
    from _wallet.entropy_numpy import Generators

    generators = Generators(bit_generator)
    shared.append(generators.renew_global)
    _finders.append(generators.renewals)


def _adopt_torch(torch: Any) -> None:
    if not (generator := getattr(torch, "default_generator", None)):
        return
    drawn = generator.initial_seed()

    def renew() -> None:
        nonlocal drawn
        generator.manual_seed(drawn := watch.unseen_random(64))

    _finders.append(lambda: [renew] if generator.initial_seed() == drawn else [])


def _adopt_ssl(ssl: Any) -> None:
    # OpenSSL reseeds by itself. But once it has a seed, `watch` would not see what it hands out.
    ssl.RAND_bytes = os.urandom


def _adopt_psutil(psutil: Any) -> None:
    from _wallet import own_process

    _finders.append(own_process.adopt(psutil))


def _adopt_pydantic(core: Any) -> None:
    # It seeds all its hash tables once, at whichever line first needs one. Let that be this one.
    if watch.is_on and hasattr(core, "SchemaValidator"):
        watch.excuse(lambda: core.SchemaValidator({"type": "any"}))
