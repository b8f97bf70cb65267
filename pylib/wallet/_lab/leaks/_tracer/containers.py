"""Models of the native methods of dicts, sets and sequences."""

import bisect
import collections
import heapq
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from .heap import MISSING, SEQUENCES
from .labels import Mark, merge
from .operations import Model, Operation

# Comparing a longer one at each step would make draining it take quadratic time.
_MOST_COMPARED = 256


def find(owner: Any, name: str) -> Callable[[Operation], Model] | None:
    """The model of the method `name` of `owner`, if it has a special one."""
    for kinds, models in _MODELS:
        if issubclass(type(owner), kinds):
            return models.get(name)
    return None


def _place(owner: Any) -> str:
    return f"an item of a {type(owner).__name__}"


def _at(owner: Any, key: Any) -> Any:
    """What a dict or a set has for `key`."""
    if issubclass(type(owner), set):
        return True if key in owner else MISSING
    return dict.get(owner, key, MISSING)


def _key(op: Operation) -> Mark:
    return op.heap.contents(op.values[1], op.site, op.marks[1], 64)


def _load(op: Operation, value: Any) -> Mark:
    return op.heap.load(op.values[0], op.values[1], value, op.site, op.marks[0], _key(op))


def _store(op: Operation, before: Any, label: Mark) -> None:
    owner, key = op.values[:2]
    write = op.write(_place(owner), label, _key(op))
    if label or write.key or not op.literal:
        op.heap.store(owner, key, before, _at(owner, key), write)


def _get(op: Operation) -> Model:
    """Also `pop`, `setdefault`, and a defaultdict's subscript, which may change the item."""
    before = _at(*op.values[:2])
    label = _load(op, before)
    yield
    default = op.marks[2] if before is MISSING and len(op.marks) > 2 else None
    if _at(*op.values[:2]) is not before:
        _store(op, before, default)
    return merge(label, default)


def _contains(op: Operation) -> Model:
    yield
    return _load(op, _at(*op.values[:2]))


def _set(op: Operation) -> Model:
    """Also deletes, and adds to a set."""
    before = _at(*op.values[:2])
    yield
    _store(op, before, op.marks[2] if len(op.marks) > 2 else None)
    return None


def _update(op: Operation, counts: bool = False) -> Model:
    """Whatever changes many keys. If it `counts`, each new value comes from the old one."""
    owner, heap = op.values[0], op.heap
    is_set = issubclass(type(owner), set)
    before = dict.fromkeys(owner, True) if is_set else dict(dict.items(owner))
    # Where each key comes from is known for keywords and for a dict.
    given: dict[Any, tuple[Mark, Mark]] = {}
    source = op.argument(1, "", {})
    if type(source) is dict and not is_set:
        keys = heap.items(source, op.site, op.marks[-1 - len(op.keywords)], "keys")
        for key, value in source.items():
            given[key] = heap.load(source, key, value, op.site, op.marks[1]), keys
        rest = None
    else:
        rest = op.everything(1)
    for name, mark in zip(reversed(op.keywords), reversed(op.marks), strict=False):
        given[name] = mark, None
    yield
    rest = merge(rest, op.received)
    for key in {*before, *(owner if is_set else dict.keys(owner))}:
        old, new = before.get(key, MISSING), _at(owner, key)
        if key in given or old is not new:
            label, by = given.get(key, (None if is_set else rest, rest))
            if counts:
                label = heap.load(owner, key, old, op.site, op.marks[0], by)
            if label or by or not op.literal:
                heap.store(owner, key, old, new, op.write(_place(owner), label, by))
    return op.marks[0]


def _view(part: str) -> Callable[[Operation], Model]:
    def model(op: Operation) -> Model:
        yield
        return op.heap.items(op.values[0], op.site, op.marks[0], part)

    return model


def _count(op: Operation) -> Model:
    """The native half of `Counter.update`."""
    return _update(op, counts=True)


def _pop_any(op: Operation) -> Model:
    """A set's `pop` and a dict's `popitem`, which pick the key."""
    owner, label = op.values[0], op.everything()
    item = yield
    key, before = (item, True) if issubclass(type(owner), set) else item
    op.heap.store(owner, key, before, MISSING, op.write(_place(owner), None))
    return label


def _clear(op: Operation) -> Model:
    """Of a dict or a set. Only the loss of what no request has put there is a write."""
    owner = op.values[0]
    lost = [(key, _at(owner, key)) for key in op.heap.untouched(owner)]
    yield
    op.heap.forget(owner)
    for key, before in lost:
        op.heap.store(owner, key, before, MISSING, op.write(_place(owner), None))
    return None


def _rearrange(op: Operation) -> Model:
    """Whatever moves or removes the items of an ordered container."""
    owner = op.values[0]
    before = op.heap.untouched(owner) if len(owner) <= _MOST_COMPARED else None
    yield
    if not owner:
        op.heap.forget(owner)
    write = op.write(f"a {type(owner).__name__}", None)
    if before is None:
        op.heap.change(owner, write)
    else:
        op.heap.rearrange(owner, before, write)
    return None


def _add(op: Operation, value: Any, label: Mark) -> None:
    if label or not op.literal:
        op.heap.add(op.values[0], value, op.write(_place(op.values[0]), label))


def _append(op: Operation) -> Model:
    """Whatever puts its last argument into a sequence."""
    yield
    _add(op, op.values[-1], op.marks[-1])
    return None


def _extend(op: Operation) -> Model:
    (owner, source), length = op.values, len(op.values[0])
    if type(source) in SEQUENCES:
        added = [(v, element(op, source, i, op.marks[1])) for i, v in enumerate(list(source))]
        yield
    else:
        label = op.heap.items(source, op.site, op.marks[1])
        yield
        added = [(value, merge(label, op.received)) for value in islice(owner, length, None)]
    for value, label in added:
        _add(op, value, label)
    return op.marks[0]


def element(op: Operation, sequence: Any, index: int, reference: Mark) -> Mark:
    """The label of one item."""
    ledger, write = op.heap.ledger, op.heap.element(sequence, index)
    if write:
        return ledger.read(write, write.label, op.site, reference)
    # Which item is there depends on what earlier requests have moved or taken.
    moves = op.heap.changes(sequence)
    return merge(reference, ledger.read(moves[0], None, op.site, reference)) if moves else reference


def _index(op: Operation) -> Model:
    owner, index = op.values
    indices = range(len(owner))
    label = op.marks[1]
    if type(index) is slice and id(owner) not in op.heap.shadows:
        label = merge(label, op.marks[0])
    elif type(index) is slice:
        for each in indices[index]:
            label = merge(label, element(op, owner, each, op.marks[0]))
    else:
        label = merge(element(op, owner, indices[index], op.marks[0]), label)
    yield
    return label


def _assign(op: Operation) -> Model:
    owner, index, value = op.values
    if type(index) is slice and type(value) in SEQUENCES and not value:
        return (yield from _rearrange(op))
    yield
    if type(index) is not slice:
        _add(op, value, op.marks[2])
    elif type(value) in SEQUENCES:
        for item in list(value):
            _add(
                op, item, op.heap.items(value, op.site, op.marks[2]) if value is not owner else None
            )
    return None


def _replace_first(op: Operation) -> Model:
    label = element(op, op.values[0], 0, op.marks[0])
    yield from _append(op)
    return merge(label, op.marks[-1])


def _pop_first(op: Operation) -> Model:
    return _take(op, 0)


def _pop(op: Operation) -> Model:
    return _take(op, op.argument(1, "", -1))


def _take(op: Operation, index: int) -> Model:
    owner, heap = op.values[0], op.heap
    write, label = heap.element(owner, index), element(op, owner, index, op.marks[0])
    value = yield
    if write:
        heap.remove(owner, value, write)
    else:
        heap.change(owner, op.write(f"a {type(owner).__name__}", None))
    return label


def _each(model: Callable[[Operation], Model], names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), model)


FUNCTIONS: dict[Any, Callable[[Operation], Model]] = {
    **dict.fromkeys((heapq.heappush, bisect.insort, bisect.insort_left), _append),
    **dict.fromkeys((heapq.heapreplace, heapq.heappushpop), _replace_first),
    heapq.heappop: _pop_first,
    heapq.heapify: _rearrange,
    vars(collections)["_count_elements"]: _count,
}
_KEYED = {"__contains__": _contains, "clear": _clear} | _each(_update, "update __ior__ __init__")
_MODELS: list[tuple[Any, dict[str, Callable[[Operation], Model]]]] = [
    (
        dict,
        _KEYED
        | _each(_get, "__getitem__ get pop setdefault")
        | _each(_set, "__setitem__ __delitem__")
        | _each(_view("keys"), "keys __iter__")
        | {"values": _view("values"), "items": _view("items")}
        | {"popitem": _pop_any, "move_to_end": _rearrange},
    ),
    (
        set,
        _KEYED
        | _each(_set, "add discard remove")
        | _each(_update, "difference_update intersection_update symmetric_difference_update")
        | _each(_update, "__isub__ __iand__ __ixor__")
        | {"__iter__": _view("keys"), "pop": _pop_any},
    ),
    (
        (list, deque),
        _each(_append, "append appendleft insert")
        | _each(_extend, "extend extendleft __iadd__")
        | _each(_rearrange, "sort reverse rotate remove clear __delitem__")
        | {"__getitem__": _index, "__setitem__": _assign, "__iter__": _view("items")}
        | {"pop": _pop, "popleft": _pop_first},
    ),
    (tuple, {"__getitem__": _index, "__iter__": _view("items")}),
]
