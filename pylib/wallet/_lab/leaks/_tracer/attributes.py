"""Models of reading and writing an attribute of an instance, a class or a module."""

from types import MemberDescriptorType, ModuleType
from typing import Any

from .heap import MISSING, SCALARS, Heap
from .labels import Mark, Site
from .operations import Model, Operation


def _namespace(owner: Any) -> Any:
    """Where its attributes' writes are kept: with its dict, so that `vars` sees them too."""
    if issubclass(type(owner), type) or not type(owner).__dictoffset__:
        return owner
    try:
        return object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return owner


def _holder(owner: Any, name: str) -> Any:
    """The namespace or the class that `name` comes from."""
    space = _namespace(owner)
    if type(space) is dict and name in space:
        return space
    for base in (owner if issubclass(type(owner), type) else type(owner)).__mro__:
        if name in vars(base):
            return space if type(vars(base)[name]) is MemberDescriptorType else base
    return space


def _current(owner: Any, name: str) -> Any:
    """The attribute, as far as that can be had without running code."""
    holder = _holder(owner, name)
    if type(holder) is dict or issubclass(type(holder), type):
        return (holder if type(holder) is dict else vars(holder)).get(name, MISSING)
    is_slot = type(getattr(type(owner), name, None)) is MemberDescriptorType
    try:
        return object.__getattribute__(owner, name) if is_slot else MISSING
    except AttributeError:
        return MISSING


def load(heap: Heap, owner: Any, name: str, value: Any, site: Site, reference: Mark) -> Mark:
    if type(owner) in SCALARS:
        return reference
    return heap.load(_holder(owner, name), name, value, site, reference)


def get(op: Operation) -> Model:
    """`getattr`."""
    value = yield
    return load(op.heap, op.values[0], op.values[1], value, op.site, op.marks[0])


def has(op: Operation) -> Model:
    """`hasattr`."""
    yield
    owner, name = op.values
    return load(op.heap, owner, name, _current(owner, name), op.site, None)


def put(op: Operation) -> Model:
    """`setattr`, or with no value `delattr`."""
    owner, name, value = (*op.values, MISSING)[:3]
    before = _current(owner, name)
    yield
    is_named = issubclass(type(owner), type | ModuleType)
    place = f"{(owner if is_named else type(owner)).__name__}.{name}"
    write = op.write(place, op.marks[2] if len(op.marks) > 2 else None)
    op.heap.store(_namespace(owner), name, before, value, write)
    return None
