"""The baselines' server: a function behind AES-GCM, in an ordinary Linux process.

This file is copied into a zygote's root file system, and runs there on the zygote's interpreter,
where there is no `wallet` package. Each mode imports only what it needs, as that is timed.
"""

import gc
import os
import struct
import sys
from collections.abc import Callable
from typing import Any

import cbor2
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

REQUEST, REPLY = b"req.", b"rep."
KEY_VARIABLE = "BASELINE_KEY"
CERTIFICATE = "tmp/stage.pem"
MOST_STAGES = 8

_HEAD = struct.Struct("<QQ")  # the length of the body, and the request's number
_HOP = struct.Struct("<QQQ")  # the length of the data, the stages left, and the request's number
_SNP_GET_REPORT = 0xC0205300
_REPORT = slice(32, 32 + 1184)


class Session:
    """Seals messages under one key, as after a TLS handshake."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)

    def seal(self, direction: bytes, number: int, value: Any) -> bytes:
        nonce = direction + number.to_bytes(8)
        return frame(self._cipher.encrypt(nonce, cbor2.dumps(value), None), number)

    def open(self, direction: bytes, number: int, body: bytes) -> Any:
        return cbor2.loads(self._cipher.decrypt(direction + number.to_bytes(8), body, None))


def frame(body: bytes, number: int = 0) -> bytes:
    return _HEAD.pack(len(body), number) + body


def send(descriptor: int, message: bytes) -> None:
    while message:
        message = message[os.write(descriptor, message) :]


def receive(descriptor: int) -> tuple[int, bytes]:
    """The number and body of the next frame. Only one is ever under way."""
    data = b""
    while len(data) < _HEAD.size or len(data) < _HEAD.size + _HEAD.unpack_from(data)[0]:
        if not (piece := os.read(descriptor, 1 << 16)):
            raise EOFError("the other end has gone")
        data += piece
    return _HEAD.unpack_from(data)[1], data[_HEAD.size :]


def agree(private: Any, point: bytes) -> Session:
    """The session between a P-384 private key and the other side's public one."""
    from cryptography.hazmat.primitives.asymmetric import ec

    other = ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP384R1(), point)
    return Session(_digest(private.exchange(ec.ECDH(), other))[:32])


def _digest(data: bytes) -> bytes:
    from cryptography.hazmat.primitives import hashes

    state = hashes.Hash(hashes.SHA384())
    state.update(data)
    return state.finalize()


def _session() -> Session:
    return Session(bytes.fromhex(os.environ[KEY_VARIABLE]))


def _server(session: Session, out: int = 0) -> Callable[[int, bytes], None]:
    """Imports the function. Requests come on standard input, and replies go to `out`."""
    handler = __import__("function.function").function.handler

    def answer(number: int, body: bytes) -> None:
        send(out, session.seal(REPLY, number, handler(session.open(REQUEST, number, body))))

    return answer


def process(out: int = 0) -> None:
    """One process serves every request, with nothing to keep them apart."""
    answer = _server(_session(), out)
    gc.freeze()
    while True:
        answer(*receive(0))


def gramine() -> None:
    """As `process`, under `gramine-direct`, whose standard input cannot be written."""
    process(1)


def fork() -> None:
    """Each request gets a process of its own, which is forked while the last one still runs."""
    import signal

    answer = _server(_session())
    answer(*receive(0))  # so that no child has to set anything up
    taken, take = os.pipe()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while True:
        if os.fork() == 0:
            request = receive(0)
            os.write(take, b".")
            answer(*request)
            os._exit(0)
        os.read(taken, 1)


def cvm() -> None:
    """Attests a fresh key over the serial line, and serves one request under it."""
    import fcntl
    import time
    from array import array

    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

    times = {"init": float(sys.argv[1]), "ready": time.clock_gettime(time.CLOCK_BOOTTIME)}
    send(0, frame(cbor2.dumps(times)))
    _, theirs = receive(0)  # a fresh key, and so a nonce too
    private = ec.generate_private_key(ec.SECP384R1())
    ours = private.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)

    request = array("B", _digest(theirs + ours).ljust(96, b"\0"))
    response = array("B", bytes(4000))
    call = struct.pack("BQQQ", 1, request.buffer_info()[0], response.buffer_info()[0], 0)
    fcntl.ioctl(os.open("/dev/sev-guest", os.O_RDONLY), _SNP_GET_REPORT, call)
    send(0, frame(ours + bytes(response[_REPORT])))
    _server(agree(private, theirs))(*receive(0))
    os.read(0, 1)


def chain() -> None:
    """A row of processes, each with an open TLS connection to the next, that pass data on.

    The first makes the data. The stage at which the count runs out replies with its length.
    """
    import socket
    import ssl

    client = ssl.create_default_context(cafile=CERTIFICATE)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(CERTIFICATE)
    session, before, after = _session(), None, None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(MOST_STAGES - 1):
            near = socket.create_connection(listener.getsockname())
            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            far = listener.accept()[0]
            if os.fork():
                after = client.wrap_socket(near, server_hostname="stage")
                break
            before = server.wrap_socket(far, server_side=True).makefile("rb")

    room = memoryview(bytearray())
    while True:
        if before is None:
            number, body = receive(0)
            size, left = session.open(REQUEST, number, body)
        else:
            size, left, number = _HOP.unpack(before.read(_HOP.size))
        if len(room) < _HOP.size + size:
            room = memoryview(bytearray(_HOP.size + size))
        if before is not None:
            size = before.readinto(room[_HOP.size : _HOP.size + size])
        if left == 1 or after is None:
            send(0, session.seal(REPLY, number, size))
        else:
            _HOP.pack_into(room, 0, size, left - 1, number)
            after.sendall(room[: _HOP.size + size])
