"""Finds numpy's generators that were made without a seed, and reseeds them."""

import gc
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from _wallet import watch

_ENTROPY_BITS = 128
# A Mersenne twister rewrites its whole state after so many words, and keeps no trace of its seed.
_TWIST = 624
# How far one is followed from its own seed, and from every other.
_OWN_TWISTS, _OTHER_TWISTS = 2000, 4


class Generators:
    """Takes over the entropy of `module`, which is numpy.random.bit_generator."""

    def __init__(self, module: Any) -> None:
        self._module = module
        # Each value that a `SeedSequence` has drawn, and where.
        self._drawn: dict[int, watch.Site] = {}
        # The collector no longer lists what is frozen, so the zygote's finds are kept.
        self._found: dict[int, Any] = {}
        # As young as any that are still to be found.
        self._witness: list[None] = []
        self._global_seed: list[int] = []
        module.randbits = self._draw

    def _draw(self, bits: int) -> int:
        entropy = watch.unseen_random(bits)
        if watch.is_on:
            self._drawn[entropy] = watch.here()
        return entropy

    def renew_global(self) -> None:
        self._witness = []
        if numpy := sys.modules.get("numpy.random"):
            seed = watch.unseen_random(_ENTROPY_BITS).to_bytes(_ENTROPY_BITS // 8)
            self._global_seed = list(memoryview(seed).cast("I"))
            numpy.seed(self._global_seed)

    def renewals(self) -> list[Callable[[], object]]:
        """Blames the line of any generator that is unseeded, or may be, and cannot be renewed."""
        if not (numpy := sys.modules.get("numpy.random")):
            return []
        kinds = (numpy.SeedSequence, numpy.BitGenerator, numpy.RandomState)
        self._search(kinds)
        shared = numpy.mtrand._rand._bit_generator
        for each in (shared, shared._seed_seq):
            self._found.pop(id(each), None)
        sequences, generators, legacy = (
            [each for each in self._found.values() if isinstance(each, kind)] for kind in kinds
        )
        unseeded = [each for each in generators if self._follows_its_draw(each)]
        self._check(numpy, [each for each in generators if each not in unseeded])
        sequences = [each for each in sequences if self._site(each)]
        legacy = [each for each in legacy if each._bit_generator in unseeded]
        return [partial(self._renew, sequences, unseeded, legacy)] if sequences else []

    def _search(self, kinds: tuple[type, ...]) -> None:
        # A look at the zygote's objects copies their pages, but a function may freeze its own too.
        if not any(each is self._witness for each in gc.get_objects()):
            gc.unfreeze()
        objects = gc.get_objects()
        self._found |= {id(each): each for each in objects if issubclass(type(each), kinds)}

    def _site(self, sequence: Any) -> watch.Site | None:
        entropy = getattr(sequence, "entropy", None)
        return self._drawn.get(entropy) if type(entropy) is int else None

    def _follows_its_draw(self, generator: Any) -> bool:
        sequence = generator._seed_seq
        if not self._site(sequence):
            return False
        return _stream(generator) in _streams(type(generator)(sequence), _OWN_TWISTS)

    def _check(self, numpy: Any, generators: list[Any]) -> None:
        """These are seeded, or have been given a state, which may be an unseeded one's."""
        streams = {
            stream: site
            for kind in {type(each) for each in generators}
            for entropy, site in self._drawn.items()
            for stream in _streams(kind(self._module.SeedSequence(entropy)), _OTHER_TWISTS)
        }
        if generators and self._global_seed:
            as_seeded = numpy.RandomState(self._global_seed)._bit_generator
            streams |= dict.fromkeys(_streams(as_seeded, _OTHER_TWISTS), watch.here())
        for generator in generators:
            site = self._site(generator._seed_seq)
            is_copy = site and site.stack[0].file.endswith("numpy/random/_pickle.py")
            is_unknown = site and not is_copy and not _keeps_its_stream(generator)
            if site := site if is_unknown else streams.get(_stream(generator)):
                watch.blame(site, watch.DREW)

    def _renew(self, sequences: list[Any], generators: list[Any], legacy: list[Any]) -> None:
        fresh: dict[int, int] = {}
        for sequence in sequences:
            if (old := sequence.entropy) not in fresh:
                fresh[old] = watch.unseen_random(_ENTROPY_BITS)
                self._drawn[fresh[old]] = self._drawn[old]
            # In place, since it may yet spawn others.
            sequence.__init__(**sequence.state | {"entropy": fresh[old]})
        for generator in generators:
            generator.state = type(generator)(generator._seed_seq).state
        for each in legacy:
            each.set_state(each._bit_generator.state)  # drops a normal deviate drawn ahead


def _keeps_its_stream(generator: Any) -> bool:
    """Whether a part of its state comes from its seed and never changes."""
    return not {"inc", "counter"}.isdisjoint(generator.state.get("state", ()))


def _stream(generator: Any) -> object:
    """What tells its sequence of numbers from others, for as long as possible."""
    state = generator.state.get("state", {})
    if "key" in state:
        return tuple(state["key"][-2:].tolist())
    return state.get("inc") or repr(generator.state)


def _streams(generator: Any, twists: int) -> Iterator[object]:
    """What `_stream` gives as a newly seeded `generator` runs on."""
    for _ in range(twists if type(generator).__name__ == "MT19937" else 1):
        yield _stream(generator)
        generator.random_raw(_TWIST, output=False)
