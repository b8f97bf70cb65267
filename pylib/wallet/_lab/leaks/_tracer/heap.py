"""The shadow heap: for each object that a request has changed, who last wrote each part of it."""

import sys
import weakref
from collections import Counter, deque
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

from .labels import Mark, Site, merge, merge_all
from .ledger import Ledger, Write

MISSING: Any = object()
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
SEQUENCES = (list, tuple, deque)
_CONTAINERS = (dict, set, frozenset, *SEQUENCES)
# Above this many writes, those of a new container are read as one.
_EXACT = 64


class Shadow:
    """The writes to one object.

    Items of a sequence go by the identity of their value, so sorting or shifting them costs nothing
    here. `whole` is for changes that have no key, such as all those of a native object.
    """

    __slots__ = ("elements", "keyed", "owner", "since", "summary", "whole")

    def __init__(self, owner: object, since: int) -> None:
        self.owner, self.since = owner, since
        self.keyed: dict[Any, Write] = {}
        self.elements: dict[int, list[Write]] = {}
        self.whole: list[Write] = []
        self.summary: Mark = None


class Heap:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.shadows: dict[int, Shadow] = {}
        self._prune_at = 1 << 14

    def new_write(self, site: Site, place: str, label: Mark, key: Mark = None) -> Write:
        return Write(self.ledger.request, site, place, label, key, self.ledger.known(label))

    def _shadow(self, owner: object, write: Write) -> Shadow:
        address = id(owner)
        shadow = self.shadows.get(address)
        if shadow is None:
            if len(self.shadows) > self._prune_at:
                self.prune()
            # An id means nothing once its object is gone. But a file must close when it is dropped.
            if type(owner).__weakrefoffset__:
                owner = weakref.ref(owner, lambda _: self.shadows.pop(address, None))
            shadow = self.shadows[address] = Shadow(owner, write.request)
        shadow.summary = merge(shadow.summary, merge(write.label, write.key))
        return shadow

    def prune(self) -> None:
        """Let go of the objects that only their shadows keep alive."""
        for address, shadow in list(self.shadows.items()):
            if type(shadow.owner) is not weakref.ref and sys.getrefcount(shadow.owner) <= 2:
                del self.shadows[address]
                shadow.owner = None
        self._prune_at = max(self._prune_at, 2 * len(self.shadows))

    def forget(self, owner: object) -> None:
        self.shadows.pop(id(owner), None)

    def store(self, owner: object, key: Any, before: Any, value: Any, write: Write) -> None:
        """`write` has replaced `before` by `value`; either may be MISSING."""
        keyed = self._shadow(owner, write).keyed
        last = keyed.get(key)
        write.value = id(value)
        write.initial = last.initial if last else _essence(before)
        if last and last.crossing and write.label and write.label.bits & last.crossing.bit:
            last.crossing.evolves |= type(value) in SCALARS
        is_emptied = type(value) in _CONTAINERS and type(before) is type(value) and not value
        is_restored = is_emptied or write.initial == _essence(value)
        # A request that tidies up after itself leaves nothing to find.
        if is_restored and not write.label and (value is MISSING or not write.key):
            keyed.pop(key, None)
        else:
            keyed[key] = write

    def load(
        self, owner: object, key: Any, value: Any, site: Site, reference: Mark, by: Mark = None
    ) -> Mark:
        """The label of `value`, which is at `key`. `by` is the label of the key."""
        shadow = self.shadows.get(id(owner))
        write = shadow.keyed.get(key) if shadow else None
        if write is None or write.value != id(value):
            return merge(reference, by)
        return merge(self.ledger.look_up(write, site, reference, by), by)

    def add(self, sequence: Any, value: Any, write: Write) -> None:
        writes = self._shadow(sequence, write).elements.setdefault(id(value), [])
        write.value = id(value)
        writes.append(write)
        del writes[: -len(sequence)]

    def element(self, sequence: Any, index: int) -> Write | None:
        """The write that put the item at `index` there. Equal items count from the end."""
        shadow, value = self.shadows.get(id(sequence)), sequence[index]
        writes = shadow.elements.get(id(value)) if shadow else None
        if not writes or writes[0].request == self.ledger.request:
            return writes[-1] if writes else None
        rank = sum(item is value for item in list(sequence)[index:])
        return writes[-rank] if rank <= len(writes) else None

    def remove(self, sequence: Any, value: Any, write: Write) -> None:
        """Undo `add`."""
        elements = self.shadows[id(sequence)].elements
        elements[id(value)] = [each for each in elements[id(value)] if each is not write]

    def change(self, owner: object, write: Write) -> None:
        """A write to no particular part of `owner`."""
        whole = self._shadow(owner, write).whole
        if whole and whole[-1].request == write.request:
            last = whole.pop()
            if last.label and not write.label:
                write = last
            write.label = merge(write.label, last.label)
        whole.append(write)

    def changes(self, owner: object) -> list[Write]:
        """The writes that `change` has noted, oldest first."""
        shadow = self.shadows.get(id(owner))
        return list(shadow.whole) if shadow else []

    def untouched(self, owner: Any) -> list[Any]:
        """The items of a container that no request has written, in order. Of a dict, the keys."""
        shadow = self.shadows.get(id(owner))
        if shadow is None:
            return list(owner)
        if issubclass(type(owner), SEQUENCES):
            return [item for item in owner if id(item) not in shadow.elements]
        return list(filterfalse(shadow.keyed.__contains__, owner))

    def rearrange(self, owner: object, before: list[Any], write: Write) -> None:
        """`write` may have moved or removed some of the items that were `untouched` before it."""
        old, new = (hash(tuple(map(id, items))) for items in (before, self.untouched(owner)))
        if old == new:
            return
        whole = self._shadow(owner, write).whole
        if not whole or whole[-1].request != write.request:
            write.initial = old
            whole.append(write)
        elif whole[-1].initial == new:
            whole.pop()

    def _live(self, owner: Any, shadow: Shadow) -> Iterator[Write]:
        """The writes whose effect is still there."""
        yield from shadow.whole
        for key, write in list(shadow.keyed.items()):
            if issubclass(type(owner), dict):
                is_live = id(dict.get(owner, key, MISSING)) == write.value
            elif issubclass(type(owner), set):
                is_live = (key in owner) == (write.value != id(MISSING))
            else:
                is_live = type(key) is int  # an item of an array, and not an attribute
            if is_live:
                yield write
        if shadow.elements:
            for address, count in Counter(map(id, owner)).items():
                yield from shadow.elements.get(address, [])[-count:]

    def extent(self, owner: object, site: Site, reference: Mark) -> Mark:
        """The label of how much `owner` holds, which tells nothing of what."""
        shadow = self.shadows.get(id(owner))
        if shadow and shadow.since != self.ledger.request:
            for write in self._live(owner, shadow):
                if write.request != self.ledger.request:
                    return self.ledger.read(write, None, site, reference)
        return reference

    def items(self, owner: object, site: Site, reference: Mark, part: str = "items") -> Mark:
        """The label of all the `part` of `owner` ("keys", "values" or both), one level deep."""
        return merge(reference, merge_all(self._labels(owner, site, reference, part).values()))

    def _labels(self, owner: object, site: Site, reference: Mark, part: str) -> dict[int, Mark]:
        """The labels of what `owner` holds, by the id of the item, or under 0 for any item."""
        shadow = self.shadows.get(id(owner))
        if shadow is None:
            return {}
        if shadow.since == self.ledger.request and (
            not shadow.summary or len(shadow.keyed) + len(shadow.elements) > _EXACT
        ):
            return {0: shadow.summary}
        labels: dict[int, Mark] = {}
        for write in self._live(owner, shadow):
            label = merge(
                None if part == "keys" else write.label, None if part == "values" else write.key
            )
            label = self.ledger.read(write, label, site, reference)
            labels[write.value] = merge(labels.get(write.value), label)
        return labels

    def contents(self, value: Any, site: Site, reference: Mark, budget: int) -> Mark:
        """As `items`, and through nested containers, of which it visits up to `budget` items."""
        if type(value) in SCALARS:
            return reference
        merged, seen, pending = reference, {id(value)}, [(value, reference)]
        while pending:
            owner, reference = pending.pop()
            labels = self._labels(owner, site, reference, "items")
            merged = merge(merged, merge_all(labels.values()))
            other = merge(reference, labels.get(0))
            base: Any = next((kind for kind in _CONTAINERS if issubclass(type(owner), kind)), None)
            if base and base.__len__(owner) <= budget:
                budget -= base.__len__(owner)
                for item in list(dict.values(owner) if base is dict else base.__iter__(owner)):
                    if type(item) not in SCALARS and id(item) not in seen:
                        seen.add(id(item))
                        pending.append((item, labels.get(id(item), other)))
        return merged


def _essence(value: Any) -> object:
    """Equal for two values that no code could tell apart, without keeping an object alive."""
    if value is MISSING or value is None:
        return None
    return (type(value), value) if type(value) in SCALARS else id(value)
