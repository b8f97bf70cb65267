"""The node's storage service, on the host. It has no key, and sees only ciphertext and tokens.

QEMU starts one for each stream that the guest opens, with the stream as standard input, so there
is no listener for others to reach and no process that outlives the node. The guest says first
whose stream it is; all after that is hostile, as it comes from that app's trustlets.
"""

import os
import socket
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from io import BufferedIOBase
from typing import Any

from wallet._sealed_store import versions, wire
from wallet._sealed_store.wire import Backend, StorageError
from wallet._storage import location as locations

MAX_OBJECT = 5 << 30


class _BadRequest(StorageError):
    """The sender's own mistake, and no trouble of the storage's."""


class _Prompt(socket.socket):
    """A TCP socket that acknowledges at once.

    QEMU's end holds back each packet of a request until the one before has been acknowledged, and
    Linux would wait 40 ms for an answer to carry that.
    """

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return super().recv_into(*arguments, **options)


def serve(connection: socket.socket, location: str) -> None:
    """Answer requests until the stream ends."""
    with suppress(ConnectionError), wire.buffered(connection) as stream:
        try:
            if not stream.peek(1):  # the guest opened it ahead of need
                return
            backend = locations.backend(location, wire.read_exactly(stream, locations.APP_ID_SIZE))
            while ahead := stream.peek(1):
                if ahead.startswith(wire.PROBE_MARK):
                    stream.write(wire.read_exactly(stream, wire.PROBE_SIZE))
                else:
                    _answer(stream, backend)
                stream.flush()
        except OSError as error:
            # In the middle of a body, closing is the only way to say that it is not whole.
            print(f"a stream broke off: {error}", file=sys.stderr)


def _answer(stream: BufferedIOBase, backend: Backend) -> None:
    line = wire.read_frame(stream).decode("latin-1")
    version, verb, path, condition, *_ = (*line.split(" ", 3), "", "", "")
    body = wire.read_body(stream) if verb == "PUT" else iter(())
    readers = {"GET": backend.get, "HEAD": backend.head, "SCAN": backend.scan}
    in_body, met = False, True
    try:
        if version != wire.VERSION or not wire.PATH.fullmatch(path):
            raise _BadRequest(f"this is not a request of version {wire.VERSION} for a valid path")
        if condition and (verb != "PUT" or not versions.CONDITION.fullmatch(condition)):
            raise _BadRequest("only a PUT has more than a path, and that must be a condition")
        if verb == "PUT":
            met = backend.put(path, _limited(body), condition)
        elif verb == "DELETE":
            backend.delete(path)
        elif verb in readers:
            for found, pieces in readers[verb](path):
                in_body = True
                wire.write_frame(stream, f"OBJECT {found}".encode())
                wire.write_body(stream, pieces)
                in_body = False
        else:
            raise _BadRequest("the verbs are PUT, GET, HEAD, SCAN and DELETE")
    except OSError as error:
        if in_body or isinstance(error, wire.BrokenStream):
            raise
        deque(body, maxlen=0)
        cause = error.strerror or error  # `strerror` leaves out the host's file names
        # The reply is sealed, so the operator would never hear of it.
        if not isinstance(error, _BadRequest):
            _log_once(f"{verb} failed: {cause}")
        wire.write_frame(stream, f"ERROR {cause}".encode())
    else:
        wire.write_frame(stream, b"DONE" if met else b"CONFLICT")


@lru_cache
def _log_once(line: str) -> None:
    print(line, file=sys.stderr)


def _limited(body: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for piece in body:
        size += len(piece)
        if size > MAX_OBJECT:
            raise StorageError(f"an object has at most {MAX_OBJECT >> 20} MiB")
        yield piece


def main(location: str, log: str) -> None:
    # QEMU makes the stream standard output and error too.
    with open(log, "a") as file:
        for descriptor in (sys.stdout.fileno(), sys.stderr.fileno()):
            os.dup2(file.fileno(), descriptor)
    connection = socket.socket(fileno=sys.stdin.fileno())
    if connection.family == socket.AF_INET:
        connection = _Prompt(fileno=connection.detach())
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The guest opens a stream ahead of need, and a process's first S3 client is slow to make.
    with suppress(OSError):
        locations.backend(location, bytes(locations.APP_ID_SIZE))
    serve(connection, location)


if __name__ == "__main__":
    main(*sys.argv[1:])
