"""A request's inputs, data objects and answer, through /dev/wallet/request (docs/libos.md)."""

import itertools
import mmap
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import cbor2

from _wallet import failures, gramine, values
from _wallet.failures import Failure

# A verb of the device, and its data.
Answer = tuple[bytes, bytes]

# Small enough for Python's own allocator. A list of 16 inputs fits.
_FIRST_READ = 448
_ENTRY = struct.Struct("<cQ")
# A data object that is the only input also has its offset in the device's mapping.
_LONE_OBJECT = struct.Struct("<xQH")
_LONE_SIZE = _LONE_OBJECT.size
_unpack_lone = _LONE_OBJECT.unpack
_MAPPING_SIZE = 1 << 30
_BYTES = (bytes, bytearray, memoryview)
_DEFAULT_MAX_OBJECT = 256 << 20
_FORWARD = (b"i", b"")
# What the first read gives if the request only asks how the import went.
TRIAL = b"t"
_ID_SIZE, _CONTEXT_SIZE = 16, 80

_device = _context = -1
_mapping = memoryview(b"")
_send: Callable[[int, Answer], object]
_ids = itertools.count(1)
# Of the current request: its function's description, its inputs, and its objects once it has any.
_description: dict[str, Any] | None = None
_inputs: list[Any] = []
_objects: "Objects | None" = None
# The view of its input, if that is an object in the device's mapping, and the range that it takes.
_lone: tuple[memoryview, int, int] | None = None


class Objects:
    """The data objects of one request."""

    def __init__(self, limit: int, inputs: list[Any]) -> None:
        self._limit = limit
        self._inputs = inputs
        self._input_ids: dict[int, int] = {}
        # Each one's memory and the range that it takes there. Callers get views of their own, so
        # one that is released harms no other.
        self._places: dict[int, tuple[mmap.mmap | bytes, int, int]] = {}
        self._views: dict[int, list[memoryview]] = {}
        self.output_id: int | None = None
        self._lone_id: int | None = None

    def add_lone_input(self, view: memoryview, start: int, end: int) -> None:
        self._lone_id = self._input_ids[0] = self._add(cast(mmap.mmap, _mapping.obj), start, end)
        self._views[self._lone_id].append(view)

    def answer(self) -> Answer:
        """That of a request which has its output."""
        return _FORWARD if self.output_id == self._lone_id else (b"f", b"")

    def create(self, length: int) -> int:
        if not 0 <= length <= self._limit:
            raise ValueError(
                f"an object has 0 to {self._limit} bytes (`max_object` in wallet.toml), "
                f"not {length}"
            )
        return self._add(_pages(length), 0, length)

    def read_input(self, index: int, length: int) -> memoryview:
        """Take the next input's pages from the device."""
        pages = _pages(length + mmap.PAGESIZE)
        end = os.readv(_device, (pages,))
        self._input_ids[index] = self._add(pages, end - length, end)
        return self.get(self._input_ids[index])

    def input(self, index: int) -> tuple[int, int]:
        if not 0 <= index < len(self._inputs):
            raise IndexError(f"there is no input {index}: this request has {len(self._inputs)}")
        if index not in self._input_ids:
            if not isinstance(data := self._inputs[index], bytes):
                kind = type(data).__name__
                raise TypeError(f"input {index} is of type {kind}, not bytes or a data object")
            self._input_ids[index] = self._add(data, 0, len(data))
        _, start, end = self._place(self._input_ids[index])
        return self._input_ids[index], end - start

    def get(self, id: int) -> memoryview:
        memory, start, end = self._place(id)
        view = memoryview(memory)[start:end]
        if id in self._input_ids.values():
            view = view.toreadonly()
        self._views[id].append(view)
        return view

    def output(self, id: int) -> None:
        if self.output_id is not None:
            raise RuntimeError(f"object {self.output_id} is this request's one output already")
        memory, start, end = self._place(id)
        if isinstance(memory, bytes):  # which must not change, and so cannot give up its pages
            copy = self.create(end)
            self.get(copy)[:] = memory
            memory = self._places[copy][0]
        if id != self._lone_id:
            write = gramine.write if gramine.is_on else os.writev
            write(_device, (b"o", memoryview(memory)[start:end]))
        self.output_id = id
        for view in self._views[id]:
            # One that an array still uses cannot be released. It shows memory that goes nowhere.
            with suppress(BufferError):
                view.release()

    def find(self, view: memoryview) -> int | None:
        """The object that `view` shows all of, in order."""
        for id, (memory, start, end) in self._places.items():
            if any(view is given for given in self._views[id]):
                return id
            with suppress(ValueError):  # it is released
                if view.obj is memory and view.c_contiguous and view.nbytes == end - start:
                    return id
        return None

    def _add(self, memory: mmap.mmap | bytes, start: int, end: int) -> int:
        id = next(_ids)
        self._places[id], self._views[id] = (memory, start, end), []
        return id

    def _place(self, id: int) -> tuple[mmap.mmap | bytes, int, int]:
        if id not in self._places:
            raise LookupError(f"this request has no object {id!r:.40}")
        if id == self.output_id:
            raise LookupError(f"object {id} was handed over by output()")
        return self._places[id]


def _pages(length: int) -> mmap.mmap:
    return mmap.mmap(-1, max(length, 1), mmap.MAP_PRIVATE)


def objects() -> Objects:
    """Those of the current request."""
    global _objects
    if _description is None:
        raise RuntimeError("data objects exist only during a request, not at import")
    if _objects is None:
        _objects = Objects(_description.get("max_object", _DEFAULT_MAX_OBJECT), _inputs)
        if _lone:
            _objects.add_lone_input(*_lone)
    return _objects


def connect(folder: str) -> None:
    global _device, _context, _mapping, _send
    _device = os.open(f"{folder}/request", os.O_RDWR)
    _context = os.open(f"{folder}/context", os.O_RDONLY)
    if gramine.is_on:  # which would fill the mapping by reading the device
        _send = gramine.write
    else:
        _send = os.writev
        _mapping = memoryview(mmap.mmap(_device, _MAPPING_SIZE, prot=mmap.PROT_READ))


def rehearse() -> None:
    """Make the next answer go nowhere."""
    os.writev(_device, (b"w",))


def receive() -> bytes:
    """Wait for a request: a zero and its one small input, the list of its inputs, or `TRIAL`."""
    return os.read(_device, _FIRST_READ)


def context() -> tuple[str, str | None]:
    """The id of the current request, and the name of its caller unless that is anonymous."""
    data = os.read(_context, _CONTEXT_SIZE)
    return data[:_ID_SIZE].hex(), data[_ID_SIZE:].decode() or None


def begin(request: bytes, description: dict[str, Any]) -> Any:
    """The event of `request`."""
    global _description, _inputs, _lone
    _description, _inputs = description, []
    try:
        if request[0] == 0:
            _inputs.append(cbor2.loads(request[1:]))
            return _inputs[0]
        if len(request) == _LONE_SIZE:
            # The next request replaces the mapping's pages, so kept state must not point there.
            if "keep_state" not in description and _mapping:
                length, start = _unpack_lone(request)
                _lone = (_mapping[start : start + length], start, start + length)
                _inputs = [_lone[0]]
                return _lone[0]
            request = request[: _ENTRY.size]
        for index, (kind, length) in enumerate(_ENTRY.iter_unpack(request)):
            if kind == b"o":
                _inputs.append(objects().read_input(index, length))
            else:
                data = os.read(_device, length)
                _inputs.append(data if kind == b"b" else cbor2.loads(data))
    except cbor2.CBORError as error:
        raise Failure(f"the input is not CBOR: {error}") from None
    return _inputs[0] if len(_inputs) == 1 else _inputs.copy()


def answer_with(result: Any) -> Answer:
    """The answer of a handler that has returned `result`."""
    if _lone is not None and _objects is None:
        if result is _lone[0]:
            return _FORWARD
        if type(result) is memoryview:
            objects()
    if _objects is not None:
        id = _objects.find(result) if type(result) is memoryview else None
        if _objects.output_id is None and id is not None:
            _objects.output(id)
        if _objects.output_id is not None:
            if result is not None and id != _objects.output_id:
                raise Failure("the handler returned a result after output(): a request has one")
            return _objects.answer()
    try:
        if type(result) in _BYTES:
            return b"b", bytes(result)
        return b"c", values.encode(result)
    except ValueError as error:
        raise Failure(f"the handler's result is not serialisable: {error}") from None


def failure(told: str, cause: str) -> Answer:
    return b"e", failures.encode(told, cause)


def end(answer: Answer) -> None:
    """Returns after a rehearsal, or at the next request if the function keeps its state."""
    global _description, _inputs, _objects, _lone
    _send(_device, answer)
    _description, _inputs, _objects, _lone = None, [], None, None
