"""A stand-in for /dev/wallet, to test the guest's untrusted plumbing without a VM.

It keeps handles and interrupts calls as abi/src/call.rs says, and echoes each request's body.
"""

import hashlib
import itertools
import struct
import threading

from wallet._formats import manifest
from wallet._formats.messages import BUNDLE, CALL, RECORD, REQUEST
from wallet._formats.records import frame, unframe
from wallet.guest._device import Answer, Cause, Op, Status

APP = b"a" * 48
APP_KEY = bytes(97)
_KINDS = (Op.CREATE_ZYGOTE, Op.CREATE_FUNCTION, Op.CREATE_TRUSTLET)


def write_image(path, chunks=3, salt=0, start=0):
    """Write an image whose chunk N is filled with the byte N + salt; returns its measurement.

    Its LibOS ends after `start` chunks.
    """
    body = [bytes([number + salt]) * manifest.CHUNK_SIZE for number in range(chunks)]
    head = manifest.PREFIX.pack(manifest.MAGIC, manifest.VERSION, chunks)
    head += manifest.SEGMENT.pack(0, start * manifest.CHUNK_SIZE, 0, 0)
    head = head.ljust(manifest.HEADER_SIZE, b"\0")
    head += b"".join(hashlib.sha384(chunk).digest() for chunk in body)
    path.write_bytes(head.ljust(manifest.CHUNK_SIZE, b"\0") + b"".join(body))
    return hashlib.sha384(head).digest()


def bundle(name, zygote, body=b"", app=APP, code=bytes(48), key=APP_KEY):
    stage = {"name": name, "zygote": zygote, "function": code}
    head = BUNDLE.encode(app=app, key=hashlib.sha384(key).digest(), **stage, nonce=bytes(32))
    return frame(head) + body


def request(name, body=b"", app=APP, policy=bytes(48)):
    head = REQUEST.encode(app=app, policy=policy, name=name, timeout=0, time=0, nonce=bytes(32))
    return frame(head) + body


def call(name, body=b"", app=APP, policy=bytes(48)):
    """As `request`, but on a channel."""
    place = {"channel": bytes(16), "sequence": 0, "nonce": bytes(32), "receipt": False}
    return frame(CALL.encode(app=app, policy=policy, name=name, timeout=0, **place)) + body


def record(number, size=0, app=APP):
    return frame(RECORD.encode(app=app, number=number.to_bytes(8))) + bytes(size)


def answer(status, value=0, resume=False, output=b"", message="", cause=Cause.OTHER, **more):
    return Answer(status, resume, value, output, message, cause=cause, **more)


class FakeDevice:
    """`script[op]` holds answers (or exceptions, or callables) that go before the usual one."""

    def __init__(self):
        self.calls = []
        self.script = {op: [] for op in Op}
        self.handles = {}  # handle: (the op that made it, its parent)
        self._bodies = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def count(self, kind):
        return [made_by for made_by, _ in self.handles.values()].count(kind)

    def made(self, op):
        return [call for call in self.calls if call[0] is op]

    def close(self):
        self.handles.clear()

    def call(self, op, handle, argument, data, room):
        self.calls.append((op, handle, argument, data))
        if op is Op.INVOKE:
            self._bodies[handle] = bytes(unframe(data, "request")[1])
        scripted = self.script[op].pop(0) if self.script[op] else None
        if isinstance(scripted, BaseException):
            raise scripted
        if scripted := scripted() if callable(scripted) else scripted:
            return scripted
        with self._lock:
            return self._serve(op, handle, data, room)

    def _serve(self, op, handle, data, room):
        if handle and handle not in self.handles:
            return answer(Status.NO_SUCH_HANDLE, message="no such handle")
        if op in _KINDS:
            self.handles[number := next(self._numbers)] = (op, handle)
            return answer(Status.DONE, number)
        if op is Op.DELETE:
            self._delete(handle)
        if op is Op.INFO:
            return answer(Status.DONE, output=struct.pack("<5Q40x", 0, 0, *map(self.count, _KINDS)))
        output = self._bodies.get(handle, b"") if op in (Op.INVOKE, Op.RUN) else data[:room]
        if len(output) > room:
            return answer(Status.NEED_BUFFER, len(output), resume=True)
        return answer(Status.DONE, output=output)

    def _delete(self, handle):
        del self.handles[handle]
        for child in [child for child, (_, parent) in self.handles.items() if parent == handle]:
            self._delete(child)
