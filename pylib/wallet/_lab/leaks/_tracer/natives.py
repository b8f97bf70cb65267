"""Picks the model of a call into native code, whose instructions cannot be followed."""

import csv
import gc
import io
import marshal
import pickle
import random
import socket
import sys
from array import array
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from types import GeneratorType, ModuleType
from typing import Any

from . import attributes, containers, databases, opaque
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
_BLIND = (isinstance, issubclass, type, id, callable)
_SHALLOW = (list, tuple, iter, enumerate, zip, reversed)
_CSV_WRITER = type(csv.writer(io.StringIO()))
# The position of the iterator that each method draws from.
_DRAWS = {"__iter__": 0, "__next__": 0, "__contains__": 0, "extend": 1, "join": 1, "update": 1}


class Natives:
    def __init__(self, files: Files) -> None:
        self._files, self._databases = files, databases.Databases(files)
        # One that a request makes can only outlive it by a write, which is seen.
        self._iterators = opaque.iterators()
        self._logs = {
            id(log): log for text in (sys.stdout, sys.stderr) for log in (text, text.buffer)
        }
        self._functions: dict[int, Callable[[Operation], Model]] = {
            id(function): model
            for function, model in {
                **files.models,
                **containers.FUNCTIONS,
                **dict.fromkeys(_BLIND, _blind),
                **dict.fromkeys(_SHALLOW, _shallow),
                **dict.fromkeys((pickle.dump, marshal.dump), self._dump),
                **dict.fromkeys((setattr, delattr), attributes.put),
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
        model = self._functions.get(id(function))
        kind = type(function).__name__
        if not model and kind in ("builtin_function_or_method", "method-wrapper"):
            owner = function.__self__
            is_method = owner is not None and not issubclass(type(owner), ModuleType)
            if is_method:
                op.values.insert(0, owner)
                op.marks.insert(0, op.callee)
        if not model and op.values and (is_method or kind.endswith("_descriptor")):
            return self.method(getattr(function, "__name__", ""), op)
        if model not in (_blind, _next):
            for position in range(len(op.values)):
                self._draw(op, position)
        return (model or pure)(op)

    def _draw(self, op: Operation, position: int) -> None:
        """Native code that is given an iterator, as `zip` is, is taken to advance it."""
        if position < len(op.values) and id(iterator := op.values[position]) in self._iterators:
            op.marks[position] = op.heap.items(iterator, op.site, op.marks[position])
            opaque.move_on(op, iterator, op.marks[position])

    def method(self, name: str, op: Operation) -> Model:
        """The model of the method `name` of the first value."""
        owner = op.values[0]
        kind = type(owner)
        if name in _DRAWS:
            self._draw(op, _DRAWS[name])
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
        if issubclass(kind, databases.KINDS) and name in databases.METHODS:
            return self._databases.method(name, op)
        if name in _NEUTRAL:
            return _neutral(op)
        if name in _RESETS:
            return _reset(op)
        if issubclass(kind, random.Random) or kind.__module__.startswith("numpy.random"):
            return pure(op) if _is_reseeded(owner) else opaque.advance(op)
        if name in _CHANGES:
            return self._change(op, owner, 1)
        if kind is _CSV_WRITER:
            return self._write_rows(op)
        if kind is SimpleQueue and name.startswith("get"):
            return opaque.drain(op, reads=True)
        if kind in (bytearray, array) and name in ("__delitem__", "pop", "remove"):
            return opaque.drain(op, reads=name == "pop")
        if name == "__getitem__":
            return opaque.get_item(op)
        return opaque.set_item(op) if name == "__setitem__" else pure(op)

    def _write_rows(self, op: Operation) -> Model:
        # A writer does not show its stream, but it holds the stream's `write`.
        (write,) = (each for each in gc.get_referents(op.values[0]) if _is_function(each))
        return (yield from self._change(op, getattr(write, "__self__", op.values[0]), 1))

    def _dump(self, op: Operation) -> Model:
        stream = op.argument(1, "file")
        op.values, op.marks = op.values[:1], op.marks[:1]
        return self._change(op, stream, 0)

    def _print(self, op: Operation) -> Model:
        return self._change(op, op.argument(len(op.values), "file") or sys.stdout, 0)

    def _change(self, op: Operation, owner: Any, start: int) -> Model:
        """The values from `start` on go into `owner`."""
        is_log = id(owner) in self._logs
        # A `write` in Python gets the operands' labels, and must not miss what they hold.
        label = op.marks[-1] = op.everything(start, OUTPUT_BUDGET * is_log)
        result = yield
        label = merge(label, op.received)
        if is_log:
            op.heap.ledger.output(label, op.site, "printed")
            return None
        # An immutable object, such as a Decimal, answers `+=` with a new one.
        if type(result) is type(owner) and result is not owner:
            return merge(op.marks[0], label)
        name = getattr(owner, "name", None) if issubclass(type(owner), io.IOBase) else None
        self._files.write(op, name, label)
        # It can be read back through this object, and without a path perhaps in no other way.
        if name is None or type(name) is int or "+" in str(getattr(owner, "mode", "")):
            opaque.change(op, owner, label)
        return op.marks[0] if result is owner else None


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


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
        opaque.change(op, op.values[0], label)
    return None


def _next(op: Operation) -> Model:
    # A generator's own instructions are followed.
    return pure(op) if type(op.values[0]) is GeneratorType else opaque.advance(op)
