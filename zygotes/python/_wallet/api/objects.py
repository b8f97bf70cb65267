"""Data objects: bytes that pass between the stages of a chain with no copy (docs/objects.md)."""

import operator

from _wallet import exchange as _exchange

__all__ = ["create", "get", "input", "output"]


def create(length: int) -> int:
    """The id of a new object of `length` zeros."""
    return _exchange.objects().create(operator.index(length))


def get(id: int) -> memoryview:
    """The bytes of an object. Those of an input are read-only."""
    return _exchange.objects().get(id)


def input(index: int = 0) -> tuple[int, int]:
    """The id and the length of an input, which must be an object or bytes."""
    return _exchange.objects().input(operator.index(index))


def output(id: int) -> None:
    """Make an object the request's result, and give up all access to it."""
    _exchange.objects().output(id)
