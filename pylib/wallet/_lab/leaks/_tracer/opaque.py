"""Models of native objects whose parts cannot be seen: buffers, arrays, queues and iterators."""

import gc
import io
from types import GeneratorType, WrapperDescriptorType
from typing import Any
from weakref import ProxyTypes

from .labels import Mark, merge
from .operations import Model, Operation, pure


def change(op: Operation, owner: Any, label: Mark) -> None:
    op.heap.change(owner, op.write(_place(owner), label))


def _place(owner: Any) -> str:
    return f"a {type(owner).__name__} object"


def iterators() -> dict[int, Any]:
    """The native iterators that exist now, by id. A generator's own instructions are followed."""
    held = gc.get_referents(*gc.get_objects())
    kinds = {
        id(kind)
        for kind in dict(zip(map(id, map(type, held)), map(type, held), strict=True)).values()
        if type(vars(kind).get("__next__")) is WrapperDescriptorType
        and not issubclass(kind, (GeneratorType, io.IOBase, *ProxyTypes))
    }
    return {id(each): each for each in held if id(type(each)) in kinds}


def move_on(op: Operation, owner: Any, label: Mark) -> None:
    """`owner` goes on from where it was, which `label` includes."""
    for write in op.heap.changes(owner):
        if write.crossing:
            write.crossing.evolves = True
    op.heap.forget(owner)
    change(op, owner, label)


def advance(op: Operation) -> Model:
    """Each call gives the next value: a random generator's or an iterator's."""
    label = op.everything()
    yield
    move_on(op, op.values[0], label)
    return label


def drain(op: Operation, reads: bool) -> Model:
    """Takes something out. Once it is empty, nothing is left of what requests have put in."""
    owner, label = op.values[0], op.everything() if reads else None
    yield
    is_empty = owner.empty() if hasattr(owner, "empty") else not owner
    if not op.heap.changes(owner):
        change(op, owner, None)
    elif is_empty:
        op.heap.forget(owner)
    return label


def get_item(op: Operation) -> Model:
    """An item of a native array, which makes a new object for it on each read."""
    (owner, index), heap = op.values, op.heap
    shadow = heap.shadows.get(id(owner))
    if type(index) is not int or not shadow or (shadow.whole and index not in shadow.keyed):
        return (yield from pure(op))
    yield
    return heap.load(owner, index, Ellipsis, op.site, op.marks[0], op.marks[1])


def set_item(op: Operation) -> Model:
    owner, index = op.values[:2]
    is_all = index is Ellipsis
    if type(index) is slice and type(type(owner).__len__) is WrapperDescriptorType:
        is_all = len(range(len(owner))[index]) == len(owner)
    label = op.everything(1)
    yield
    if type(index) is int:
        op.heap.store(owner, index, None, Ellipsis, op.write(_place(owner), label))
        return None
    if is_all:
        op.heap.forget(owner)
    change(op, owner, merge(label, op.received))
    return None
