"""Picks the model of a call into native code, whose instructions cannot be followed."""

import bisect
import heapq
import random
import socket
import sys
from collections import deque
from collections.abc import Callable
from types import GeneratorType, ModuleType
from typing import Any

from . import attributes, containers
from .files import Files
from .heap import SCALARS
from .labels import merge, merge_all
from .operations import Model, Operation, pure

OUTPUT_BUDGET = 1 << 22

# The names under which native objects, from StringIO to numpy's arrays, are changed.
_CHANGES = {
    *("write", "writelines", "update", "append", "extend", "insert", "add", "put", "put_nowait"),
    *("__iadd__", "__isub__", "__imul__", "__itruediv__", "__ior__", "set_result"),
}
_RESETS = {"clear", "truncate", "fill", "set", "reset", "seed", "setstate"}
# These neither show nor change what an object holds.
_NEUTRAL = {"seek", "flush", "close", "fileno", "isatty", "cursor", "__enter__", "__exit__"}
_BLIND = (isinstance, issubclass, type, id, callable, super)
_SHALLOW = (list, tuple, iter, enumerate, zip, reversed)
_SQL = ("execute", "executemany", "executescript")


class Natives:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._logs = {
            id(log): log for text in (sys.stdout, sys.stderr) for log in (text, text.buffer)
        }
        self._functions: dict[int, Callable[[Operation], Model]] = {
            id(function): model
            for function, model in {
                **files.models,
                **dict.fromkeys(_BLIND, _blind),
                **dict.fromkeys(_SHALLOW, _shallow),
                **dict.fromkeys((heapq.heappush, bisect.insort), containers.append),
                **dict.fromkeys((setattr, delattr), attributes.put),
                heapq.heappop: containers.pop_first,
                getattr: attributes.get,
                hasattr: attributes.has,
                dict: _dict,
                len: _length,
                next: _next,
                print: self._print,
            }.items()
        }

    def function(self, function: Any, op: Operation, is_method: bool) -> Model:
        """The model of calling `function`. If `is_method`, its object is already in `op`."""
        if model := self._functions.get(id(function)):
            return model(op)
        kind = type(function).__name__
        if kind in ("builtin_function_or_method", "method-wrapper"):
            owner = function.__self__
            if owner is None or issubclass(type(owner), ModuleType):
                return pure(op)
            op.values.insert(0, owner)
            op.marks.insert(0, op.callee)
        elif not op.values or not (is_method or kind.endswith("_descriptor")):
            return pure(op)
        return self.method(getattr(function, "__name__", ""), op)

    def method(self, name: str, op: Operation) -> Model:
        """The model of the method `name` of the first value."""
        owner = op.values[0]
        kind = type(owner)
        if kind in SCALARS or issubclass(kind, type):
            return pure(op)
        if name in ("__setattr__", "__delattr__"):
            return attributes.put(op)
        if name == "__getattribute__":
            return attributes.get(op)
        if issubclass(kind, dict | set | list | tuple | frozenset | deque):
            return (containers.find(owner, name) or (_shallow if name == "copy" else pure))(op)
        if issubclass(kind, socket.socket) or kind.__name__ == "_SSLSocket":
            is_send = name.startswith(("send", "write"))
            return _output(op, 1, "sent over the network") if is_send else _blind(op)
        if name in _NEUTRAL:
            return _neutral(op)
        if name in _RESETS:
            return _reset(op)
        if issubclass(kind, random.Random) or kind.__module__.startswith("numpy.random"):
            return pure(op) if _is_reseeded(owner) else _advance(op)
        if name in _CHANGES:
            return self._change(op, owner, 1)
        if kind.__module__ == "sqlite3":
            return _database(op, name)
        if name in ("__getitem__", "__setitem__") and len(op.values) > 1:
            return _array_item(op)
        return pure(op)

    def _print(self, op: Operation) -> Model:
        return self._change(op, op.argument(len(op.values), "file") or sys.stdout, 0)

    def _change(self, op: Operation, owner: Any, start: int) -> Model:
        """The values from `start` on go into `owner`."""
        if id(owner) in self._logs:
            return (yield from _output(op, start, "printed"))
        label = op.everything(start)
        result = yield
        # An immutable object, such as a Decimal, answers `+=` with a new one.
        if type(result) is type(owner) and result is not owner:
            return merge(op.marks[0], label)
        if not self._files.write(op, owner, label):
            op.heap.change(owner, op.write(_place(owner), label))
        return op.marks[0] if result is owner else None


def _place(owner: Any) -> str:
    return f"a {type(owner).__name__} object"


def _is_reseeded(generator: Any) -> bool:
    """Whether it is one of the global ones, which Wallet reseeds for each request."""
    numpy = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    return generator is vars(random)["_inst"] or generator is numpy


def _blind(op: Operation) -> Model:
    yield
    return None


def _shallow(op: Operation) -> Model:
    """It passes on its arguments' items without looking into them."""
    pairs = zip(op.values, op.marks, strict=True)
    label = merge_all(op.heap.items(value, op.site, mark) for value, mark in pairs)
    yield
    return label


def _dict(op: Operation) -> Model:
    # Pairs are taken apart.
    return _shallow(op) if issubclass(type(op.argument(0, "", {})), dict) else pure(op)


def _neutral(op: Operation) -> Model:
    yield
    return op.marks[0]


def _length(op: Operation) -> Model:
    yield
    return op.heap.extent(op.values[0], op.site, op.marks[0])


def _output(op: Operation, start: int, text: str) -> Model:
    op.heap.ledger.output(op.everything(start, OUTPUT_BUDGET), op.site, text)
    yield
    return None


def _reset(op: Operation) -> Model:
    yield
    op.heap.forget(op.values[0])
    if (label := op.everything(1)) and not _is_reseeded(op.values[0]):
        op.heap.change(op.values[0], op.write(_place(op.values[0]), label))
    return None


def _next(op: Operation) -> Model:
    # A generator's own instructions are followed.
    return pure(op) if type(op.values[0]) is GeneratorType else _advance(op)


def _advance(op: Operation) -> Model:
    """Each call gives the next value: a random generator's or an iterator's."""
    owner, label = op.values[0], op.everything()
    yield
    if shadow := op.heap.shadows.get(id(owner)):
        for write in shadow.whole:
            if write.crossing:
                write.crossing.evolves = True
    op.heap.forget(owner)
    op.heap.change(owner, op.write(_place(owner), label))
    return label


def _database(op: Operation, name: str) -> Model:
    """SQLite: a connection is one place, whichever cursor is used."""
    connection = getattr(op.values[0], "connection", op.values[0])
    label = op.everything(1)
    yield
    if name in _SQL and not op.values[1].lstrip().lower().startswith(("select", "with")):
        op.heap.change(connection, op.write("an SQLite database", label))
    elif name.startswith("fetch") or name in _SQL:
        return merge(op.heap.items(connection, op.site, op.marks[0]), label)
    return op.marks[0]


def _array_item(op: Operation) -> Model:
    """An item of a native array, which makes a new object for it on each read."""
    owner, index, heap = op.values[0], op.values[1], op.heap
    if len(op.values) == 2:
        shadow = heap.shadows.get(id(owner))
        if type(index) is not int or not shadow or (shadow.whole and index not in shadow.keyed):
            return (yield from pure(op))
        yield
        return heap.load(owner, index, Ellipsis, op.site, op.marks[0], op.marks[1])
    label = op.everything(1)
    yield
    write = op.write(_place(owner), label)
    if type(index) is int:
        heap.store(owner, index, None, Ellipsis, write)
        return None
    if index is Ellipsis or (type(index) is slice and index == slice(None)):
        heap.forget(owner)
    heap.change(owner, write)
    return None
