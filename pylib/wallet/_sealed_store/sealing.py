"""Hides a stored object's name, and encrypts its data so that it opens under no other name.

The chunks follow STREAM, from "Online Authenticated-Encryption and its Nonce-Reuse
Misuse-Resistance": the nonce counts them and marks the last, so none can be moved or cut off.
"""

import hmac
import itertools
import os
from collections.abc import Iterable, Iterator

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from .wire import MAX_DEPTH, StorageError

CHUNK = 64 << 10
MAX_NAME = 2048
_MAGIC = b"WALLETS\x01"  # the last byte is the version
_SALT, _TAG, _TOKEN, _NAME_LENGTH = 32, 16, 16, 2
_NAME_PADDING = 256

# The parts of a name, such as ("object", bucket, folder, file).
Name = tuple[str, ...]


class IntegrityError(StorageError):
    """A stored object is not one that this app wrote under that name."""


class Sealer:
    """The keys that follow from an app's storage key."""

    def __init__(self, storage_key: bytes) -> None:
        self._storage_key = storage_key
        self._name_key = self._derive(b"", "name")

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

    def seal(self, name: Name, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """The stored form of the data `pieces`, under a key that is used only this once."""
        salt = os.urandom(_SALT)
        cipher = self._cipher(salt, self.path(name))
        yield _MAGIC + salt
        encoded = _encode(name)
        label = (len(encoded).to_bytes(_NAME_LENGTH) + encoded).ljust(_span(len(encoded)), b"\0")
        for nonce, chunk in _chunks(bytearray(label), iter(pieces), CHUNK):
            yield cipher.encrypt(nonce, chunk, None)

    def open(self, path: str, pieces: Iterator[bytes], what: str) -> tuple[Name, Iterator[bytes]]:
        """The name and data of the object at `path`. The data is whole only if it ends quietly."""
        failure = IntegrityError(
            f"{what} fails its check: it was changed, cut short or swapped for another"
        )
        buffer, start = bytearray(), len(_MAGIC) + _SALT
        _fill(buffer, pieces, start)
        if not buffer.startswith(_MAGIC):
            raise IntegrityError(f"{what} was changed, or is not in version 1 of Wallet's format")
        cipher = self._cipher(bytes(buffer[len(_MAGIC) : start]), path)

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
        return tuple(name.split("\0")), itertools.chain([first[_span(length) :]], chunks)

    def _cipher(self, salt: bytes, path: str) -> AESGCM:
        return AESGCM(self._derive(salt, f"object {path}"))

    def _derive(self, salt: bytes, purpose: str) -> bytes:
        info = f"wallet/storage/1 {purpose}".encode()
        return HKDF(SHA384(), 32, salt, info).derive(self._storage_key)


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
