"""Hides a stored object's name, and encrypts its data so that it opens under no other name.

The chunks follow STREAM, from "Online Authenticated-Encryption and its Nonce-Reuse
Misuse-Resistance": the nonce counts them and marks the last, so none can be moved or cut off.
"""

import hashlib
import hmac
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from . import versions
from .wire import MAX_DEPTH, StorageError

CHUNK = 64 << 10
MAX_NAME = 2048
_KEY, _TAG, _TOKEN, _NAME_LENGTH = 32, 16, 16, 2
_NAME_PADDING = 256
_RING_ENTRY = struct.Struct(f">Q{_KEY}s")

# The parts of a name, such as ("object", bucket, folder, file).
Name = tuple[str, ...]


class IntegrityError(StorageError):
    """A stored object is not one that this app wrote under that name."""


class Opened(NamedTuple):
    """`data` is whole only if it ends quietly. The rest has been checked."""

    name: Name
    data: Iterator[bytes]
    version: str
    epoch: int


class Sealer:
    """`ring` has the key of each open epoch. By default that is epoch 0, whose key is `key`."""

    def __init__(self, key: bytes, ring: Mapping[int, bytes] | None = None) -> None:
        self._name_key = _derive(key, b"", "1 name")
        self._ring = {0: key} if ring is None else ring
        self.epoch = max(self._ring)

    @classmethod
    def of(cls, keys: bytes) -> "Sealer":
        """From an app's storage keys as a monitor gives them: that of names, and then a ring."""
        return cls(keys[:_KEY], dict(read_ring(keys[_KEY:])))

    def path(self, name: Name) -> str:
        """What the node knows `name` by: a token for each of its prefixes."""
        if any("\0" in part for part in name):
            raise ValueError("a stored name cannot hold a NUL character")
        # Escapes stand for bytes that are not UTF-8. Any that spell UTF-8 would be another name's.
        if _encode(name).decode(errors="surrogateescape") != "\0".join(name):
            raise ValueError("a stored name cannot spell a character with surrogate escapes")
        if len(name) > MAX_DEPTH or len(_encode(name)) > MAX_NAME:
            raise ValueError(f"a stored name has at most {MAX_DEPTH} parts and {MAX_NAME} bytes")
        prefixes = (_encode(name[: count + 1]) for count in range(len(name)))
        return "/".join(hmac.digest(self._name_key, p, "sha384")[:_TOKEN].hex() for p in prefixes)

    def citation(self, path: str, version: str) -> bytes:
        """How a receipt says that `path` was read at `version`.

        Its readers learn neither the name, nor when the object was written, nor if it exists.
        """
        # No name starts with a NUL, so these are no path's tokens.
        digest = hmac.digest(self._name_key, f"\0cited {path}".encode(), "sha384")
        return (
            digest[:32] + (hashlib.sha256(version.encode()).digest() if version else digest)[-16:]
        )

    def seal(self, name: Name, pieces: Iterable[bytes], version: str) -> Iterator[bytes]:
        """The stored form of the data `pieces`, under a key that is used only this once."""
        epoch, salt = self.epoch.to_bytes(versions.EPOCH), os.urandom(versions.SALT)
        start = versions.MAGIC + b"\2" + epoch + bytes.fromhex(version) + salt
        header = versions.header(start)
        assert header
        cipher = self._cipher(header, self.path(name))
        yield start
        encoded = _encode(name)
        label = (len(encoded).to_bytes(_NAME_LENGTH) + encoded).ljust(_span(len(encoded)), b"\0")
        for nonce, chunk in _chunks(bytearray(label), iter(pieces), CHUNK):
            yield cipher.encrypt(nonce, chunk, None)

    def open(self, path: str, pieces: Iterator[bytes], what: str) -> Opened:
        """The object at `path`, which a refusal calls `what`."""
        failure = IntegrityError(
            f"{what} fails its check: it was changed, cut short or swapped for another"
        )
        buffer = bytearray()
        _fill(buffer, pieces, versions.HEADER)
        if not (header := versions.header(bytes(buffer[: versions.HEADER]))):
            raise IntegrityError(f"{what} was changed, or is in no format that this Wallet knows")
        if header.epoch not in self._ring:
            raise IntegrityError(
                f"{what} was changed, or is under key epoch {header.epoch}, which is not open"
            )
        cipher, start = self._cipher(header, path), header.length

        def decrypt() -> Iterator[bytes]:
            for nonce, chunk in _chunks(buffer[start:], pieces, CHUNK + _TAG):
                try:
                    yield cipher.decrypt(nonce, chunk, None)
                except InvalidTag:
                    raise failure from None

        chunks = decrypt()
        first = next(chunks)
        length = int.from_bytes(first[:_NAME_LENGTH])
        name = first[_NAME_LENGTH : _NAME_LENGTH + length].decode(errors="surrogateescape")
        data = itertools.chain([first[_span(length) :]], chunks)
        return Opened(tuple(name.split("\0")), data, header.version, header.epoch)

    def _cipher(self, header: versions.Header, path: str) -> AESGCM:
        """All of the header goes into the key."""
        bound = f" {header.epoch} {header.version}" if header.format > 1 else ""
        purpose = f"{header.format} object {path}{bound}"
        return AESGCM(_derive(self._ring[header.epoch], header.salt, purpose))


def read_ring(data: bytes) -> list[tuple[int, bytes]]:
    """Each epoch, and its key."""
    return list(_RING_ENTRY.iter_unpack(data))


def _derive(key: bytes, salt: bytes, purpose: str) -> bytes:
    return HKDF(SHA384(), _KEY, salt, f"wallet/storage/{purpose}".encode()).derive(key)


def _encode(name: Name) -> bytes:
    return "\0".join(name).encode(errors="surrogateescape")


def _span(length: int) -> int:
    """The room for a name of `length` bytes, padded so that an object's size says little of it."""
    return -(-(_NAME_LENGTH + length) // _NAME_PADDING) * _NAME_PADDING


def _fill(buffer: bytearray, pieces: Iterator[bytes], length: int) -> None:
    while len(buffer) < length and (piece := next(pieces, None)) is not None:
        buffer += piece


def _chunks(buffer: bytearray, pieces: Iterator[bytes], size: int) -> Iterator[tuple[bytes, bytes]]:
    """`buffer` and then `pieces`, in chunks of `size` with their nonces. Only the last is short."""
    for number in itertools.count():
        _fill(buffer, pieces, size)
        last = len(buffer) < size
        yield number.to_bytes(11) + bytes([last]), bytes(buffer[:size])
        if last:
            return
        del buffer[:size]
