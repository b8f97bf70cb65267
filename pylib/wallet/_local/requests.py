"""Serves a request with the zygote's own `exchange`, over a stand-in for its device."""

import asyncio
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import CoroutineType
from typing import Any, NamedTuple

from wallet._errors import FunctionError
from wallet._formats import values
from wallet._formats.secrets import Secret
from wallet._local import lambda_setup
from wallet._local.runtime import exchange, failures, handlers

# Where `exchange` keeps its request.
_NO_REQUEST: dict[str, Any] = {"_description": None, "_inputs": [], "_objects": None, "_lone": None}


class Value(NamedTuple):
    """An input or a result. Its kind is `c` for CBOR, `b` for bytes or `o` for a data object."""

    kind: bytes
    data: bytes


class Call:
    """What all stages of one request are told of it."""

    def __init__(self, caller: str | None) -> None:
        self.id, self.caller = os.urandom(16).hex(), caller


class _Device:
    """Takes the place of `os` in `exchange`, which uses that only for /dev/wallet/request."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        self._inputs = iter(inputs)
        self.output = b""

    def read(self, device: int, length: int) -> bytes:
        return next(self._inputs).data

    def readv(self, device: int, buffers: tuple[mmap.mmap]) -> int:
        return buffers[0].write(next(self._inputs).data)

    def writev(self, device: int, parts: tuple[bytes, memoryview]) -> None:
        _, pages = parts
        self.output = bytes(pages)
        pages[:] = bytes(len(pages))


def event(value: Any, conceal: Callable[[Secret], str]) -> Value:
    """`value` as a client sends it."""
    if isinstance(value, bytes | memoryview):
        return Value(b"b" if isinstance(value, bytes) else b"o", bytes(value))
    return Value(b"c", b"".join(values.encode(value, "event", conceal)))


def result(value: Value) -> Any:
    """`value` as a client gets it."""
    return values.decode(value.data) if value.kind == b"c" else value.data


def serve(
    handler: Callable[..., Any], inputs: list[Value], name: str, max_object: int, call: Call
) -> Value:
    """The handler's own exception is raised as it is, so that a test shows its traceback."""
    described = lambda_setup.described(name, f"{handler.__module__}.{name}", os.getcwd())
    listing = b"".join(exchange._ENTRY.pack(kind, len(data)) for kind, data in inputs)
    device = _Device(inputs)
    try:
        with _request(device, context=lambda: (call.id, call.caller)), described as description:
            description["max_object"] = max_object
            arguments = [exchange.begin(listing, description)]
            if handlers._takes_context(handler, name):
                arguments.append(handlers.Context(description, call.id, call.caller))
            returned = handler(*arguments)
            if type(returned) is CoroutineType:
                returned = asyncio.run(returned)
            verb, data = exchange.answer_with(returned)
    except failures.Failure as failure:
        raise FunctionError(str(failure)) from None
    return Value(b"o", device.output) if verb == b"f" else Value(verb, data)


@contextmanager
def without_input(max_object: int) -> Iterator[None]:
    """A request for a test's own code."""
    with _request(_Device([]), _description={"max_object": max_object}, context=lambda: ("", None)):
        yield


@contextmanager
def none() -> Iterator[None]:
    """No request, as during a function's import."""
    with _request(_Device([])):
        yield


@contextmanager
def _request(device: _Device, **state: Any) -> Iterator[None]:
    """Afterwards `exchange` is back in the request that this one has interrupted."""
    changes = _NO_REQUEST | state | {"os": device, "_pages": _pages}
    before = {name: vars(exchange)[name] for name in changes}
    vars(exchange).update(changes)
    try:
        yield
    finally:
        vars(exchange).update(before)
        handlers.forget_trace()


def _pages(length: int) -> mmap.mmap:
    """Without the zygote's MAP_PRIVATE, which Windows lacks."""
    return mmap.mmap(-1, max(length, 1))
